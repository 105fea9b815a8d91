"""Tests of header detection, stray quotes, JSON layouts, encodings and directory layouts."""

import io
import json
import random
import tracemalloc

import datasets
import pandas as pd
import pytest
from data_files import build_workbook, format_delimited, format_json_lines, read_rows, write_file
from hypothesis import given, settings
from hypothesis import strategies as st
from synthetic_data import make_topic_data

from hybridtc import HybridtcError
from hybridtc.data.cell_parsing import extract_texts
from hybridtc.data.column_detection import detect_text_columns
from hybridtc.data.read_options import ReadOptions, SavedRules
from hybridtc.data.readers.directories import TEST_SPLITS
from hybridtc.data.readers.dispatch import open_table

ROWS = list(zip(*make_topic_data(45), strict=True))
TEXTS = [text for text, _ in ROWS]
DELIMITERS = {"csv": ",", "semicolon.csv": ";", "pipe.csv": "|", "tsv": "\t", "txt": "\t"}
NAMED_FIELD_SUFFIXES = ("jsonl", "json", "columns.json", "parquet")


def read_texts(path, **options):
    """Read the texts of `path` with the options that `predict` uses."""
    options = ReadOptions(**options, needs_labels=False)
    with open_table(str(path), TEST_SPLITS, options) as table:
        columns = detect_text_columns(table, options)
        return [text for block in table.iter_blocks() for text in extract_texts(block, columns)]


def format_unquoted(rows, delimiter="\t"):
    return "".join(delimiter.join(map(str, row)) + "\n" for row in rows)


def format_table(rows, suffix, header, has_title):
    """Serialize `rows` in the format of `suffix`. Formats with named fields ignore `has_title`."""
    if suffix in NAMED_FIELD_SUFFIXES:
        frame = pd.DataFrame(rows, columns=header)
        return {
            "jsonl": lambda: frame.to_json(orient="records", lines=True, force_ascii=False),
            "json": lambda: frame.to_json(orient="records"),
            "columns.json": frame.to_json,
            "parquet": frame.to_parquet,
        }[suffix]()
    grid = [header, *rows] if header else rows
    if has_title:
        grid = [["Export of Monday"], [], *grid]
    if suffix == "xlsx":
        return build_workbook(*grid)
    return format_delimited(grid[1:], grid[0], delimiter=DELIMITERS[suffix], lineterminator="\r\n")


def add_stray_quotes(texts, closing_index):
    """Prepend a quote to `texts[3]`, and append one to `texts[closing_index]` unless that is None."""
    texts = list(texts)
    texts[3] = f'"{texts[3]}'
    if closing_index is not None:
        texts[closing_index] += '"'
    return texts


