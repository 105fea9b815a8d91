"""Tests of label parsing: separators, indicator columns, spelling variants and annotation tool exports."""

import json
from pathlib import Path

import pytest
from data_files import format_delimited, format_json_lines, read_rows, write_file
from synthetic_data import FAST_TRAINING_ARGUMENTS, make_classifier, make_multi_label_data, make_topic_data, write_csv

from hybridtc import HybridtcError, TextClassifier

TAGS = [["red"], ["big"], ["old"], ["red", "big"], ["big", "old"], ["red", "big", "old"]] * 2
PADDED_TAG_ROWS = [("some text", *tags, *[""] * (3 - len(tags))) for tags in TAGS]


def read_labels(tmp_path, cells, name="labels.csv", **options):
    """Write `cells` as the label column of a CSV or JSON Lines file, and return the parsed labels."""
    rows = [(f"text number {index}", cell) for index, cell in enumerate(cells)]
    if name.endswith(".csv"):
        content = format_delimited(rows)
    else:
        content = format_json_lines({"text": text, "label": cell} for text, cell in rows)
    return [label for _, label in read_rows(write_file(tmp_path, name, content), **options)]


@pytest.mark.parametrize("separator", [",", ", ", ";", ";#", " | ", "#", "\n", " ", "/", "+", "\u3001"])
def test_multi_label_cells_are_split_at_detected_separator(separator, tmp_path):
    assert read_labels(tmp_path, [*map(separator.join, TAGS), ""]) == [*TAGS, []]


@pytest.mark.parametrize("template", ["[{}]", "{{{}}}"])
def test_unquoted_lists_are_parsed(template, tmp_path):
    assert read_labels(tmp_path, [template.format(", ".join(tags)) for tags in [*TAGS, []]]) == [*TAGS, []]


def test_label_that_occurs_only_in_combinations_is_split(tmp_path):
    cells = ["billing", "login", "billing, urgent", "login, urgent"]
    assert read_labels(tmp_path, cells) == [cell.split(", ") for cell in cells]


@pytest.mark.parametrize(
    "cells",
    [
        ["Loans, cards and savings", "Mortgage", "Debt"],
        ["very good", "good", "bad", "very bad"],
        ["Sci/Tech", "World", "R&D"],
        ["billing/refund", "billing/invoice", "account/refund", "account"],
        ["Paris, France", "Lyon, France", "Bonn, Germany"],
        ["C#", "C", "F#", "C++"],
        ["007", "7", "1.10", "1.1", "A-", "A", "A+"],
        ["[urgent]", "(other)", "{none}", "(1)"],
    ],
)
def test_single_labels_with_punctuation_are_not_split(cells, tmp_path):
    assert read_labels(tmp_path, cells * 2) == cells * 2


@pytest.mark.parametrize("cells", [["a,low", "a,high", "b,low", "b,high"], ["1", "1,5", "2", "2,5"]])
def test_ambiguous_separator_requires_label_separator_option(cells, tmp_path):
    with pytest.raises(HybridtcError, match="--label-separator ','"):
        read_labels(tmp_path, cells)
    assert read_labels(tmp_path, cells, label_separator="none") == cells
    assert read_labels(tmp_path, cells, label_separator=",") == [cell.split(",") for cell in cells]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["Billing", "billing", "BILLING ", "billing", "billing."], "billing"),
        (["1.0", "1.0", "1", "1.00"], "1"),
        (["TRUE", "True", "True"], "True"),
        (["card lost", "card_lost", "card  lost", "Card-Lost", "card lost"], "card lost"),
        (["caf\u00e9", "cafe\u0301", "caf\u00e9"], "caf\u00e9"),
    ],
)
def test_spelling_variants_are_merged_unless_exact_labels(cells, expected, tmp_path):
    assert set(read_labels(tmp_path, cells)) == {expected}
    assert read_labels(tmp_path, cells, exact_labels=True) == [cell.strip() for cell in cells]


