"""Tests of file formats, compression, saved datasets and Hub datasets."""

import bz2
import gzip
import io
import json
import lzma
import re
from compression import zstd

import datasets
import pandas as pd
import pytest
from data_files import build_workbook, build_zip, format_delimited, read_rows, write_file
from hypothesis import given, settings
from hypothesis import strategies as st
from mock_hub import Repository
from synthetic_data import write_csv

from hybridtc import HybridtcError
from hybridtc.data.corpus import Corpus

ROWS = [
    ("The café was good, très bon", "NA"),
    ('She said "no"; twice', "007"),
    ("null", "NA"),
    ("a line\nand another", "007"),
    ("nan", "plain"),
]
FRAME = pd.DataFrame(ROWS, columns=["text", "label"])

FILE_CONTENTS = {
    "standard.csv": format_delimited(ROWS),
    "semicolons.csv": format_delimited(ROWS, delimiter=";"),
    "tabs.tsv": format_delimited(ROWS, delimiter="\t"),
    "tabs.txt": format_delimited(ROWS, delimiter="\t"),
    "crlf.CSV": format_delimited(ROWS, lineterminator="\r\n"),
    "bom.csv": format_delimited(ROWS).encode("utf-8-sig"),
    "utf16.csv": format_delimited(ROWS, delimiter="\t").encode("utf-16"),
    "cp1252.csv": format_delimited(ROWS).encode("cp1252"),
    "title.csv": "Tickets, exported on Monday\n\n" + format_delimited(ROWS),
    "sep-directive.csv": "sep=;\n" + format_delimited(ROWS, delimiter=";"),
    "empty-rows.csv": format_delimited([(), ROWS[0], ("", ""), *ROWS[1:], ()]),
    "index.csv": FRAME.to_csv(),
    "headers.csv": format_delimited(ROWS, header=(" Text ", "LABEL")),
    "other-names.csv": format_delimited(ROWS, header=("Review", "Category")),
    "no-final-newline.csv": format_delimited(ROWS).rstrip(),
    "t[1].csv": format_delimited(ROWS),
    "data.csv.gz": gzip.compress(format_delimited(ROWS).encode()),
    "data.csv.bz2": bz2.compress(format_delimited(ROWS).encode()),
    "data.jsonl.xz": lzma.compress(FRAME.to_json(orient="records", lines=True).encode()),
    "data.tsv.zst": zstd.compress(format_delimited(ROWS, delimiter="\t").encode()),
    "data.zip": build_zip("inner.csv", format_delimited(ROWS)),
    "lines.jsonl": FRAME.to_json(orient="records", lines=True),
    "lines.json": FRAME.to_json(orient="records", lines=True),
    "records.json": FRAME.to_json(orient="records", indent=2),
    "columns.json": FRAME.to_json(),
    "wrapped.json": json.dumps({"version": 1, "data": FRAME.to_dict("records")}),
    "data.parquet": FRAME.to_parquet(),
    "data.xlsx": build_workbook(("text", "label"), *ROWS),
    "title.xlsx": build_workbook(("Tickets",), (), ("Text", "Label"), ROWS[0], (), *ROWS[1:]),
}


@pytest.mark.parametrize("name", FILE_CONTENTS)
def test_every_format_yields_identical_rows(name, tmp_path):
    assert read_rows(write_file(tmp_path, name, FILE_CONTENTS[name])) == ROWS


@pytest.mark.parametrize("name", ["semicolons.csv", "lines.jsonl", "data.parquet"])
def test_format_is_detected_on_standard_input(name, tmp_path, monkeypatch):
    content = write_file(tmp_path, name, FILE_CONTENTS[name]).read_bytes()
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content)))
    assert read_rows("-") == ROWS


