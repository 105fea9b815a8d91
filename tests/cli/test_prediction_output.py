"""The streamed output of `hybridtc predict`, across blocks and at the edges of each format."""

import csv
import io
import json
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from hybridtc.data.writers import get_writer


def write_json_lines(rows):
    Path("rows.jsonl").write_text("".join(json.dumps({"text": "soup", **row}) + "\n" for row in rows))


def test_rows_keep_their_order_and_a_late_type_change_is_promoted(cli, saved_model, monkeypatch):
    monkeypatch.setattr("hybridtc.data.table.MAX_BLOCK_ROWS", 64)
    values = [None] * 200 + list(range(200)) + [0.5] * 200
    write_json_lines({"id": index, "value": value} for index, value in enumerate(values))
    cli("predict", saved_model, "rows.jsonl", "-o", "out.parquet", "--threads", "3")
    table = parquet.read_table("out.parquet").to_pydict()
    assert (table["id"], table["value"], set(table["label"])) == (list(range(600)), values, {"food"})
    assert {path.name for path in Path().iterdir()} == {"rows.jsonl", "out.parquet"}


def test_empty_parquet_file_keeps_its_column_types(cli, saved_model):
    parquet.write_table(pa.schema({"id": pa.int64(), "text": pa.string()}).empty_table(), "empty.parquet")
    cli("predict", saved_model, "empty.parquet", "-o", "out.parquet")
    assert parquet.read_schema("out.parquet").types == [pa.int64(), pa.string(), pa.string(), pa.float64(), pa.bool_()]


@pytest.mark.parametrize("values", [[{}], [1, "a"], [2**70]], ids=["empty object", "mixed types", "huge integer"])
def test_column_that_parquet_cannot_store_is_named(cli, saved_model, values):
    write_json_lines({"extra": value} for value in values)
    assert "'extra'" in cli("predict", saved_model, "rows.jsonl", "-o", "out.parquet", expected_exit_code=1).stderr


def test_date_outside_pythons_range_is_an_error_message(cli, saved_model):
    parquet.write_table(pa.table({"day": pa.array([3_000_000], pa.date32()), "text": ["soup"]}), "far.parquet")
    assert "date32" in cli("predict", saved_model, "far.parquet", "--keep-columns", expected_exit_code=1).stderr


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.text('a ,"\t\r\né') | st.none() | st.integers(0, 9) | st.booleans(), min_size=1, max_size=5))
def test_csv_output_equals_that_of_the_csv_module(tmp_path_factory, cells):
    path, expected = tmp_path_factory.getbasetemp() / "out.csv", io.StringIO(newline="")
    get_writer(path)(path, [{"a,b": cells, "c": cells}])
    csv.writer(expected).writerows([("a,b", "c"), *zip(cells, cells, strict=True)])
    assert path.read_bytes().decode("utf-8-sig") == expected.getvalue()
