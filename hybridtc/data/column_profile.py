"""Statistics of a sample of a column's cells, used for header detection and column detection."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from enum import Enum, auto
from typing import Any

from hybridtc.data.labels import is_missing

_LETTER = re.compile(r"[^\W\d_]")
_DIGIT = re.compile(r"\d")
# Scripts without spaces between words: 16 consecutive Thai or Lao characters, or 7 kana or Han characters.
_UNSPACED_PROSE = re.compile(r"[\u0e00-\u0eff]{16}|(?:[\u3040-\u9fff][^\u3040-\u9fff]*+){7}")
_MAX_COMPARED_CHARACTERS = 200
_MAX_NAME_CHARACTERS = 40
_MAX_NAME_WORDS = 3


class CellKind(Enum):
    NUMBER = auto()  # digits and punctuation, which includes dates
    CATEGORY = auto()  # a non-numeric value that occurs more than once in its column
    CODE = auto()  # a short string with a digit
    NAME = auto()  # a short string without a digit
    PROSE = auto()


def normalize_cell(cell: Any) -> str:
    """Return `cell` as a truncated, stripped and casefolded string, which is empty for a missing value."""
    return "" if is_missing(cell) else str(cell)[:_MAX_COMPARED_CHARACTERS].strip().casefold()


def _classify_value(value: str) -> CellKind:
    has_digit = _DIGIT.search(value)
    if has_digit and not _LETTER.search(value):
        return CellKind.NUMBER
    if len(value) > _MAX_NAME_CHARACTERS or len(value.split()) > _MAX_NAME_WORDS or _UNSPACED_PROSE.search(value):
        return CellKind.PROSE
    return CellKind.CODE if has_digit else CellKind.NAME


def _is_natural_language(value: str) -> bool:
    may_have_multiple_words = " " in value or not value.isascii() or len(value) > _MAX_NAME_CHARACTERS
    return may_have_multiple_words and len(_DIGIT.findall(value)) < len(value) / 3


class ColumnProfile:
    """Counts of a column's non-blank cells: in total, by normalized value and by kind."""

    def __init__(self, cells: Iterable[Any]) -> None:
        self.value_counts = Counter(filter(None, map(normalize_cell, cells)))
        self.cell_count = self.value_counts.total()
        self.kind_counts: Counter[CellKind] = Counter()
        for value, count in self.value_counts.items():
            self.kind_counts[self.get_kind(value)] += count

    def get_kind(self, value: str) -> CellKind:
        """Return the kind that `value`, a result of `normalize_cell`, has in this column."""
        kind = _classify_value(value)
        return CellKind.CATEGORY if kind is not CellKind.NUMBER and self.value_counts[value] > 1 else kind

    def estimate_probability(self, kind: CellKind) -> float:
        """Return the smoothed leave-one-out estimate of the probability that a cell has `kind`."""
        return (max(self.kind_counts[kind] - 1, 0) + 0.5) / max(self.cell_count, 1)

    @property
    def is_categorical(self) -> bool:
        """Whether most cells have a value that occurs more than once."""
        return 2 * sum(count for count in self.value_counts.values() if count > 1) > self.cell_count

    @property
    def is_numeric(self) -> bool:
        return 2 * self.kind_counts[CellKind.NUMBER] > self.cell_count

    @property
    def is_text(self) -> bool:
        """Whether most values are natural language, and the cardinality is higher than is usual for labels."""
        cardinality = len(self.value_counts)
        language_count = sum(map(_is_natural_language, self.value_counts))
        return 2 * language_count > cardinality and cardinality >= math.sqrt(self.cell_count)

    def is_structured_value(self, cell: Any) -> bool:
        """Return whether `cell` is a number, a code or a category, and most of the column has the same kind."""
        value = normalize_cell(cell)
        kind = self.get_kind(value)
        if not value or kind in (CellKind.NAME, CellKind.PROSE):
            return False
        return 2 * self.kind_counts[kind] > self.cell_count
