"""Tests of ONNX export. Exported models are run with only `onnxruntime` and `tokenizers`."""

import copy
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from synthetic_data import make_topic_data
from tokenizers import Tokenizer

import hybridtc
from hybridtc.utils.atomic_write import get_directory_megabytes


def predict_onnx_probabilities(directory, texts):
    encodings = Tokenizer.from_file(f"{directory}/tokenizer.json").encode_batch(texts)
    inputs = {
        "input_ids": np.array([encoding.ids for encoding in encodings], np.int64),
        "attention_mask": np.array([encoding.attention_mask for encoding in encodings], np.int64),
    }
    logits = onnxruntime.InferenceSession(f"{directory}/model.onnx").run(None, inputs)[0]
    return torch.tensor(logits).softmax(1).numpy()


def test_exported_probabilities_match_the_model_at_any_shape(cli, saved_model, classifier):
    cli("export", saved_model, "-o", "onnx")
    assert {path.name for path in Path("onnx").iterdir()} == {"model.onnx", "tokenizer.json", "config.json"}
    for texts in (["soup"], [""], ["the goal " * 25, "qzx 中", "[PAD] bank [UNK]"], make_topic_data(40, noise=0.5)[0]):
        expected = classifier.predict_proba(texts)
        np.testing.assert_allclose(predict_onnx_probabilities("onnx", texts), expected, atol=2e-3)


def test_int8_export_is_smaller_and_tolerates_an_outlier_row(classifier, tmp_path):
    classifier = copy.deepcopy(classifier)
    classifier.model_.embedding.weight.data[-1] *= 100
    classifier.export(tmp_path / "float")
    classifier.export(tmp_path / "int8", int8=True)

    texts, _ = make_topic_data(200, seed=5, noise=0.3)
    actual = predict_onnx_probabilities(tmp_path / "int8", texts)
    expected = classifier.predict_proba(texts)
    assert np.abs(actual - expected).max() < 0.05
    assert np.mean(actual.argmax(1) == expected.argmax(1)) >= 0.99
    # The ratio is not 4, because graph nodes are most of such a small model's int8 file.
    assert get_directory_megabytes(tmp_path / "int8") < get_directory_megabytes(tmp_path / "float") / 2


def test_export_rejects_a_model_that_branches_on_length(classifier, tmp_path, monkeypatch):
    original_encode = type(classifier.model_).encode

    def encode_with_branch(self, batch):
        return original_encode(self, batch) * (5 if int(batch.lengths.max()) > 20 else 1)

    monkeypatch.setattr(type(classifier.model_), "encode", encode_with_branch)
    with pytest.raises(hybridtc.HybridtcError, match="other shapes"):
        classifier.export(tmp_path / "onnx")
    assert not any(tmp_path.iterdir())