@pytest.mark.parametrize(
    ("name", "format_vector"),
    [("a.jsonl", list), ("a.csv", str), ("a.csv", lambda vector: f"[{'. '.join(map(str, vector))}.]")],
)
def test_multi_hot_vectors_decode_to_indices(name, format_vector, tmp_path):
    cells = list(map(format_vector, [[1, 0, 1], [0, 0, 0], [0, 1, 0]]))
    assert read_labels(tmp_path, cells, name) == [[0, 2], [], [1]]


def test_one_element_lists_are_single_label(tmp_path):
    assert read_labels(tmp_path, [["a"], ["b"], None], "a.jsonl") == ["a", "b"]
    assert read_labels(tmp_path, [[0, 1], [1, 0]], "a.jsonl") == [1, 0]
    with pytest.raises(HybridtcError, match="--label-separator none"):
        read_labels(tmp_path, [["a"], ["b"], []], "a.jsonl")
    assert read_labels(tmp_path, [["a"], ["b"], []], "a.jsonl", label_separator="none") == ["a", "b"]
    assert read_labels(tmp_path, [["a"], ["b"], []], "a.jsonl", label_separator=",") == [["a"], ["b"], []]


def test_unescaped_backslash_in_list_literal_is_preserved(tmp_path):
    assert read_labels(tmp_path, [r"['C:\Users', 'b']", r"['\N', 'b']"]) == [[r"C:\Users", "b"], [r"\N", "b"]]


def test_multiple_label_columns_are_combined(tmp_path):
    content = format_delimited(PADDED_TAG_ROWS, ("text", "tag1", "tag2", "tag3"))
    rows = read_rows(write_file(tmp_path, "tags.csv", content), label_columns=["tag1", "tag2", "tag3"])
    assert [tags for _, tags in rows] == TAGS


def test_unselected_numbered_label_columns_raise(tmp_path):
    path = write_file(tmp_path, "a.csv", format_delimited(PADDED_TAG_ROWS, ("text", "label", "label2", "label3")))
    with pytest.raises(HybridtcError, match=r"'label', 'label2', 'label3' .* all contain labels"):
        read_rows(path)


def test_repeated_label_columns_are_combined(tmp_path):
    path = write_file(tmp_path, "jira.csv", format_delimited(PADDED_TAG_ROWS, ("text", "Labels", "Labels", "Labels")))
    assert [tags for _, tags in read_rows(path, label_columns=["Labels"])] == TAGS


def test_indicator_columns_accept_only_known_boolean_strings(tmp_path):
    def read_indicators(true_value, false_value):
        content = format_delimited(
            [("one", true_value, true_value), ("two", false_value, true_value)], ("text", "red", "big")
        )
        return read_rows(write_file(tmp_path, "a.csv", content), label_columns=["red", "big"])

    assert read_indicators("Checked", "Unchecked") == [("one", ["red", "big"]), ("two", ["big"])]
    with pytest.raises(HybridtcError, match="cells must be 0 or 1"):
        read_indicators("PRAWDA", "NIE")


@pytest.mark.parametrize(
    "fields",
    [
        [{"cats": {"spam": 1}}, {"cats": {"spam": 0}}],
        [{"label": "spam", "answer": answer} for answer in ("accept", "reject")],
    ],
)
def test_binary_annotation_task_yields_positive_and_negative_labels(fields, tmp_path):
    path = write_file(tmp_path, "a.jsonl", format_json_lines({"text": "some text", **row} for row in fields))
    assert [label for _, label in read_rows(path)] == ["spam", "not spam"]


def test_rejection_of_unsampled_label_is_not_a_negative_example(tmp_path):
    records = [{"text": "some text", "label": "spam", "answer": "accept"}] * 1500
    records[1] = {"text": "other text", "label": "rare", "answer": "reject"}  # the sample has only even row indices
    assert {label for _, label in read_rows(write_file(tmp_path, "a.jsonl", format_json_lines(records)))} == {"spam"}


def test_commas_between_fasttext_labels_are_dropped(tmp_path):
    content = "__label__a, __label__b one, two\n__label__a,__label__c three\n__label__b , four\n"
    expected = [("one, two", ["a", "b"]), ("three", ["a", "c"]), ("four", ["b"])]
    assert read_rows(write_file(tmp_path, "a.txt", content)) == expected


