"""Parsing of regression labels, and detection of such labels in data for classification."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any

from hybridtc.data.labels import PLACEHOLDER_LABELS, is_missing
from hybridtc.errors import HybridtcError, format_values

_SPREADSHEET_ERRORS = ("#div/0!", "#value!", "#ref!", "#num!", "#name?")
_MAX_MAGNITUDE = 1e15  # its square must fit in float32
_MAX_NON_INTEGER_CLASSES = 12  # enough for ratings in half points
_MIN_NUMERIC_FRACTION = 0.9  # of the rows
_MIN_TOTAL_TERMS = 10

_GROUPED_DIGITS = r"[1-9]\d{{0,2}}(?:[{}'\u2019 \xa0\u202f]\d{{3}})+"
_NUMBER_PATTERNS = {
    mark: re.compile(
        rf"[+-]?(?:(?:\d+|{_GROUPED_DIGITS.format(group_mark)})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?\s?%?"
    )
    for mark, group_mark in (".,", ",.")
}


def _parse_number(cell: str, decimal_mark: str) -> float | None:
    """Return the value of `cell`, which may have thousands separators, a currency or a percent sign, or None."""
    cell = cell.strip(" \t\n\xa0$€£¥").replace("\N{MINUS SIGN}", "-")
    if not _NUMBER_PATTERNS[decimal_mark].fullmatch(cell):
        return None
    digits = re.sub(rf"[^\deE+\-{decimal_mark}]", "", cell).replace(",", ".")
    return float(digits) / (100 if cell.endswith("%") else 1)


class NumberParser:
    """Parses the blocks of one column, whose decimal mark is a point or a comma throughout."""

    def __init__(self, description: str = "y") -> None:
        self._description = description  # of the column, for errors
        self._examples: dict[bool, str] = {}  # a nonzero cell with a percent sign, and one without
        self._decimal_marks = [".", ","]  # those that every cell so far agrees with

    def parse_cells(self, cells: Sequence[Any]) -> list[float | None]:
        """Return the value of each cell. A blank cell, or a placeholder such as "N/A", is None.

        Raises:
            HybridtcError: If a cell is not a finite number, or if the column's format is ambiguous.
        """
        values: dict[str, dict[str, float | None]] = {mark: {} for mark in self._decimal_marks}
        for cell in dict.fromkeys(cell for cell in cells if isinstance(cell, str) and not _is_placeholder(cell)):
            for mark in self._decimal_marks:
                values[mark][cell] = _parse_number(cell, mark)
            if not (marks := [mark for mark in self._decimal_marks if values[mark][cell] is not None]):
                raise self._make_error(cell)
            self._decimal_marks = marks
            if values[marks[0]][cell]:
                self._examples.setdefault("%" in cell, cell)
        string_values = values[self._decimal_marks[0]]
        self._validate_format(string_values)
        return [self._convert_to_float(string_values.get(cell) if isinstance(cell, str) else cell) for cell in cells]

    def _validate_format(self, values: dict[str, Any]) -> None:
        if len(self._examples) > 1:
            raise HybridtcError(
                f"Only some labels in {self._description} are percentages, as in "
                f"{format_values(self._examples.values())}: write all of them in one way."
            )
        # "3.125" among similar cells is a decimal fraction, but "1.960" next to "520" may well be thousands.
        has_large_integer = any(abs(value) >= 10 for cell, value in values.items() if "." not in cell)
        ambiguous_cells = [cell for cell in values if "," in cell or ("." in cell and has_large_integer)]
        if len(self._decimal_marks) > 1 and ambiguous_cells:
            raise HybridtcError(
                f"In the labels {format_values(ambiguous_cells, 3)} of {self._description}, the separator could mark "
                "decimals or thousands: save the numbers without thousands separators, or with a fourth decimal."
            )

    def _convert_to_float(self, value: Any) -> float | None:
        if is_missing(value):
            return None
        try:
            number = float(value)  # also takes a Parquet file's `Decimal`
        except TypeError, OverflowError:
            raise self._make_error(value) from None
        if not abs(number) <= _MAX_MAGNITUDE:
            raise HybridtcError(f"A regression label must be at most {_MAX_MAGNITUDE:g} in magnitude, got {number:g}.")
        return number

    def _make_error(self, cell: Any) -> HybridtcError:
        is_number = any(_parse_number(str(cell), mark) is not None for mark in _NUMBER_PATTERNS)
        expected = "must be numbers with one decimal mark" if is_number else "must be numbers"
        cause = f"Regression labels {expected}, but {self._description} has {cell!r:.60}"
        return HybridtcError(cause, "correct it", "correct it, or select another --label-column")


class TotalFilter:
    """Removes the totals row of a spreadsheet from the blocks of one column."""

    def __init__(self) -> None:
        self._sum, self._max_term, self._term_count = 0.0, 0.0, 0

    def remove_total(self, numbers: list[float | None]) -> list[float | None]:
        """Return `numbers` with None for the last, if it is the sum of many earlier ones and far above each."""
        *terms, last = numbers or [None]
        self._sum += math.fsum(filter(None, terms))
        self._term_count += sum(map(bool, terms))
        self._max_term = max([self._max_term, *map(abs, filter(None, terms))])
        is_sum = last and self._term_count >= _MIN_TOTAL_TERMS and math.isclose(last, self._sum, rel_tol=1e-3)
        if is_sum and abs(self._sum) > 2 * self._max_term:
            return [*terms, None]
        self._sum += last or 0
        return numbers


def _is_placeholder(cell: str) -> bool:
    return cell.strip().casefold() in ("", "-", *PLACEHOLDER_LABELS, *_SPREADSHEET_ERRORS)


def validate_discrete_labels(cells: Iterable[Any]) -> None:
    """Raise `HybridtcError` if nearly all of `cells` are numbers, of which many distinct ones are not integers."""
    counts = Counter(cell for cell in cells if isinstance(cell, str | Real) and not is_missing(cell))
    for mark in _NUMBER_PATTERNS:
        numbers = {cell: number for cell in counts if (number := _parse_number(str(cell), mark)) is not None}
        fractional_cells = [cell for cell, number in numbers.items() if math.isfinite(number) and number % 1]
        if (
            len(fractional_cells) > _MAX_NON_INTEGER_CLASSES
            and sum(counts[cell] for cell in numbers) >= _MIN_NUMERIC_FRACTION * counts.total()
            # Multi-label data has pairs of ids, such as "3,17", but only in a minority of its rows.
            and (mark == "." or 2 * sum(counts[cell] for cell in fractional_cells) > counts.total())
        ):
            raise HybridtcError(
                f"The labels are continuous values, with {len(fractional_cells):,} distinct non-integers such as "
                f"{format_values(fractional_cells, 3)}",
                "use TextRegressor or, if they are classes, pass them as strings",
                "train with --task regression or, if they are classes, with --task classification",
            )
