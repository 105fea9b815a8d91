"""Detection of the first row of a table, and of whether that row is a header.

Each of the first rows is scored with the log-odds that it is a header instead of data. A cell raises the score if it
is a known column name, or if its `CellKind` is unusual for its column.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from hybridtc.data.column_detection import LABEL_NAMES, TEXT_NAMES, normalize_name
from hybridtc.data.column_profile import CellKind, ColumnProfile, normalize_cell
from hybridtc.data.read_options import ReadOptions

Row = Sequence[Any]

SAMPLE_ROW_COUNT = 400
_MAX_TITLE_ROWS = 40
_MAX_PROFILED_COLUMNS = 100
_HEADER_KIND_PROBABILITIES = {
    CellKind.NAME: 0.85,
    CellKind.CODE: 0.08,
    CellKind.PROSE: 0.05,
    CellKind.NUMBER: 0.02,
    CellKind.CATEGORY: 0.002,
}

# All scores are log-odds.
_EXPECTED_NAME_SCORE = 9.0  # for "text", "label", and the names in the read options
_CONVENTIONAL_NAME_SCORE = 4.4  # for the other `TEXT_NAMES` and `LABEL_NAMES`
_MAX_CELL_KIND_SCORE = 4.0
_MAX_TEXT_CELL_KIND_SCORE = 1.0  # any text column can contain a short text, which alone must not imply a header
_MAX_ROW_KIND_SCORE = 6.0
_SUBHEADER_THRESHOLD = _MAX_CELL_KIND_SCORE + _MAX_TEXT_CELL_KIND_SCORE
_DECISION_THRESHOLD = 1.5


class Layout(NamedTuple):
    """The position and shape of a table within a sequence of rows.

    Attributes:
        start_index: The index of the header or, if there is none, of the first data row.
        header: Whether there is a header, or None if that is ambiguous.
        subheader_count: The number of non-data rows directly below the header, such as a survey's questions.
        column_count: The number of columns.
        known_name_count: The number of header cells that are expected or conventional column names.
        uniformity: The fraction of non-blank rows from `start_index` that have `column_count` cells.
        profiles: The profiles of up to `_MAX_PROFILED_COLUMNS` columns.
    """

    start_index: int
    header: bool | None
    subheader_count: int
    column_count: int
    known_name_count: int
    uniformity: float
    profiles: list[ColumnProfile]

    @property
    def sort_key(self) -> tuple[bool, int, bool, float]:
        """A key that is highest for the most likely of several parses of one file."""
        is_grid = self.column_count > 1 and self.uniformity >= 0.5
        return is_grid and bool(self.header), self.known_name_count, is_grid, self.uniformity


def count_nonblank_cells(row: Row) -> int:
    return sum(cell != "" and not (isinstance(cell, str) and cell.isspace()) for cell in row)


def has_column_count(row: Row, column_count: int) -> bool:
    """Return whether `row` has `column_count` cells, ignoring extra blank cells at its end."""
    return len(row) >= column_count and not count_nonblank_cells(row[column_count:])


def detect_layout(rows: Sequence[Row], options: ReadOptions) -> Layout | None:
    """Detect the layout of a table from its first `rows`. Return None if they are all blank."""
    nonblank_rows = {index: row for index, row in enumerate(rows) if count_nonblank_cells(row)}
    if not nonblank_rows:
        return None
    modal_length = _compute_mode(map(len, nonblank_rows.values()))
    min_nonblank_count = min(2, _compute_mode(map(count_nonblank_cells, nonblank_rows.values())))
    profiles = _profile_columns(rows, modal_length)
    name_scores = dict.fromkeys((*TEXT_NAMES, *LABEL_NAMES), _CONVENTIONAL_NAME_SCORE)
    name_scores |= dict.fromkeys(map(normalize_name, ("text", "label", *options.column_names)), _EXPECTED_NAME_SCORE)

    row_scores = {}
    header_scores = {}  # `row_scores`, with a penalty for each preceding row that resembles data
    penalty = 0.0
    for index in list(nonblank_rows)[:_MAX_TITLE_ROWS]:
        row = nonblank_rows[index]
        matches_profiles = count_nonblank_cells(row) >= min_nonblank_count and len(row) <= modal_length
        row_scores[index] = _score_row(row, profiles if matches_profiles else [], name_scores)
        header_scores[index] = row_scores[index] + penalty
        penalty += min(row_scores[index], 0)

    header = options.header
    subheader_count = 0
    max_score = max(header_scores.values())
    if header is not False and max_score >= _DECISION_THRESHOLD:
        header = True
        # A title can resemble a header too, so take the last row whose score is close to the maximum.
        min_score = max(max_score - 1, _DECISION_THRESHOLD)
        start_index = max(index for index, score in header_scores.items() if score >= min_score)
        while row_scores.get(start_index + subheader_count + 1, 0) > _SUBHEADER_THRESHOLD:
            subheader_count += 1
    else:
        full_length_indices = [index for index, row in nonblank_rows.items() if len(row) >= modal_length]
        start_index = next(
            (index for index in full_length_indices if count_nonblank_cells(rows[index]) >= min_nonblank_count),
            full_length_indices[0],
        )
        if header is None:
            header = False if header_scores.get(start_index, 0) <= -_DECISION_THRESHOLD else options.saved.header
        # Spreadsheets pad a title with blank cells, so it differs from an unlabelled row only by a blank row below it.
        while header is False and start_index - 1 in full_length_indices:
            start_index -= 1

    column_count = len(rows[start_index]) if header else modal_length
    known_name_count = sum(normalize_name(cell) in name_scores for cell in rows[start_index]) if header else 0
    table_rows = [row for index, row in nonblank_rows.items() if index >= start_index]
    uniformity = sum(has_column_count(row, column_count) for row in table_rows) / len(table_rows)
    return Layout(start_index, header, subheader_count, column_count, known_name_count, uniformity, profiles)


def _compute_mode(values: Iterable[int]) -> int:
    return Counter(values).most_common(1)[0][0]


def _profile_columns(rows: Sequence[Row], column_count: int) -> list[ColumnProfile]:
    """Profile the columns of the distinct `rows`, so that a repeated header is not counted as a category."""
    profiled_count = min(column_count, _MAX_PROFILED_COLUMNS)
    distinct_rows = {
        tuple(map(normalize_cell, row[:profiled_count])) for row in rows if has_column_count(row, column_count)
    }
    return [ColumnProfile(row[index] for row in distinct_rows) for index in range(profiled_count)]


def _is_range_header(row: Row) -> bool:
    """Return whether `row` is 0, 1, 2, ..., the header that pandas writes for unnamed columns."""
    values = [str(cell) for cell in row if cell != ""]
    return len(values) > 1 and values == list(map(str, range(count_nonblank_cells(row))))


def _score_row(row: Row, profiles: Sequence[ColumnProfile], name_scores: dict[str, float]) -> float:
    """Return the log-odds that `row` is a header. Cells without a profile are scored by name only."""
    if _is_range_header(row):
        return _EXPECTED_NAME_SCORE
    name_score = kind_score = 0.0
    for index, value in enumerate(map(normalize_cell, row)):
        kind = profiles[index].get_kind(value) if value and index < len(profiles) else None
        if kind is not CellKind.CATEGORY and normalize_name(value) in name_scores:
            name_score += name_scores[normalize_name(value)]
        elif kind is not None:
            profile = profiles[index]
            log_odds = math.log(_HEADER_KIND_PROBABILITIES[kind] / profile.estimate_probability(kind))
            kind_score += min(log_odds, _MAX_TEXT_CELL_KIND_SCORE if profile.is_text else _MAX_CELL_KIND_SCORE)
    return name_score + max(-_MAX_ROW_KIND_SCORE, min(kind_score, _MAX_ROW_KIND_SCORE))
