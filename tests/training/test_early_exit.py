"""Fitting the early exit, and its effect on every interface."""

import copy
import logging

import numpy as np
import onnxruntime
import pytest
import torch
from scipy import stats
from synthetic_data import make_classifier, make_multi_label_data, make_topic_data
from transformers import pipeline

from hybridtc import TextClassifier
from hybridtc.inference.program import BatchedProgram
from hybridtc.inference.thresholding import Calibration
from hybridtc.training.early_exit import MAX_SCORE_LOSS, MIN_VALIDATION_ROWS, compute_loss_bound, fit_exit_thresholds

SETTINGS = {"batch_size": 128, "adversarial": 0, "learning_rate": 0.02, "embedding_learning_rate": 0.02}


def make_data(is_multi_label, row_count, seed):
    if is_multi_label:
        return make_multi_label_data(row_count, 4, seed)
    return make_topic_data(row_count, seed, noise=0.15)


@pytest.fixture(scope="module", params=[False, True], ids=["single-label", "multi-label"])
def fitted(request):
    """A classifier with an early exit, and test texts."""
    classifier = make_classifier(epochs=4, settings=SETTINGS)
    classifier.fit(*make_data(request.param, 1500, 0), validation=make_data(request.param, 2500, 1))
    return classifier, make_data(request.param, 200, 2)[0]


def disable_early_exit(classifier):
    classifier = copy.deepcopy(classifier)
    del classifier.model_.config.calibration["exit_threshold"]
    return classifier


def test_network_reads_only_the_recorded_fraction_of_texts(fitted, monkeypatch):
    classifier, texts = fitted
    classifier.predict(texts)
    text_counts, run_program = [], BatchedProgram.__call__

    def record_text_count(self, token_ids, *text_values):
        text_counts.append(token_ids.text_count)
        return run_program(self, token_ids, *text_values)

    monkeypatch.setattr(BatchedProgram, "__call__", record_text_count)
    classifier.predict(texts)
    expected_fraction = classifier.model_.config.calibration["network_fraction"]
    assert 0 < expected_fraction < 0.7
    assert text_counts[0] == len(texts)
    assert text_counts[-1] / len(texts) == pytest.approx(expected_fraction, abs=0.05)


def test_exit_changes_probabilities_but_hardly_any_label(fitted):
    classifier, texts = fitted
    full_classifier = disable_early_exit(classifier)
    assert np.abs(classifier.predict_proba(texts) - full_classifier.predict_proba(texts)).max() > 1e-4
    changed_count = sum(a != b for a, b in zip(classifier.predict(texts), full_classifier.predict(texts), strict=True))
    assert changed_count <= 4


def test_every_interface_gives_the_same_probabilities(fitted, tmp_path):
    classifier, texts = fitted
    expected, model = classifier.predict_proba(texts), copy.deepcopy(classifier.model_)
    activate = torch.sigmoid if model.config.multi_label else lambda logits: logits.softmax(1)
    inputs = classifier.tokenizer_(texts, padding=True, return_tensors="pt")
    classifier.save_pretrained(tmp_path / "model")
    classifier.export(tmp_path / "onnx")

    session = onnxruntime.InferenceSession(tmp_path / "onnx" / "model.onnx")
    outputs = pipeline("text-classification", tmp_path / "model", top_k=None, device="cpu")(texts)
    results = {
        "saved plan": TextClassifier.from_pretrained(tmp_path / "model").predict_proba(texts),
        "onnx": activate(torch.from_numpy(session.run(None, {name: ids.numpy() for name, ids in inputs.items()})[0])),
        "pipeline": [[item["score"] for item in sorted(row, key=lambda item: item["label"])] for row in outputs],
        "kernels with autograd": activate(model(**inputs).logits.detach()),
    }
    model.tuned = False
    results["reference"] = activate(model(**inputs).logits.detach())
    for name, actual in results.items():
        np.testing.assert_allclose(actual, expected, atol=2e-3, err_msg=name)


