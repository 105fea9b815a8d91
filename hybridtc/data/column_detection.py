"""Detection of a table's text and label columns, from the read options, the column names or the contents."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from hybridtc.data.cell_parsing import parse_boolean
from hybridtc.data.column_profile import ColumnProfile
from hybridtc.data.read_options import ReadOptions
from hybridtc.data.table import Table
from hybridtc.errors import HybridtcError, format_values
from hybridtc.utils.console import logger

# The first name in each tuple takes precedence over the others.
TEXT_NAMES = ("text", "sentence", "content", "review", "body", "message", "document", "comment", "comment_text",
              "tweet", "question", "query", "utterance", "description", "title", "subject", "headline")  # fmt: skip
LABEL_NAMES = ("label", "labels", "class", "category", "target", "intent", "sentiment", "topic", "tag", "tags")
# Used only if none of `LABEL_NAMES` matches. The first three come from spaCy, Prodigy and Label Studio.
_FALLBACK_LABEL_NAMES = ("cats", "accept", "annotations", "categories", "classes", "topics", "type")
_REGRESSION_LABEL_NAMES = ("score", "label", "labels", "target", "rating", "stars", "value", "y")

_ID_COLUMN = re.compile(r"(unnamed.*|index|idx|id|.*_id|row|no\.?|#|__index_level_\d+__)")
_OUTPUT_COLUMNS = (  # that `audit`, `suggest` and `evaluate` add to a file
    ("row", "suggested_label", "error_score", "likely_error", "conflicting_row"),
    ("row", "suggested_label", "margin"),
    ("row", "prediction", "baseline_prediction", "change"),
)
_POSITIONAL_COLUMN = re.compile(r"column \d+")
_OCCURRENCE_SUFFIX = re.compile(r" \(\d+\)$")
_MAX_LISTED_COLUMNS = 40


def normalize_name(name: Any) -> str:
    """Casefold a column name, strip its byte-order mark, and join its words with underscores."""
    return "_".join(str(name).removeprefix("\ufeff").casefold().split())


def make_column_name(header_cell: str, index: int, occurrence: int = 1) -> str:
    """Return a unique column name: "column 3" for a blank header cell, "tag (2)" for the second "tag"."""
    if not header_cell:
        return f"column {index + 1}"
    return header_cell if occurrence == 1 else f"{header_cell} ({occurrence})"


def detect_text_columns(table: Table, options: ReadOptions) -> list[str]:
    """Return the text columns: `options.text_columns`, else the model's, else those inferred from `table`.

    Raises:
        HybridtcError: If a requested column is missing, or the inference is ambiguous.
    """
    if options.text_columns:
        return _resolve_columns(table, options.text_columns, "--text-column")
    saved_names = options.saved.text_columns
    if _has_saved_columns(table, saved_names, expect_text=True):
        return _resolve_columns(table, saved_names, "--text-column")
    if len(table.columns) == 1:
        return table.columns
    columns = _match_conventional_names(table.columns, TEXT_NAMES)
    if not columns:
        label_columns = [*options.label_columns, *_match_conventional_names(table.columns, LABEL_NAMES)]
        profiles = _profile_candidate_columns(table, label_columns)
        categorical_columns = _find_categorical_columns(profiles) if len(profiles) > 1 else []
        columns = [name for name, profile in profiles.items() if profile.is_text]
        columns = [name for name in columns if name not in categorical_columns] or columns
        if columns and table.header is False:  # such as the title and body columns of AG News
            return columns
    if len(columns) != 1:
        raise _make_ambiguity_error(table, "text", "--text-column")
    return columns


def detect_label_columns(table: Table, text_columns: Sequence[str], options: ReadOptions) -> list[str]:
    """Return the label columns: `options.label_columns`, else the model's, else those inferred from `table`.

    Multiple columns either contain one label each, or are one 0/1 column per label. If `options.needs_labels` is
    False, columns are not inferred from their contents, and the result may be empty.

    Raises:
        HybridtcError: If a requested column is missing or is in `text_columns`, or the inference is ambiguous.
    """
    if options.label_columns:
        columns = _resolve_columns(table, options.label_columns, "--label-column")
        columns = _add_repeated_columns(table.columns, columns)
        if overlap := set(columns) & set(text_columns):
            raise HybridtcError(
                f"Column {format_values(overlap)} cannot be both text and label: "
                "change --text-column or --label-column."
            )
        return columns
    saved_names = options.saved.label_columns
    candidates = [name for name in table.columns if name not in text_columns]
    if _has_saved_columns(table, saved_names, expect_text=False) and all(
        _match_name(candidates, name) for name in saved_names
    ):
        return _resolve_columns(table, saved_names, "--label-column")
    if {"data", "annotations"} <= set(candidates):  # Label Studio's `data` may contain outdated labels
        return ["annotations"]
    if options.regression:
        return _detect_numeric_column(table, text_columns, options.needs_labels)
    columns = _match_conventional_names(candidates, LABEL_NAMES)
    columns = columns or _match_conventional_names(candidates, _FALLBACK_LABEL_NAMES)
    if not columns and not options.needs_labels:
        return []
    columns = columns or list(table.class_names)
    if not columns:
        profiles = _profile_candidate_columns(table, text_columns)
        if len(profiles) > 1 and all(map(_is_boolean_column, profiles.values())):
            return list(profiles)
        columns = list(profiles) if len(profiles) == 1 else _find_categorical_columns(profiles)
    if len(columns) != 1:
        raise _make_ambiguity_error(table, "label", "--label-column")
    if numbered_columns := _find_numbered_columns(table, columns[0]):
        raise HybridtcError(
            f"Columns {format_values([*columns, *numbered_columns])} of {table.name} all contain labels: "
            "pass --label-column once for each column to read."
        )
    return columns


def _detect_numeric_column(table: Table, text_columns: Sequence[str], needs_labels: bool) -> list[str]:
    """Return the one column of numbers that has a conventional name or, failing that, the only such column."""
    profiles = _profile_candidate_columns(table, text_columns)
    if table.header and len(profiles) > 1:
        profiles.pop(make_column_name("", 0), None)  # pandas writes its index there
    numeric_columns = [name for name, profile in profiles.items() if profile.is_numeric]
    columns = [name for name in numeric_columns if normalize_name(name) in _REGRESSION_LABEL_NAMES]
    if needs_labels:
        columns = columns or numeric_columns or list(profiles)
    if len(columns) > 1 or (needs_labels and not columns):
        raise _make_ambiguity_error(table, "label", "--label-column")
    return columns


def find_columns(table: Table, names: Sequence[str]) -> list[str]:
    """Return the columns of `table` that `names` match, or an empty list if one has no match."""
    matches = [_match_name(table.columns, name) for name in names]
    return [match[0] for match in matches] if all(matches) else []


def find_output_columns(columns: Sequence[str]) -> set[str]:
    """Return the `columns` that one of our commands added. A name alone, such as "margin", may be the user's."""
    groups = ({prefix + name for name in names} for prefix in ("", "predicted_") for names in _OUTPUT_COLUMNS)
    return {name for group in groups if len(group.difference(columns)) <= 1 for name in group if name in columns}


