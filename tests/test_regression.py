"""Regression, through the estimator, the commands and transformers."""

import json
import pickle
from decimal import Decimal

import numpy as np
import onnxruntime
import pytest
import torch
from scipy import stats
from sklearn import metrics
from sklearn.base import clone, is_regressor
from synthetic_data import (
    FAST_TRAINING_ARGUMENTS,
    RATINGS,
    make_classifier,
    make_rating_data,
    make_regressor,
    parse_json_lines,
    write_csv,
    write_encoder,
    write_static_model,
)
from transformers import pipeline

from hybridtc import HybridtcError, TextClassifier, TextRegressor
from hybridtc.data.corpus import Corpus
from hybridtc.data.numeric_labels import NumberParser, TotalFilter, validate_discrete_labels
from hybridtc.data.read_options import ReadOptions
from hybridtc.evaluation.regression_metrics import compute_regression_metrics

TEXTS, VALUES = make_rating_data(90, seed=1)


@pytest.fixture(scope="module")
def regressor(saved_regressor):
    return TextRegressor.from_pretrained(saved_regressor)


def test_predictions_are_on_the_scale_of_the_labels(regressor):
    assert regressor.score(TEXTS, VALUES) > 0.95
    assert regressor.model_.config.calibration["scores"]["rmse"] == pytest.approx(30, abs=12)
    assert is_regressor(clone(regressor))
    assert regressor.predict(["", "?!"]) == pytest.approx(np.mean(make_rating_data(600)[1]))


def test_every_interface_gives_the_same_values(saved_regressor, regressor, cli, tmp_path):
    texts = [*TEXTS[:5], ""]
    expected = pytest.approx(regressor.predict(texts), abs=0.3)  # 0.002 standard deviations
    assert [row["score"] for row in pipeline("text-classification", str(saved_regressor))(texts)] == expected
    assert pickle.loads(pickle.dumps(regressor)).predict(texts) == expected
    rows = parse_json_lines(
        cli("predict", saved_regressor, write_csv("in.csv", enumerate(texts), ["id", "text"])).stdout
    )
    assert [row["score"] for row in rows] == expected
    assert [row["decided"] for row in rows] == [True] * 5 + [False]
    cli("export", saved_regressor, "-o", "onnx")
    inputs = dict(regressor.tokenizer_(texts, padding=True, return_tensors="np"))
    assert onnxruntime.InferenceSession(tmp_path / "onnx/model.onnx").run(None, inputs)[0][:, 0] == expected


def test_training_mode_keeps_the_scale_and_standardizes_the_loss(saved_regressor):
    regressor = TextRegressor.from_pretrained(saved_regressor)
    inputs = regressor.tokenizer_(TEXTS, padding=True, return_tensors="pt")
    output = regressor.model_.train()(**inputs, labels=torch.tensor(VALUES))
    assert output.logits.mean().item() == pytest.approx(np.mean(RATINGS), abs=50)
    assert output.loss < 3


def test_explanation_is_in_the_units_of_the_labels(regressor):
    explanation = regressor.explain("the goal was today")
    assert explanation.score == pytest.approx(regressor.predict([explanation.text])[0])
    expected_effect = explanation.score - regressor.predict(["the was today"])[0]
    assert explanation.strongest(1) == [("goal", pytest.approx(expected_effect, abs=0.01))]


def test_commands_train_evaluate_and_continue(cli, tmp_path):
    texts, values = make_rating_data(600)
    rows = [
        (index, text, str(value).replace(".", ","))
        for index, (text, value) in enumerate(zip(texts, values, strict=True))
    ]
    data = write_csv("data.csv", [*rows, (600, "no rating", "N/A")], ["", "Review", "Points"])
    assert "--task regression" in cli("train", data, "-o", "m", "--label-column", "points", expected_exit_code=1).stderr
    assert "Pearson" in cli("train", data, "-o", "m", "--task", "regression", *FAST_TRAINING_ARGUMENTS).stdout
    assert "predicts a number" in (tmp_path / "m/README.md").read_text()

    test_data = write_csv("test.csv", [*zip(TEXTS, VALUES, strict=True), ("<b>soup", 9000)], ["review", "points"])
    assert json.loads(cli("evaluate", "m", test_data, "--json", "--report", "r.html").stdout)["spearman"] > 0.8
    assert "&lt;" in (report := (tmp_path / "r.html").read_text()) and "<b>soup" not in report
    assert "--top-k" in cli("predict", "m", test_data, "--top-k", "2", expected_exit_code=1).stderr
    assert (
        "--precision" in cli("train", data, "-o", "n", "--from", "m", "--precision", "0.9", expected_exit_code=1).stderr
    )

    new_rows = [row for row in zip(*make_rating_data(180, seed=2), strict=True) if row[1] < 1100]
    cli("train", write_csv("new.csv", new_rows, ["review", "points"]), "-o", "n", "--from", "m")
    assert TextRegressor.from_pretrained("n").score(TEXTS, VALUES) > 0.85