TEXT_STRATEGY = st.text("aNA ,;\t|\"'\n\r=é中\u2028\\#", min_size=1).filter(str.strip)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(
    st.lists(st.tuples(TEXT_STRATEGY, st.sampled_from(["x", "007", "NA", "a b"])), min_size=1, max_size=6),
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_csv_writer_output_round_trips(tmp_path_factory, rows, delimiter, encoding):
    content = format_delimited(rows, delimiter=delimiter, lineterminator="\r\n").encode(encoding)
    assert read_rows(write_file(tmp_path_factory.getbasetemp(), "property.csv", content)) == rows


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("quotes.tsv", 'text\tlabel\n"Great" movie\tpos\n"Bad\tneg\n', [('"Great" movie', "pos"), ('"Bad', "neg")]),
        ("fasttext.txt", "__label__a one text\nmore __label__b\n", [("one text", "a"), ("more", "b")]),
        ("multi-label.train", "__label__a __label__b one\n__label__b two\n", [("one", ["a", "b"]), ("two", ["b"])]),
        ("indicators.csv", "id,text,red,big\n1,one,1,1\n2,two,0,0\n", [("one", ["red", "big"]), ("two", [])]),
        ("lists.csv", "text,labels\none,\"['a', 'b']\"\ntwo,[]\n", [("one", ["a", "b"]), ("two", [])]),
        ("numbers.xlsx", build_workbook(("text", "label"), (12, 7), ("b", 8)), [("12", 7), ("b", 8)]),
        ("nul.csv", "text,label\none\0,a\n", [("one\0", "a")]),
        ("missing.csv", "text,label\none,\ntwo,b\n,c\n", [("two", "b"), ("", "c")]),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_edge_case_file_yields_expected_rows(name, content, expected, tmp_path):
    assert read_rows(write_file(tmp_path, name, content)) == expected


def test_cp1252_is_detected_from_last_row_of_large_file(tmp_path):
    rows = [("The parcel has not arrived yet", "a")] * 40_000 + [("I ordered a café crème", "b")]
    assert read_rows(write_file(tmp_path, "late.csv", format_delimited(rows).encode("cp1252"))) == rows


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("ragged.csv", "text,label\na,x\nb, with a comma,y\n", "Line 3 .* 3 cells"),
        ("open-quote.csv", 'text,label\n"a,x\nb,y\n', "not valid CSV"),
        ("two-texts.csv", "title,body,label\na b,c d,x\n", "'title', 'body', 'label' with --text-column"),
        ("no-label.csv", "text,team,region\na,b,c\n", "--label-column"),
        ("no-header.csv", "a good film,pos\na bad film,neg\n", "pass --header or --no-header"),
        ("duplicate-column.csv", "text,text,label\na,b,c\n", r"'text', 'text \(2\)', 'label' with --text-column"),
        ("empty.csv", "", "is empty"),
        ("empty.jsonl", "\n", "is empty"),
        ("image.png", b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 9, "not text"),
        ("header-only.csv", "text,label\n", "no labelled rows"),
        ("truncated.jsonl", '{"text": "a", "label": "x"}\n{"text": "b', "Line 2"),
        ("truncated.tsv.zst", FILE_CONTENTS["data.tsv.zst"][:-20], "truncated or corrupt"),
        ("uncompressed.csv.zst", format_delimited(ROWS).encode(), "truncated or corrupt"),
        ("truncated.csv.gz", FILE_CONTENTS["data.csv.gz"][:-20], "truncated or corrupt"),
        ("truncated.parquet", FILE_CONTENTS["data.parquet"][:-20], "truncated or corrupt"),
        ("truncated.xlsx", FILE_CONTENTS["data.xlsx"][:-200], "truncated or corrupt"),
    ],
    ids=lambda value: value if isinstance(value, str) and "." in value[-8:] else "",
)
def test_invalid_or_ambiguous_file_raises_descriptive_error(name, content, message, tmp_path):
    with pytest.raises(HybridtcError) as exc_info:
        read_rows(write_file(tmp_path, name, content))
    assert re.search(message, exc_info.value.cli_message)


def test_text_columns_are_joined_with_newline(tmp_path):
    path = write_csv(tmp_path / "a.csv", [("Hi", "there", "x")], ("Subject", "Body", "Team"))
    assert read_rows(path, text_columns=["subject", "body"], label_columns=["team"]) == [("Hi\nthere", "x")]


def test_subdirectory_names_are_labels(tmp_path):
    for name, content in {"bus/1.txt": "très bien".encode(), "train/2.txt": "two".encode("utf-16")}.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_bytes(content)
    write_file(tmp_path, ".DS_Store", b"\0")
    assert read_rows(tmp_path) == [("très bien", "bus"), ("two", "train")]


def make_class_label_dataset(*texts):
    features = datasets.Features(text=datasets.Value("string"), label=datasets.ClassLabel(names=["zebra", "ant"]))
    return datasets.Dataset.from_dict({"text": texts, "label": [0, 1]}, features)


def test_saved_dataset_preserves_class_names(tmp_path):
    splits = datasets.DatasetDict(train=make_class_label_dataset("a", "b"), test=make_class_label_dataset("c", "d"))
    splits.save_to_disk(tmp_path)
    assert read_rows(tmp_path) == [("a", "zebra"), ("b", "ant")]
    assert read_rows(f"{tmp_path}@test") == [("c", "zebra"), ("d", "ant")]
    assert Corpus.read(str(tmp_path)).label_order == ["zebra", "ant"]


def test_hub_source_selects_configuration_and_split(hub):
    files = {}
    configurations = []
    for language in ("en", "fr"):
        paths = {split: f"{language}-{split}.parquet" for split in ("train", "test")}
        for split, path in paths.items():
            make_class_label_dataset(language, split).to_parquet(stream := io.BytesIO())
            files[path] = stream.getvalue()
        data_files = [{"split": split, "path": path} for split, path in paths.items()]
        configurations.append({"config_name": language, "data_files": data_files})
    card = f"---\nconfigs: {json.dumps(configurations)}\n---\n".encode()
    hub.repositories["org/animals"] = Repository({**files, "README.md": card})
    assert read_rows("org/animals:fr") == [("fr", "zebra"), ("train", "ant")]
    assert read_rows("org/animals:en@test") == [("en", "zebra"), ("test", "ant")]
    for source in ("org/animals", "org/animals:de"):
        with pytest.raises(HybridtcError, match="configurations 'en', 'fr'"):
            read_rows(source)
    with pytest.raises(HybridtcError, match="could not be loaded from the Hub"):
        read_rows("org/missing")