def is_positional_name(name: str) -> bool:
    """Return whether `name` is one that a file without a header gets."""
    return bool(_POSITIONAL_COLUMN.fullmatch(name))


def log_detected_columns(table: Table, text_columns: Sequence[str], label_notes: Iterable[str] = ()) -> None:
    """Log the selected columns and the inferred read settings in one line."""
    notes = [f"text from {format_values(text_columns)}", *label_notes, *table.notes]
    logger.info("%s: %s.", table.name, ", ".join(notes))


def _add_repeated_columns(columns: Sequence[str], selected: list[str]) -> list[str]:
    """Return `selected`, followed by the `columns` with the same header cell, such as "tag (2)" for "tag"."""
    repeated = [name for name in columns if name not in selected and _OCCURRENCE_SUFFIX.sub("", name) in selected]
    return selected + repeated


def _match_name(columns: Sequence[str], name: str) -> list[str]:
    """Return the exact match for `name`, or else the matches after normalization, with their repeated columns."""
    if name in columns:
        matches = [name]
    else:
        matches = [column for column in columns if normalize_name(column) == normalize_name(name)]
    return _add_repeated_columns(columns, matches)


def _match_conventional_names(columns: Sequence[str], names: Sequence[str]) -> list[str]:
    """Return the matches for `names[0]`, or else the matches for all `names`."""
    return _match_name(columns, names[0]) or [column for name in names for column in _match_name(columns, name)]


