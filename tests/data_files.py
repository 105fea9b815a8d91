"""Helpers that write data files and read them as corpora."""

import csv
import io
import json
import zipfile

import xlsxwriter

from hybridtc.data.corpus import Corpus
from hybridtc.data.read_options import ReadOptions


def read_rows(source, **options):
    """Read `source` as (text, label) pairs. `options` are fields of `ReadOptions`."""
    corpus = Corpus.read(str(source), ReadOptions(**options))
    return list(zip(corpus, corpus.labels, strict=True))


def format_delimited(rows, header=("text", "label"), **dialect):
    stream = io.StringIO()
    csv.writer(stream, **{"lineterminator": "\n"} | dialect).writerows([header, *rows])
    return stream.getvalue()


def build_zip(name, content):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(name, content)
    return stream.getvalue()


def build_workbook(*rows):
    """Return an .xlsx file with `rows` starting in column B, so that readers must drop an empty column."""
    stream = io.BytesIO()
    with xlsxwriter.Workbook(stream) as workbook:
        sheet = workbook.add_worksheet()
        for row_index, row in enumerate(rows):
            sheet.write_row(row_index, 1, row)
    return stream.getvalue()


def write_file(directory, name, content):
    path = directory / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def format_json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)