def test_student_learns_the_values_of_a_regression_teacher(saved_regressor, cli):
    data = write_csv("texts.csv", zip(make_rating_data(600, seed=3)[0]), ["text"])
    assert (
        "correlation with the teacher"
        in cli("distill", saved_regressor, data, "-o", "s", *FAST_TRAINING_ARGUMENTS).stdout
    )
    assert TextRegressor.from_pretrained("s").score(TEXTS, VALUES) > 0.9


def test_few_labels_use_the_probe_and_the_unlabelled_rows(tmp_path):
    texts, values = make_rating_data(400)
    vectors, teacher = write_static_model(tmp_path / "static"), write_encoder(tmp_path / "encoder")
    regressor = make_regressor(vectors=vectors, teacher=teacher, settings={"embedding_dim": 32, "refit": True})
    regressor.fit(texts, values[:45] + [None] * 355)
    assert regressor.model_.config.recipe["unlabelled"]["used"]
    assert regressor.score(TEXTS, VALUES) > 0.7


def test_estimator_of_the_other_task_is_named(saved_model, saved_regressor):
    with pytest.raises(HybridtcError, match="use TextRegressor"):
        TextClassifier.from_pretrained(saved_regressor)
    with pytest.raises(HybridtcError, match="use TextClassifier"):
        make_regressor().distill(saved_model, TEXTS)
    with pytest.raises(HybridtcError, match="use TextRegressor"):
        make_classifier().fit(TEXTS, VALUES)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([3] * 90, "2 distinct"),
        (["good"] * 90, "must be numbers"),
        ([1e9 + value for value in VALUES], "subtract"),
        ([np.inf] * 90, "magnitude"),
        ([[1, 2]] * 90, "number"),
    ],
)
def test_invalid_labels_are_rejected(values, message):
    with pytest.raises(HybridtcError, match=message):
        make_regressor().fit(TEXTS, values)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["3.5", " -2 ", "1e3", ".5", "1,234.5", "1.234"], [3.5, -2, 1000, 0.5, 1234.5, 1.234]),
        (["3,5", "1.234,5", "1,250", "\N{MINUS SIGN}1", "1 000"], [3.5, 1234.5, 1.25, -1, 1000]),
        (["45%", "0"], [0.45, 0]),
        (["$1,000,000", "1,000", "#DIV/0!"], [1e6, 1000, None]),
        (["3.125", "4.250", "2"], [3.125, 4.25, 2]),
        ([2, Decimal("0.5"), None, np.nan, "", "n/a", "NaN"], [2, 0.5, None, None, None, None, None]),
    ],
)
def test_numbers_are_parsed_as_spreadsheets_save_them(cells, expected):
    assert NumberParser().parse_cells(cells) == expected


@pytest.mark.parametrize(
    "cells", [["1,250", "3"], ["1.5", "2,5"], ["1.960", "520"], ["98%", "100"], ["4 stars"], ["1e999"], ["3/5"]]
)
def test_ambiguous_or_invalid_numbers_are_rejected(cells):
    with pytest.raises(HybridtcError, match=r"must be|could mark|percentages"):
        NumberParser().parse_cells(cells)


def test_totals_row_is_not_a_label(tmp_path):
    labels = [index / 4 for index in range(20)]
    data = write_csv(tmp_path / "sheet.csv", [*zip(TEXTS, labels, strict=False), ("Summe", sum(labels))])
    assert Corpus.read(str(data), ReadOptions(task="regression")).labels == labels


@pytest.mark.parametrize("numbers", [[1, 2, 3], [1, -1] * 10 + [1, 1], [*range(20), 191], []])
def test_last_label_that_is_no_total_is_kept(numbers):
    assert TotalFilter().remove_total(numbers) == numbers


def test_classes_that_look_like_numbers_are_not_continuous(cli):
    validate_discrete_labels([index / 2 for index in range(21)])
    validate_discrete_labels([*map(str, range(40)), *(f"{index},{index + 1}" for index in range(20))])
    data = write_csv("codes.csv", [(text, f"250.{index % 15}1") for index, text in enumerate(TEXTS)])
    assert "15 labels" in cli("train", data, "-o", "m", "--task", "classification", *FAST_TRAINING_ARGUMENTS).stdout


def test_metrics_match_scipy_and_scikit_learn():
    targets, predictions = np.random.default_rng(0).multivariate_normal([3, 3], [[1, 0.7], [0.7, 1]], 50).T.round(1)
    assert compute_regression_metrics(predictions, targets) == pytest.approx(
        {
            "rows": 50,
            "pearson": stats.pearsonr(predictions, targets).statistic,
            "spearman": stats.spearmanr(predictions, targets).statistic,
            "rmse": metrics.root_mean_squared_error(targets, predictions),
            "mae": metrics.mean_absolute_error(targets, predictions),
            "r2": metrics.r2_score(targets, predictions),
        }
    )
    assert compute_regression_metrics(np.ones(1), np.ones(1))["pearson"] is None
