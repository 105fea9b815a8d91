"""Detection of the separator in multi-label cells such as `billing, urgent`."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from hybridtc.errors import HybridtcError

_LIST_SEPARATORS = (",", ";#", ";", "|", "#", "\n", "\t", "\uff0c", "\uff1b", "\u3001")
_PHRASE_SEPARATORS = ("/", "+", "&", " ")  # common inside a single label, so their thresholds are higher
_DECIMAL_COMMA_RATING = re.compile(r"\d+,[05]")


def split_cell(cell: str, separators: Sequence[str]) -> list[str]:
    """Split `cell` at any of `separators`, and return the non-blank parts, stripped."""
    parts = re.split("|".join(map(re.escape, separators)), cell) if separators else [cell]
    return [stripped for part in parts if (stripped := part.strip())]


def detect_separators(cells: Collection[str], known_labels: Collection[str]) -> list[str]:
    """Return the separators that split `cells` into parts that recur in other combinations.

    Args:
        cells: The distinct cells of a label column.
        known_labels: The labels of a trained model. A substring of one of them is never a separator.

    Raises:
        HybridtcError: If no separator is detected, but one is ambiguous.
    """
    for candidates in (_LIST_SEPARATORS, _PHRASE_SEPARATORS):
        decisions = {
            candidate: _is_separator(candidate, [*cells, *known_labels])
            for candidate in candidates
            if not any(candidate in label for label in known_labels)
        }
        if separators := [candidate for candidate, decision in decisions.items() if decision]:
            return separators if candidates is _LIST_SEPARATORS else separators[:1]
        for candidate, decision in decisions.items():
            if decision is None:
                example = next(cell for cell in cells if len(split_cell(cell, [candidate])) > 1)
                raise HybridtcError(
                    f"The label cell {example!r:.80} could be one label or several: "
                    f"pass --label-separator {candidate!r} to split it, or --label-separator none to disable splitting."
                )
    return []


def _is_separator(candidate: str, cells: Collection[str]) -> bool | None:
    """Return whether `candidate` separates labels in `cells`, or None if that is ambiguous."""
    matching_cells = {cell for cell in cells if candidate in cell}
    if not matching_cells:
        return False
    combinations = {tuple(split_cell(cell.casefold(), [candidate])) for cell in cells} - {()}
    joined_parts = [part for parts in combinations if len(parts) > 1 for part in parts]
    if not joined_parts:
        return False
    combination_counts = Counter(part for parts in combinations for part in set(parts))
    recurring_parts = [part for part in joined_parts if combination_counts[part] > 1]
    # An independent label occurs alone, or first in one cell and later in another. A level of a hierarchy, or a
    # modifier such as "very", has a fixed position.
    standalone_parts = {parts[0] for parts in combinations if len(parts) == 1}
    leading_parts = {parts[0] for parts in combinations}
    trailing_parts = {part for parts in combinations for part in parts[1:]}
    independent_parts = standalone_parts | (leading_parts & trailing_parts)
    recurring_fraction = len(recurring_parts) / len(joined_parts)
    independent_fraction = sum(part in independent_parts for part in recurring_parts) / len(joined_parts)

    if candidate in _PHRASE_SEPARATORS:
        if len(matching_cells) == 1 or independent_fraction <= 0.7:
            return False
        return True if independent_fraction >= 0.9 else None
    is_decimal_comma = all(map(_DECIMAL_COMMA_RATING.fullmatch, matching_cells))
    if recurring_fraction >= 0.7 and independent_fraction > 0 and not is_decimal_comma:
        return True
    return None if recurring_fraction > 0.5 or independent_fraction >= 0.5 else False
