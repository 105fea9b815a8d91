"""Reader for CSV and TSV files, with delimiter detection."""

import csv
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import IO

from hybridtc.data.column_profile import ColumnProfile
from hybridtc.data.read_options import ReadOptions
from hybridtc.data.readers.layout import SAMPLE_ROW_COUNT, Layout, Row, detect_layout
from hybridtc.data.readers.tabular import build_table
from hybridtc.data.readers.text_files import TextOpener
from hybridtc.data.table import Table
from hybridtc.errors import HybridtcError
from hybridtc.text.limits import MAX_TEXT_CHARACTERS, validate_text_lengths

_DELIMITERS = "\t;,|"  # in order of precedence
_MAX_SAMPLE_CHARACTERS = 2_000_000
_MAX_SAMPLE_LINES = 10 * SAMPLE_ROW_COUNT
_MIN_TABLE_UNIFORMITY = 0.9
_MAX_QUOTED_TSV_ROWS = 8  # a quoted TSV cell with more row-shaped lines than this was opened by a stray quote


def read_delimited(name: str, open_text: TextOpener, options: ReadOptions, may_be_plain_text: bool) -> Table | None:
    """Read a delimited file. If `may_be_plain_text`, return None for a file that appears to have one text per line."""
    csv.field_size_limit(2**31 - 1)
    with open_text() as stream:
        lines = [line[:_MAX_SAMPLE_CHARACTERS] for line in stream.readlines(_MAX_SAMPLE_CHARACTERS)[:_MAX_SAMPLE_LINES]]
    samples = {
        delimiter: list(islice(csv.reader(lines, delimiter=delimiter), SAMPLE_ROW_COUNT)) for delimiter in _DELIMITERS
    }
    layouts = {delimiter: layout for delimiter, rows in samples.items() if (layout := detect_layout(rows, options))}
    if not layouts:
        if may_be_plain_text:
            return None
        raise HybridtcError(f"{name} is empty.")
    delimiter = max(layouts, key=lambda candidate: layouts[candidate].sort_key)
    layout, sample_rows = layouts[delimiter], samples[delimiter]
    first_row = sample_rows[layout.start_index]
    has_initial_spaces = len(first_row) > 1 and all(cell.startswith(" ") for cell in first_row[1:])  # as in `a, "b"`
    if may_be_plain_text and not _is_table(layout, first_row, delimiter, has_initial_spaces, options):
        return None

    title_reader = csv.reader(lines, delimiter=delimiter)
    _skip_items(title_reader, layout.start_index)
    parser = _RowParser(name, delimiter, has_initial_spaces, layout)

    def iter_rows() -> Iterator[tuple[int, Row]]:
        with open_text() as stream:
            yield from parser.parse_rows(stream, skipped_line_count=title_reader.line_num)

    return build_table(name, layout, sample_rows, iter_rows)


def _is_table(layout: Layout, first_row: Row, delimiter: str, has_initial_spaces: bool, options: ReadOptions) -> bool:
    """Return whether a file without a CSV or TSV suffix is a table, as opposed to one text per line."""
    if options.header or layout.known_name_count > 1:
        return True
    if layout.column_count == 1:
        starts_with_header = bool(layout.header) and layout.start_index == 0
        return starts_with_header and first_row[0].strip() in ("text", *options.column_names)
    if layout.uniformity < _MIN_TABLE_UNIFORMITY:
        return False
    if options.text_columns:
        return True

    # Every line of prose can contain a comma, usually followed by a space, so uniform rows are not sufficient.
    has_structured_column = any(map(_is_structured_column, layout.profiles))
    if has_initial_spaces:
        return has_structured_column and (options.needs_labels or delimiter == "\t")
    if options.needs_labels or layout.known_name_count:
        return True
    return has_structured_column and (options.saved.header is False or delimiter == "\t")


def _is_structured_column(profile: ColumnProfile) -> bool:
    """Return whether a column consists mostly of numbers, codes or categories."""
    return profile.cell_count > 2 and any(map(profile.is_structured_value, profile.value_counts))


def _skip_items(iterator: Iterable[object], count: int) -> None:
    deque(islice(iterator, count), maxlen=0)


@dataclass
class _RowParser:
    """An RFC 4180 parser that treats a stray quote as a literal character.

    Many programs write cells without quoting them. A text that starts with a quote then opens a quoted cell
    that is malformed, or that extends to the next quote and includes the rows in between.
    """

    name: str
    delimiter: str
    has_initial_spaces: bool
    layout: Layout

    def parse_rows(self, stream: IO[str], skipped_line_count: int) -> Iterator[tuple[int, Row]]:
        """Yield the 1-based line number and the cells of each row after the first `skipped_line_count` lines."""
        _skip_items(stream, skipped_line_count)
        line_number = skipped_line_count + 1
        row_lines: list[str] = []  # the lines that `csv` has consumed for the current row
        pending_lines: deque[str] = deque()  # lines to parse again after a stray quote

        def iter_lines() -> Iterator[str]:
            while line := (pending_lines.popleft() if pending_lines else stream.readline()):
                if len(line) > MAX_TEXT_CHARACTERS:  # fail before `csv` allocates several bytes per character
                    validate_text_lengths([line])
                row_lines.append(line)
                yield line

        while True:
            reader = csv.reader(
                iter_lines(), delimiter=self.delimiter, skipinitialspace=self.has_initial_spaces, strict=True
            )
            try:
                for row in reader:
                    if len(row_lines) > 1 and self._are_separate_rows(row_lines):
                        break
                    yield line_number, row
                    line_number += len(row_lines)
                    row_lines.clear()
                else:
                    return
            except csv.Error as error:
                is_stray_quote = self.delimiter == "\t" or len(row_lines) == 1 or self._are_separate_rows(row_lines)
                if not is_stray_quote or len(self._split_line(row_lines[0])) != self.layout.column_count:
                    raise HybridtcError(
                        f"Line {line_number:,} of {self.name} is not valid CSV ({error}): "
                        'close every quote, and escape a quote inside a cell as "".'
                    ) from error
            # The first line has a stray quote: split it without quoting, and restart the reader at the next line.
            yield line_number, self._split_line(row_lines[0])
            line_number += 1
            pending_lines.extendleft(reversed(row_lines[1:]))
            row_lines.clear()

    def _split_line(self, line: str) -> list[str]:
        return line.rstrip("\r\n").split(self.delimiter)

    def _are_separate_rows(self, lines: Sequence[str]) -> bool:
        """Return whether most of `lines` have the table's column count and contain a label, a number or a code."""
        rows = [row for row in map(self._split_line, lines) if len(row) == self.layout.column_count]
        if self.layout.column_count <= 1 or 2 * len(rows) <= len(lines):
            return False
        if self.delimiter == "\t" and len(rows) > _MAX_QUOTED_TSV_ROWS:
            return True
        # In a file that is sorted by label, a label can recur in `lines` but be absent from the profiled sample.
        cell_counts = Counter(
            (index, cell) for row in rows for index, cell in enumerate(row) if any(map(str.isalnum, cell))
        )

        def has_structured_cell(row: Row) -> bool:
            return any(
                profile.is_structured_value(cell) or (cell_counts[index, cell] > 2 and not profile.is_text)
                for index, (profile, cell) in enumerate(zip(self.layout.profiles, row, strict=False))
            )

        return 2 * sum(map(has_structured_cell, rows)) > len(lines)
