"""`evaluate --baseline`, label hierarchies and the report."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import f1_score
from synthetic_data import (
    make_classifier,
    make_multi_label_data,
    make_rating_data,
    make_regressor,
    make_topic_data,
    parse_json_lines,
    write_csv,
    write_encoder,
)
from transformers import AutoModelForSequenceClassification

from hybridtc import HybridtcError, TextRegressor
from hybridtc.data.label_hierarchy import count_levels
from hybridtc.data.labels import LabelSet
from hybridtc.evaluation.paired_differences import compute_differences, estimate_f1

TEST_SET = make_topic_data(300, seed=7)
PATHS = ("home > food", "work > money > loans", "work > sport")


@pytest.fixture(scope="module")
def weak_model(tmp_path_factory):
    """Return the directory of a model that has never seen the topic "sport", and spells its labels differently."""
    directory = tmp_path_factory.mktemp("weak") / "weak"
    make_classifier().fit(*make_topic_data(60, seed=1, labels=("Food", "Money"))).save_pretrained(directory)
    return directory


def test_gate_fails_a_worse_model_and_lists_the_changed_rows(saved_model, weak_model, cli):
    seen_rows = [
        *zip(*make_topic_data(5), strict=True),
        *zip(*make_topic_data(2, seed=1, labels=("food", "money")), strict=True),
    ]
    data = write_csv("test.csv", [("unlabelled", ""), *seen_rows, *zip(*TEST_SET, strict=True)])
    arguments = "--fail-if-worse", "--json", "-o", "changed.jsonl", "--report", "report.html"
    result = cli("evaluate", weak_model, data, "--baseline", saved_model, *arguments, expected_exit_code=1)
    comparison = json.loads(result.stdout)["baseline"]
    assert "significantly worse than model" in result.stderr
    assert (comparison["rows"], comparison["excluded_rows"], next(iter(comparison["labels"]))) == (300, 7, "sport")
    assert comparison["metrics"]["accuracy"]["difference"] == pytest.approx(-1 / 3, abs=0.02)
    rows = parse_json_lines(Path("changed.jsonl").read_text())
    assert all(row["text"] == TEST_SET[0][row["row"] - 9] for row in rows)
    assert sum((row["baseline_prediction"], row["change"]) == ("sport", "worse") for row in rows) > 95

    report = Path("report.html").read_text()
    assert "<h1>weak on test.csv</h1>" in report and "Against model: worse" in report
    assert re.search(r"worst first.*?<th title=\"(\w+)\"", report, re.DOTALL)[1] == "sport"
    assert all(TEST_SET[1][int(number) - 9] == "sport" for number in re.findall(r"Row (\d+):", report)[:5] or [9])
    assert (
        "better"
        in cli("evaluate", saved_model, data, "--baseline", weak_model, "--fail-if-worse").stdout.splitlines()[-1]
    )


@pytest.mark.parametrize(
    ("rows", "exit_code"), [(TEST_SET, 0), (make_topic_data(99, seed=7), 1), (make_topic_data(150), 1)]
)
def test_gate_passes_an_equal_model_only_with_enough_new_rows(saved_model, cli, rows, exit_code):
    data = write_csv("test.csv", zip(*rows, strict=True))
    arguments = "--baseline", saved_model, "--fail-if-worse", "--report", "r.html", "-o", "changed.xlsx"
    result = cli("evaluate", saved_model, data, *arguments, expected_exit_code=exit_code)
    assert ("too few rows" if exit_code else "no significant difference") in result.stdout


def test_baseline_reads_its_own_columns(classifier):
    texts, labels = TEST_SET
    baseline = make_classifier().fit({"title": texts[:60]}, labels[:60])
    comparison = classifier.evaluate({"text": texts[:2:-1] + texts[:3], "title": texts}, labels, baseline=baseline)[
        "baseline"
    ]
    assert comparison["excluded_rows"] == 60 and comparison["metrics"]["accuracy"]["baseline"] > 0.9


def test_any_hugging_face_classifier_is_a_baseline(classifier, tmp_path):
    directory = write_encoder(tmp_path / "bert")
    model = AutoModelForSequenceClassification.from_pretrained(directory, num_labels=3)
    model.classifier.bias.data[0] = 100
    model.save_pretrained(directory)
    with pytest.raises(HybridtcError, match="LABEL_0"):
        classifier.evaluate(*TEST_SET, baseline=directory)
    model.config.id2label = {0: "SPORT", 1: "FOOD", 2: "MONEY"}
    model.save_pretrained(directory)
    comparison = classifier.evaluate(*TEST_SET, baseline=directory)["baseline"]
    assert (comparison["verdict"], comparison["labels"]["sport"]["baseline"]) == ("better", 0.5)


def test_multi_label_and_regression_models_are_compared(saved_regressor, tmp_path):
    texts, labels = make_multi_label_data(200, 5, seed=1)
    old, new = (make_classifier().fit(*make_multi_label_data(300, count)) for count in (3, 5))
    metrics = new.evaluate(texts, labels, tmp_path / "tags.html", baseline=old)
    assert metrics["baseline"]["verdict"] == "better"
    assert metrics["baseline"]["metrics"]["micro_f1"]["model"] == pytest.approx(metrics["unseen"]["micro_f1"], abs=0.01)

    weak_regressor, regressor = (
        make_regressor(epochs=1).fit(*make_rating_data(9)),
        TextRegressor.from_pretrained(saved_regressor),
    )
    metrics = weak_regressor.evaluate(*make_rating_data(200, seed=1), tmp_path / "values.html", baseline=regressor)
    assert metrics["baseline"]["verdict"] == "worse" and metrics["baseline"]["metrics"]["rmse"]["difference"] > 0


def test_paired_intervals_cover_the_true_differences():
    rng = np.random.default_rng(0)

    def sample_columns(row_count):
        targets, is_hard = rng.integers(3, size=row_count), rng.random(row_count) < 0.3
        errors = (is_hard & (rng.random(row_count) < rate) for rate in (0.5, 0.7))
        return [targets, *((targets + is_wrong * rng.integers(1, 3, row_count)) % 3 for is_wrong in errors)]

    def compute_intervals(columns):
        targets, *predictions = (sparse.csr_array(np.eye(3)[column]) for column in columns)
        by_label = [estimate_f1(predicted, targets, False) for predicted in predictions]
        pairs = (
            [estimate_f1(predicted, targets, True) for predicted in predictions],
            [each.average(np.ones(3, bool)) for each in by_label],
            by_label,
        )
        return [compute_differences(*pair)[0]["interval"] for pair in pairs]

    targets, new, old = sample_columns(200_000)
    expected = [
        np.ravel(f1_score(targets, new, average=name) - f1_score(targets, old, average=name))[0]
        for name in ("micro", "macro", None)
    ]
    low, high = np.array([compute_intervals(sample_columns(300)) for _ in range(300)]).transpose(2, 0, 1)
    assert ((low <= expected) & (expected <= high)).mean(0) == pytest.approx(0.955, abs=0.03)


def test_hierarchy_is_scored_at_each_level_and_predicts_parents(cli):
    texts, labels = make_topic_data(90, labels=PATHS)
    labels[0] = "Home>Food"
    cli(
        "train",
        write_csv("data.csv", zip(texts, labels, strict=True)),
        "-o",
        "model",
        "--model",
        "scnn",
        "--vectors",
        "none",
    )
    rows = [
        ("soup bread", PATHS[0]),
        ("bank loan", PATHS[1]),
        ("goal team", PATHS[1]),
        ("bank price", "work > money > tax"),
    ]
    metrics = json.loads(cli("evaluate", "model", write_csv("test.csv", rows), "--json", "--report", "r.html").stdout)
    assert [(level["level"], level["accuracy"]) for level in metrics["levels"]] == [(1, 1), (2, 0.75), (3, 0.5)]
    predictions = parse_json_lines(cli("predict", "model", "test.csv").stdout)
    assert [row["parent"] for row in predictions] == ["home", "work > money", "work", "work > money"]


def test_parent_score_sums_its_labels(cli):
    classifier = make_classifier().fit(*make_topic_data(90, labels=("a > food", "a > money", "sport")))
    classifier.save_pretrained("model")
    (row,) = parse_json_lines(cli("predict", "model", write_csv("in.csv", [["soup bank"]], ["text"])).stdout)
    assert (row["parent"], row["parent_score"]) == (
        "a",
        pytest.approx(classifier.predict_proba(["soup bank"])[0, :2].sum(), abs=1e-5),
    )


def test_multi_label_hierarchy_counts_a_parent_as_present_with_any_of_its_labels():
    texts, tags = make_multi_label_data(300, 4)
    classifier = make_classifier().fit(texts, [[f"group{int(tag[3]) % 2} > {tag}" for tag in row] for row in tags])
    siblings = [[f"group{int(tag[3]) % 2} > tag{(int(tag[3]) + 2) % 4}" for tag in row] for row in tags]
    parents, leaves = classifier.evaluate(texts, siblings)["levels"]
    assert parents["micro_f1"] > 0.95 > 0.5 > leaves["micro_f1"]


@pytest.mark.parametrize("names", [["<=50K", ">50K"], ["en->de", "en->fr"], ["x >= 1", "x >= 2"], ["a > b", "c > d"]])
def test_other_labels_with_an_angle_bracket_are_flat(names):
    assert count_levels(LabelSet(names)) == 1
