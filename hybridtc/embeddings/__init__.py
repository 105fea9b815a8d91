"""Pretrained word vectors: GloVe, vector files and transformer encoders."""