def test_probabilities_are_continuous_in_the_threshold(fitted):
    classifier, texts = copy.deepcopy(fitted[0]), fitted[1]
    calibration, results = classifier.model_.config.calibration, []
    for threshold in calibration["exit_threshold"] + calibration["exit_band"] * np.linspace(-1, 1, 41):
        calibration["exit_threshold"] = float(threshold)
        results.append(classifier.predict_proba(texts))
    total_change = np.abs(results[-1] - results[0]).max()
    assert 0 < np.abs(np.diff(results, axis=0)).max() < total_change / 4


def test_weight_update_disables_the_exit(fitted):
    classifier, texts = copy.deepcopy(fitted[0]), fitted[1]
    optimizer = torch.optim.SGD(classifier.model_.parameters(), 0.1)
    classifier.model_(**classifier.tokenizer_(texts, padding=True, return_tensors="pt")).logits[:, 0].mean().backward()
    optimizer.step()
    actual = classifier.predict_proba(texts)
    classifier.model_.early_exit = None
    np.testing.assert_array_equal(actual, classifier.predict_proba(texts))


@pytest.mark.parametrize("is_reloaded", [False, True])
def test_in_place_edit_without_a_gradient_disables_the_exit(fitted, is_reloaded, tmp_path):
    classifier, texts = copy.deepcopy(fitted[0]), fitted[1]
    if is_reloaded:
        classifier.save_pretrained(tmp_path / "model")
        classifier = TextClassifier.from_pretrained(tmp_path / "model")
    with torch.no_grad():
        classifier.model_.head.output.convolution.bias[0] += 1000
    assert (classifier.predict_proba(texts)[:, 0] > 0.99).all()


def test_further_training_on_new_rows_drops_the_first_stage(fitted):
    classifier = copy.deepcopy(fitted[0]).set_params(warm_start=True, epochs=1)
    classifier.fit(*make_data(classifier.model_.config.multi_label, 100, 7))
    assert classifier.model_.early_exit is None


@pytest.mark.parametrize("options", [{"settings": SETTINGS | {"early_exit": False}}, {"preset": "paper"}], ids=str)
def test_setting_and_paper_preset_omit_the_exit(options):
    classifier = make_classifier(epochs=1, **options).fit(*make_data(False, 200, 0), make_data(False, 1500, 1))
    assert classifier.model_.early_exit is None and not classifier.model_.config.recipe["early_exit"]


def test_small_validation_set_omits_the_exit_and_says_why(caplog):
    with caplog.at_level(logging.INFO, "hybridtc"):
        assert make_classifier(epochs=1).fit(*make_topic_data(60)).model_.early_exit is None
    assert f"needs {MIN_VALIDATION_ROWS} distinct validation rows" in caplog.text


def test_confidently_wrong_first_stage_gets_no_threshold():
    rng = np.random.default_rng(0)
    targets = rng.integers(2, size=3000)
    logits = (np.eye(2)[targets] * rng.uniform(1, 6, (3000, 1))).astype(np.float32)
    assert None not in fit_exit_thresholds(logits, logits, logits, targets, None, Calibration())
    first_logits = np.where(rng.random((3000, 1)) < 0.03, -logits, logits)
    assert fit_exit_thresholds(logits, first_logits, logits, targets, None, Calibration())[1] is None
    assert fit_exit_thresholds(first_logits, logits, logits, targets, None, Calibration()) == (None, None)


def test_minimum_row_count_is_where_identical_predictions_pass():
    assert compute_loss_bound(0, 0, MIN_VALIDATION_ROWS) < MAX_SCORE_LOSS < compute_loss_bound(0, 0, 890)


@pytest.mark.parametrize(("loss_rate", "gain_rate"), [(0.003, 0.0), (0.005, 0.002), (0.013, 0.01)])
def test_bound_accepts_a_loss_at_the_limit_about_5_percent_of_the_time(loss_rate, gain_rate):
    row_count, counts = 2000, range(60)
    acceptance_probability = sum(
        stats.multinomial.pmf(
            [lost, gained, row_count - lost - gained], row_count, [loss_rate, gain_rate, 1 - loss_rate - gain_rate]
        )
        for lost in counts
        for gained in counts
        if lost - gained < 6 and compute_loss_bound(lost, gained, row_count) < MAX_SCORE_LOSS
    )
    assert 0.01 < acceptance_probability < 0.06