def _resolve_columns(table: Table, names: Iterable[str], flag: str) -> list[str]:
    """Resolve names and 1-based column numbers to columns. `flag` is the option to suggest in an error."""
    columns: list[str] = []
    existing_columns = set(table.columns)
    for name in names:
        matches = [name] if name in existing_columns else _match_name(table.columns, name)
        if not matches and name.isdecimal() and 1 <= int(name) <= len(table.columns):
            matches = [table.columns[int(name) - 1]]
        if len(matches) != 1:
            raise HybridtcError(
                f"{table.name} has {'more than one' if matches else 'no'} column {name!r}",
                "add or rename it",
                _format_column_choices(table, flag),
            )
        columns += matches
    return list(dict.fromkeys(columns))


def _has_saved_columns(table: Table, saved_names: Sequence[str], expect_text: bool) -> bool:
    """Return whether `table` has any of the model's columns.

    A positional name such as "column 2" matches any headerless table, so those columns are checked by content.
    """
    if not saved_names or not all(map(_POSITIONAL_COLUMN.fullmatch, saved_names)):
        return any(_match_name(table.columns, name) for name in saved_names)
    profiles = _profile_candidate_columns(table, [])
    if not profiles.keys() >= set(saved_names):
        return False
    text_columns = {name for name, profile in profiles.items() if profile.is_text}
    return not expect_text or not text_columns or not text_columns.isdisjoint(saved_names)


def _profile_candidate_columns(table: Table, excluded_names: Sequence[str]) -> dict[str, ColumnProfile]:
    """Profile every column except `excluded_names`, id columns, our own output and blank columns."""
    excluded = {*_resolve_columns(table, excluded_names, "--label-column"), *find_output_columns(table.columns)}
    profiles = {
        name: ColumnProfile(table.get_sample(name))
        for name in table.columns
        if name not in excluded and not _ID_COLUMN.fullmatch(normalize_name(name))
    }
    return {name: profile for name, profile in profiles.items() if profile.cell_count}


def _is_boolean_column(profile: ColumnProfile) -> bool:
    return all(parse_boolean(value) is not None for value in profile.value_counts)


def _find_numbered_columns(table: Table, column: str) -> list[str]:
    """Return the non-blank columns named `column` plus a number, such as "label2" for "label"."""
    names = (name for name in table.columns if name != column and name.rstrip("0123456789 _.") == column)
    return [name for name in names if ColumnProfile(table.get_sample(name)).cell_count]


def _find_categorical_columns(profiles: dict[str, ColumnProfile]) -> list[str]:
    """Return the categorical non-text columns, or else the categorical column with the lowest cardinality.

    Duplicate texts can make a text column categorical, so such a column is only a fallback.
    """
    columns = [name for name, profile in profiles.items() if profile.is_categorical]
    by_cardinality = sorted(columns, key=lambda name: len(profiles[name].value_counts))
    return [name for name in columns if not profiles[name].is_text] or by_cardinality[:1]


def _format_column_choices(table: Table, flag: str) -> str:
    return f"choose from {format_values(table.columns, _MAX_LISTED_COLUMNS)} with {flag}, by name or by number"


def _make_ambiguity_error(table: Table, role: str, flag: str) -> HybridtcError:
    if not table.get_sample(table.columns[0]):
        return HybridtcError(f"{table.name} has no rows.")
    if len(table.columns) == 1:
        return HybridtcError(
            f"{table.name} has one column, {table.columns[0]!r:.60}: expected a text column and a label column, "
            "delimited by a comma, a tab, a semicolon or a pipe."
        )
    message = f"Cannot infer the {role} column of {table.name}"
    if table.header is False:
        first_row = (table.get_sample(name)[0] for name in table.columns)
        message += f" (first row: {format_values(first_row, 8)})"
    return HybridtcError(
        message,
        f"pass only one of {format_values(table.columns, _MAX_LISTED_COLUMNS)}",
        _format_column_choices(table, flag),
    )
