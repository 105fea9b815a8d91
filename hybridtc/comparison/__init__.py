"""Training and evaluating several classifiers on the same data split."""