@settings(derandomize=True, max_examples=250, deadline=None, database=None)
@given(
    seed=st.integers(0, 1000),
    suffix=st.sampled_from([*DELIMITERS, "xlsx", *NAMED_FIELD_SUFFIXES]),
    header=st.sampled_from([None, ("text", "label"), ("Review", "CATEGORY"), ("Beschreibung", "Abteilung")]),
    label_first=st.booleans(),
    has_title=st.booleans(),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_table_round_trips_in_every_format(tmp_path_factory, seed, suffix, header, label_first, has_title, encoding):
    rng = random.Random(seed)
    endings = ["", "", ", really", '; "so"', "\nthanks", " | é 中", "\tok", ",\nbye", ' 27"']
    expected = [(text + rng.choice(endings), label) for text, label in zip(*make_topic_data(20, seed), strict=True)]
    if suffix in NAMED_FIELD_SUFFIXES:
        header = header or ("text", "label")
    rows = expected
    if label_first:
        rows = [row[::-1] for row in rows]
        header = header and header[::-1]
    content = format_table(rows, suffix, header, has_title)
    if isinstance(content, str):
        content = content.encode(encoding)
    assert read_rows(write_file(tmp_path_factory.getbasetemp(), f"table.{suffix}", content)) == expected


LAYOUT_VARIANTS = {
    "no-suffix": format_unquoted(row[::-1] for row in ROWS),
    "id-first.tsv": format_unquoted((index, *row) for index, row in enumerate(ROWS)),
    "numbered-columns.csv": pd.DataFrame(ROWS).to_csv(index=False),
    "concatenated.csv": format_delimited(ROWS[:20]) + "\ufeff" + format_delimited(ROWS[20:], ("Text", "Label")),
    "repeated-column.csv": format_delimited([(*row, "a", "") for row in ROWS], ("text", "label", "Sprint", "Sprint")),
    "header-like-row.csv": format_delimited(
        [(*row, *(("review", "topic") if index == 2 else ("web", "new"))) for index, row in enumerate(ROWS)],
        ("text", "type", "source", "state"),
    ),
    "metadata.csv": "Exported,2026-01-05\nRows,45\n" + format_delimited(ROWS),
    "title-block.xlsx": build_workbook(("Report", "Q1"), ("Owner", "Ann"), (), ("Complaint", "Queue"), *ROWS),
    "subheaders.csv": format_delimited(
        [("Start date", "Progress", "What went wrong today?", "Team"), *(("2026-01-05", 100, *row) for row in ROWS)],
        ("date", "percent", "text", "label"),
    ),
    "split.json": pd.DataFrame(ROWS, columns=["text", "label"]).to_json(orient="split"),
    "index.json": pd.DataFrame(ROWS, columns=["text", "label"]).to_json(orient="index"),
    "values.json": json.dumps(ROWS),
    "jq.json": "".join(json.dumps({"text": text, "label": label}, indent=2) for text, label in ROWS),
    "trailing-delimiter.csv": "text,label\n" + format_unquoted(((*row, "") for row in ROWS), ","),
    "key-case.jsonl": format_json_lines(
        {"Text" if index % 7 else "text": text, "label": label} for index, (text, label) in enumerate(ROWS)
    ),
}


@pytest.mark.parametrize("name", LAYOUT_VARIANTS)
def test_layout_variants_yield_identical_rows(name, tmp_path):
    assert read_rows(write_file(tmp_path, name, LAYOUT_VARIANTS[name])) == ROWS


def test_headerless_file_joins_text_columns_and_accepts_column_numbers(tmp_path):
    rows = [
        (str(index % 4), f"story number {'abcdefghi'[index % 9]} {text[:9]}", text) for index, text in enumerate(TEXTS)
    ]
    path = write_file(tmp_path, "news.csv", format_delimited(rows[1:], rows[0]))
    assert read_rows(path) == [(f"{title}\n{body}", label) for label, title, body in rows]
    assert read_rows(path, text_columns=["3"], label_columns=["1"]) == [(body, label) for label, _, body in rows]


def test_ambiguous_first_row_requires_header_option(tmp_path):
    first_row = ("What would you like to tell us today?", "Team")
    path = write_file(tmp_path, "survey.csv", format_delimited(ROWS, first_row))
    with pytest.raises(HybridtcError, match="--header or --no-header"):
        read_rows(path)
    assert read_rows(path, header=True) == read_rows(path, saved=SavedRules(header=True)) == ROWS
    assert read_rows(path, header=False) == [first_row, *ROWS]


def test_short_first_text_is_not_detected_as_header(tmp_path):
    path = write_file(tmp_path, "texts.csv", "\n".join(["Cold soup", *TEXTS]))
    with pytest.raises(HybridtcError, match="--header or --no-header"):
        read_texts(path)
    rows = [(f"T-{index}", text) for index, text in enumerate(["Cold soup", *TEXTS])]
    assert read_texts(write_file(tmp_path, "ids.csv", format_delimited(rows[1:], rows[0]))) == ["Cold soup", *TEXTS]


def test_legend_sheet_is_skipped(tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as writer:
        pd.DataFrame({"label": ["food"], "description": ["about a meal"]}).to_excel(writer, sheet_name="A", index=False)
        pd.DataFrame(ROWS, columns=["Complaint", "label"]).to_excel(writer, sheet_name="B", index=False)
    assert read_rows(tmp_path / "book.xlsx") == ROWS


def test_contents_override_saved_positional_columns(tmp_path):
    saved = SavedRules(["column 2"], ["column 1"], header=False)
    assert read_rows(write_file(tmp_path, "a.tsv", format_unquoted(ROWS)), saved=saved) == ROWS
    assert read_rows(write_file(tmp_path, "b.csv", format_delimited(ROWS)), saved=saved) == ROWS


@pytest.mark.parametrize(("suffix", "delimiter"), [("tsv", "\t"), ("csv", ",")])
@pytest.mark.parametrize("closing_index", [4, 44, None])
@pytest.mark.parametrize("label_first", [False, True])
def test_stray_quotes_do_not_merge_rows(tmp_path, suffix, delimiter, closing_index, label_first):
    rows = [(text, label) for text, (_, label) in zip(add_stray_quotes(TEXTS, closing_index), ROWS, strict=True)]
    content = format_unquoted((row[::-1] if label_first else row for row in [("text", "label"), *rows]), delimiter)
    assert read_rows(write_file(tmp_path, f"quotes.{suffix}", content)) == rows


def test_stray_quotes_do_not_merge_unlabelled_rows(tmp_path):
    texts = add_stray_quotes(TEXTS, closing_index=30)
    assert read_texts(write_file(tmp_path, "texts.txt", "\n".join(texts))) == texts
    assert read_texts(write_file(tmp_path, "ids.tsv", format_unquoted([("id", "text"), *enumerate(texts)]))) == texts


@pytest.mark.parametrize(
    "lines",
    [
        ["Question, is it late?", "yes, very", "hi, there"],
        ["review", "the soup was cold", "the team won again"],
        ["1,000 pounds were lost"],
        [f"Hello, {text}" for text in TEXTS],
        ["soup; bread", "", "goal; team"],
        [f"{label} | {text}" for text, label in ROWS],
        [f"10:00:00,{index} {text}" for index, text in enumerate(TEXTS)],
    ],
)
def test_plain_text_with_delimiters_is_not_detected_as_table(lines, tmp_path):
    assert read_texts(write_file(tmp_path, "lines.txt", "\n".join(lines))) == lines


@pytest.mark.parametrize("name", ["one.jsonl", "one.json"])
def test_single_record_with_nested_records_is_one_row(name, tmp_path):
    record = {"text": "the soup", "replies": [{"text": "a"}, {"text": "b"}]}
    assert read_texts(write_file(tmp_path, name, json.dumps(record))) == ["the soup"]


def test_two_column_model_accepts_plain_text_and_rejects_missing_column(tmp_path):
    saved = SavedRules(["subject", "body"])
    assert read_texts(write_file(tmp_path, "lines.txt", "\n".join(TEXTS)), saved=saved) == TEXTS
    with pytest.raises(HybridtcError, match="no column 'body'"):
        read_texts(write_file(tmp_path, "subject-only.csv", format_delimited(ROWS, ("subject", "label"))), saved=saved)


def test_unique_key_per_record_uses_linear_memory(tmp_path):
    path = write_file(tmp_path, "a.jsonl", format_json_lines({"text": "a", f"key{index}": 1} for index in range(4000)))
    tracemalloc.start()
    assert len(read_texts(path)) == 4000
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 20e6


@pytest.mark.parametrize("accented_count", [3, 45])
def test_mixed_encodings_raise_and_encoding_option_overrides_detection(tmp_path, accented_count):
    rows = [(f"{text} für März", label) for text, label in ROWS[:accented_count]] + ROWS[accented_count:]
    path = write_file(tmp_path, "mixed.csv", format_delimited(rows).encode() + "Müll,food\n".encode("cp1252"))
    with pytest.raises(HybridtcError, match="--encoding"):
        read_rows(path)
    assert read_rows(write_file(tmp_path, "dos.csv", format_delimited(rows).encode("cp850")), encoding="cp850") == rows
    with pytest.raises(HybridtcError, match="not an encoding"):
        read_rows(path, encoding="klingon")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("nlu.yml", "nlu:\n- intent: greet\n", "YAML, such as Rasa"),
        ("vectors.bin", b"2 1\na \0\0\0\0", "word2vec"),
        ("deep.jsonl", '{"a": ' + "[" * 300_000 + "]" * 300_000 + "}\n", "nested too deeply"),
        ("deep.json", "[" * 300_000 + "]" * 300_000, "nested too deeply"),
        ("reordered.csv", format_delimited(ROWS) + format_delimited([], ("label", "text")), "header in another order"),
        ("wide.jsonl", json.dumps(dict.fromkeys(map(str, range(25_001)))), "25,000 columns"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 15 else "",
)
def test_unreadable_file_raises_descriptive_error(name, content, message, tmp_path):
    with pytest.raises(HybridtcError, match=message):
        read_rows(write_file(tmp_path, name, content))


def write_directory(directory, files):
    for name, rows in files.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        match path.suffix:
            case ".parquet":
                content = pd.DataFrame(rows, columns=["text", "label"]).to_parquet()
            case ".txt":
                content = format_unquoted(rows)
            case ".md":
                content = "# Data"
            case _:
                content = format_delimited(rows)
        write_file(directory, name, content)
    return directory


@pytest.mark.parametrize(
    "files",
    [
        {"train_2.csv": ROWS[:9], "train_10.csv": ROWS[9:], "test.csv": ROWS[:3]},
        {
            "README.md": [],
            "data/train-00000-of-00002-1f.parquet": ROWS[:9],
            "data/train-00001-of-00002-a2.parquet": ROWS[9:],
        },
        {"train/0000.parquet": ROWS[:9], "train/0001.parquet": ROWS[9:], "test/0000.parquet": ROWS[:3]},
        {"part-1.csv": ROWS[:9], "part-2.csv": ROWS[9:], "README.md": []},
        {"news.train.txt": ROWS, "news.val.txt": ROWS[:3], "class.txt": []},
        {"tickets.csv": ROWS, "LICENSE": []},
    ],
    ids=lambda files: next(iter(files)),
)
def test_directory_yields_all_shards_of_split(files, tmp_path):
    assert read_rows(write_directory(tmp_path, files)) == ROWS


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["train.csv", "train.parquet"], "not numbered shards"),
        (["train_v1.csv", "train_v2.csv"], "not numbered shards"),
        (["en/train.csv", "fr/train.csv"], "not numbered shards"),
        (["train-00000-of-00003.parquet", "train-00002-of-00003.parquet"], "2 of 3 shards"),
        (["test.csv"], "no 'train' split"),
    ],
)
def test_directory_with_invalid_shards_raises(names, message, tmp_path):
    with pytest.raises(HybridtcError, match=message):
        read_rows(write_directory(tmp_path, dict.fromkeys(names, ROWS)))


def test_withheld_labels_error_suggests_validation_split(tmp_path):
    features = datasets.Features(text=datasets.Value("string"), label=datasets.ClassLabel(names=["a", "b"]))
    datasets.Dataset.from_dict({"text": ["x"], "label": [-1]}, features).to_parquet(stream := io.BytesIO())
    with pytest.raises(HybridtcError, match="@validation"):
        read_rows(write_file(tmp_path, "test.parquet", stream.getvalue()))


def test_line_over_length_limit_raises_before_parsing(tmp_path, monkeypatch):
    for module in ("hybridtc.text.limits", "hybridtc.data.readers.delimited"):
        monkeypatch.setattr(f"{module}.MAX_TEXT_CHARACTERS", 1000)
    with pytest.raises(HybridtcError, match="the limit is 1,000"):
        read_rows(write_file(tmp_path, "long.csv", format_delimited([*ROWS, ("a " * 600, "food")])))