def make_annotation(*choices, **fields):
    return {"result": [{"type": "choices", "value": {"choices": choices}}], **fields}


@pytest.mark.parametrize(
    "records",
    [
        [
            {"text": "one", "label": "a", "answer": "accept"},
            {"text": "no", "label": "a", "answer": "reject"},
            {"text": "no", "label": "b", "answer": "ignore"},
            {"text": "two", "label": "b", "answer": "accept"},
        ],
        [
            {"text": "one", "options": [{"id": "a"}], "accept": ["a"], "answer": "accept"},
            {"text": "no", "options": [{"id": "a"}], "accept": [], "answer": "ignore"},
            {"text": "two", "options": [{"id": "a"}], "accept": ["b"], "answer": "accept"},
        ],
        [
            {"text": "one", "cats": {"a": 1.0, "b": 0.0}},
            {"text": "new", "cats": None},
            {"text": "two", "cats": {"a": False, "b": True}},
        ],
        [
            {"data": {"text": "one", "label": "old"}, "annotations": list(map(make_annotation, "aba"))},
            {"data": {"text": "tied"}, "annotations": list(map(make_annotation, "ab"))},
            {"data": {"text": "new"}, "annotations": []},
            {"data": {"text": "two"}, "annotations": [make_annotation("a", was_cancelled=True), make_annotation("b")]},
        ],
    ],
    ids=["prodigy", "prodigy choices", "spacy", "label studio"],
)
def test_annotation_exports_yield_only_accepted_labels(records, tmp_path):
    assert read_rows(write_file(tmp_path, "export.jsonl", format_json_lines(records))) == [("one", "a"), ("two", "b")]


def test_label_studio_csv_accepts_choices_and_rejects_spans(tmp_path):
    assert read_labels(tmp_path, ["a", json.dumps({"choices": ["a", "b"]})]) == ["a", ["a", "b"]]
    with pytest.raises(HybridtcError, match="A label must be"):
        read_labels(tmp_path, [json.dumps([{"start": 0, "labels": ["PER"]}])])


def test_inferred_read_rules_are_logged_saved_and_reused(cli):
    texts, tags = make_multi_label_data(200, 4)
    cells = ["|".join(row_tags) for row_tags in tags]
    cells[1::9] = [cell.upper() for cell in cells[1::9]]
    training_path = write_csv("a.csv", zip(texts, cells, strict=True))
    log_line = cli("train", training_path, "-o", "model", *FAST_TRAINING_ARGUMENTS).stderr.splitlines()[0]
    assert "multi-label, split at '|'" in log_line and "merged 'TAG0' into 'tag0'" in log_line
    assert json.loads(Path("model/config.json").read_bytes())["read_rules"]["label_separators"] == ["|"]
    scores = json.loads(cli("evaluate", "model", write_csv("b.csv", [("word0 word1", "Tag0|tag1")]), "--json").stdout)
    assert {name: row["rows"] for name, row in scores["labels"].items()} == {"tag0": 1, "tag1": 1, "tag2": 0, "tag3": 0}
    cli("train", "a.csv", "--from", "model", "-o", "fine-tuned", "--epochs", 1)
    assert TextClassifier.from_pretrained("fine-tuned").classes_.tolist() == ["tag0", "tag1", "tag2", "tag3"]


def test_evaluate_maps_spelling_variants_to_model_labels(cli):
    texts, labels = make_topic_data(60, labels=(True, False))
    make_classifier().fit(texts, labels).save_pretrained("model")
    path = write_csv("a.csv", [(text, str(label).upper()) for text, label in zip(texts, labels, strict=True)])
    assert json.loads(cli("evaluate", "model", path, "--json").stdout)["labels"].keys() == {"True", "False"}


def test_fit_does_not_split_or_merge_labels():
    labels = ("a, b", "A", "a")
    assert make_classifier(epochs=1).fit(*make_topic_data(30, labels=labels)).classes_.tolist() == sorted(labels)
