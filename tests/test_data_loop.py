"""`audit`, `suggest`, `calibrate`, sample weights and the Python form of `compare`."""

import csv
import json
import random
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import log_loss
from synthetic_data import (
    FAST_TRAINING_ARGUMENTS,
    make_classifier,
    make_multi_label_data,
    make_regressor,
    make_topic_data,
    parse_json_lines,
    write_csv,
    write_static_model,
)

from hybridtc import HybridtcError, TextClassifier, audit_labels, compare_models
from hybridtc.data.fingerprints import compute_fingerprints


def read_csv(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_audit_ranks_wrong_labels_first_and_keeps_every_row(cli):
    texts, labels = make_topic_data(240)
    labels[30], labels[100], labels[5] = "sport", "food", ""
    texts.append(texts[1].upper())
    rows = [(f"t{index}", *row) for index, row in enumerate(zip(texts, [*labels, "sport"], strict=True))]
    cli("audit", write_csv("data.csv", rows, ["ticket", "body", "team"]), "-o", "audit.csv", "--vectors", "none")
    output = read_csv("audit.csv")
    assert list(output[0])[:5] == ["ticket", "body", "team", "row", "suggested_label"]
    assert {(row["row"], row["suggested_label"]) for row in output[:3]} == {
        ("31", "food"),
        ("101", "money"),
        ("241", "money"),
    }
    assert [row["likely_error"] for row in output[:4]] == ["True"] * 3 + ["False"]
    assert {row["row"]: row["conflicting_row"] for row in output if row["conflicting_row"]} == {"2": "241", "241": "2"}
    assert sorted((row["ticket"], row["body"], row["team"]) for row in output) == sorted(rows)
    assert all(row["ticket"] == f"t{int(row['row']) - 1}" for row in output)
    assert "labels from 'team'" in cli("train", "audit.csv", "-o", "model", *FAST_TRAINING_ARGUMENTS).stderr

    original = Path("data.csv").read_bytes()
    cli("audit", "audit.csv", "-o", "data.csv", "--vectors", "none")
    assert list(read_csv("data.csv")[0]) == list(output[0]) and Path("data.csv.~1~").read_bytes() == original


def test_audit_names_labels_that_overlap():
    texts, labels = make_topic_data(300)
    labels = ["meals" if label == "food" and index % 2 else label for index, label in enumerate(labels)]
    assert [overlap["labels"] for overlap in audit_labels(texts, labels, "none").overlaps] == [["food", "meals"]]


@pytest.mark.parametrize("has_vectors", [False, True])
def test_audit_finds_missing_and_extra_tags(has_vectors, tmp_path):
    texts, labels = make_multi_label_data(400, 6)
    expected = {2: labels[1], 11: labels[10]}
    labels[1], labels[10] = labels[1][:1], ["tag3"]
    result = audit_labels(texts, labels, write_static_model(tmp_path / "static") if has_vectors else "none")
    assert {row["row"]: row["suggested_label"] for row in result.rows[:2]} == expected
    assert result.overlaps == []


def test_suggestions_are_uncertain_new_and_distinct(classifier):
    training_texts, mixed_texts = make_topic_data(150)[0], ["soup goal today 7", "the bank team was good", "loan apple"]
    duplicates = [f"Soup goal today {index}!" for index in range(12_000)]  # more than one buffer
    pool = [*training_texts, "", "zzqx", *make_topic_data(100, seed=9)[0], *duplicates, *mixed_texts]
    texts = [pool[index] for index in classifier.suggest(pool, 20)]
    assert len(set(texts)) == 20 and not {*training_texts, "", "zzqx"} & {*texts}
    assert sum(text.lower().startswith("soup goal today") for text in texts) <= 1
    assert classifier.predict_proba(texts).max(1).mean() < classifier.predict_proba(pool[152:252]).max(1).mean()
    assert len(classifier.suggest(training_texts, 5)) == len(classifier.suggest([], 5)) == 0


def test_filled_in_suggestions_train_and_are_not_suggested_again(cli):
    data = write_csv("data.csv", zip(*make_topic_data(90), strict=True), ["body", "team"])
    cli("train", data, "-o", "first", *FAST_TRAINING_ARGUMENTS)
    labels_by_text = {f"-{text}": label for text, label in zip(*make_topic_data(90, seed=1), strict=True)}
    pool = write_csv("pool.csv", enumerate(labels_by_text), ["id", "body"])
    cli("suggest", "first", pool, "--count", 60, "-o", "picked.csv")
    rows = read_csv("picked.csv")
    assert list(rows[0]) == ["id", "body", "team", "row", "suggested_label", "margin"]
    assert [int(row["id"]) + 1 for row in rows] == [int(row["row"]) for row in rows]

    write_csv("filled.csv", ((row | {"team": labels_by_text[row["body"][1:]]}).values() for row in rows), list(rows[0]))
    assert "labels from 'team'" in cli("train", "filled.csv", "-o", "second", *FAST_TRAINING_ARGUMENTS).stderr
    cli("suggest", "second", pool, "--count", 60, "-o", "next.jsonl")
    next_numbers = {row["row"] for row in parse_json_lines(Path("next.jsonl").read_text())}
    assert next_numbers and next_numbers.isdisjoint(int(row["row"]) for row in rows)


def test_calibrate_fits_the_temperature_and_a_precision_without_changing_weights(saved_model, cli):
    texts, labels = make_topic_data(1500, seed=3, noise=0.4)
    data = write_csv("new.csv", [*zip(texts, labels, strict=True), *zip(*make_topic_data(20), strict=True)])
    result = cli("calibrate", saved_model, data, "-o", "model", "--precision", "0.9")
    assert "trained on are excluded" in result.stderr and "coverage" in result.stdout
    assert Path("model/model.safetensors").read_bytes() == (saved_model / "model.safetensors").read_bytes()
    test_set = make_topic_data(1500, seed=4, noise=0.4)
    before, after = (TextClassifier.from_pretrained(path).evaluate(*test_set) for path in (saved_model, "model"))
    assert after["accuracy"] == before["accuracy"] < 0.8
    old_loss, new_loss = (
        log_loss(test_set[1], TextClassifier.from_pretrained(path).predict_proba(test_set[0]))
        for path in (saved_model, "model")
    )
    assert new_loss < 0.9 * old_loss
    assert after["answered_precision"] > 0.88 and after["answered"] > 0.3

    classifier = TextClassifier.from_pretrained("model")
    assert classifier.calibrate(texts, labels).precision == 0.9
    assert None not in classifier.calibrate(texts, labels, precision=0).decide(texts[:100])
    with pytest.raises(HybridtcError, match="not trained on, but there are 0"):
        classifier.calibrate(*make_topic_data(60))
    with pytest.raises(HybridtcError, match="rename them"):
        classifier.calibrate(*make_topic_data(90, seed=3, labels=("food", "money", "games")))


def test_calibrate_keeps_the_decisions_of_a_label_that_the_new_rows_lack():
    classifier = make_classifier().fit(*make_multi_label_data(300, 5))
    texts = make_multi_label_data(100, 5, seed=1)[0]
    expected, previous_scores = (
        ["tag4" in labels for labels in classifier.predict(texts)],
        classifier.predict_proba(texts),
    )
    new_texts, new_labels = make_multi_label_data(300, 4, seed=2)
    classifier.calibrate(new_texts, new_labels[:200] + new_labels[:100])
    assert not np.allclose(classifier.predict_proba(texts), previous_scores, atol=0.02)
    assert ["tag4" in labels for labels in classifier.predict(texts)] == expected


@pytest.mark.parametrize("shortcut", [False, True])
@pytest.mark.parametrize(("make_estimator", "labels"), [(make_classifier, ["a", "b"]), (make_regressor, [0, 1])])
def test_sample_weight_decides_between_conflicting_rows(make_estimator, labels, shortcut):
    texts = make_topic_data(300, labels=labels)[0]
    generator = random.Random(0)
    targets = [generator.randrange(2) for _ in texts]
    weights = [20 if target == index % 2 else 1 for index, target in enumerate(targets)]
    estimator = make_estimator(
        epochs=15, settings={"shortcut": shortcut, "calibrate": False, "keep_best": False, "learning_rate": 0.01}
    )
    estimator.fit(texts, [labels[target] for target in targets], sample_weight=weights)
    predicted = estimator.predict(make_topic_data(100, seed=1, labels=labels)[0])
    assert np.mean((predicted > 0.5 if labels == [0, 1] else predicted == "b") == np.arange(100) % 2) > 0.85


def test_zero_weight_drops_a_row_and_invalid_weights_are_rejected():
    texts, labels = make_topic_data(60)
    classifier = make_classifier().fit([*texts, "x", "y"], [*labels, "other", None], sample_weight=[2] * 60 + [0, 1])
    assert "other" not in classifier.classes_ and compute_fingerprints(["x"])[0] not in classifier.model_.seen_rows
    for weights in ([1] * 59, [-1] * 60, [0] * 60, ["a"] * 60, [np.nan] * 60):
        with pytest.raises(HybridtcError, match="sample_weight"):
            classifier.fit(texts, labels, sample_weight=weights)


def test_explain_prints_json(saved_model, classifier, cli):
    explanation = json.loads(cli("explain", saved_model, "the soup", "--json").stdout)
    assert (explanation["label"], [word["text"] for word in explanation["words"]]) == ("food", ["the", "soup"])
    assert explanation["words"][1]["effect"] == pytest.approx(classifier.explain("the soup").words[1].effect, abs=1e-4)


def test_compare_models_returns_summaries_and_writes_no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = {"epochs": 3, "embedding_dim": 16, "refit": False}
    summaries = compare_models(*make_topic_data(90), ["scnn dropout=0.1"], seeds=1, vectors="none", settings=settings)
    assert [summary["name"] for summary in summaries] == [
        "scnn dropout=0.1",
        "scnn dropout=0.1 shortcut=false",
        "tf-idf + svm",
    ]
    assert summaries[0]["accuracy"] > 0.8 and not list(tmp_path.iterdir())
