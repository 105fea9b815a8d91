"""Readers for in-memory texts and labels: lists, arrays, and pandas and `datasets` objects."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.exceptions import DataConversionWarning

from hybridtc.data.cell_parsing import convert_to_texts, decode_indicators, extract_texts
from hybridtc.data.column_detection import detect_text_columns
from hybridtc.data.numeric_labels import NumberParser, validate_discrete_labels
from hybridtc.data.read_options import ReadOptions, SavedRules
from hybridtc.data.table import Table, to_list
from hybridtc.errors import HybridtcError, summarize_error


def _convert_array_like(column: Any, description: str) -> list[Any]:
    """Convert `column` to a list. `description` names its items in the error message."""
    if type(column) is list:
        return column
    if hasattr(column, "__array__") and not hasattr(column, "__iter__"):
        column = np.asarray(column)
    if isinstance(column, str | bytes | set) or not hasattr(column, "__iter__"):
        raise HybridtcError(
            f"Pass a list of {description}, not a {type(column).__name__}: wrap a single value as [value]."
        )
    if hasattr(column, "isna"):  # replace pandas' NA and NaT with None
        return np.where(np.asarray(column.isna()), None, np.asarray(column, object)).tolist()  # type: ignore[call-overload]
    if hasattr(column, "column_name"):  # slicing a `datasets` column is much faster than iterating over it
        return list(column[:])
    return column.tolist() if hasattr(column, "tolist") else list(to_list(column))


def read_texts(data: Any, saved_columns: Sequence[str] | None) -> tuple[list[str], list[str] | None]:
    """Convert an estimator's `X` to strings.

    Args:
        data: An array-like of texts, or a table: a data frame, a dataset, a mapping of columns or a list of records.
        saved_columns: The text columns of a fitted model, to select from a table. None joins all columns.

    Returns:
        The texts, and the names of their source columns, or None if `data` is not a table.
    """
    if type(data) is list and set(map(type, data)) <= {str}:  # first, as the other tests slow a call for one text
        return data, None
    if sparse.issparse(data):
        raise HybridtcError("Pass a list of texts, not a sparse matrix: no vectorizer is needed.")
    if isinstance(data, Mapping) or hasattr(data, "columns") or hasattr(data, "column_names"):
        names = list(getattr(data, "column_names", None) or getattr(data, "columns", data))
        block = {str(name): _convert_array_like(data[name], "texts") for name in names}
    else:
        rows = _convert_array_like(data, "texts")
        if not rows or not isinstance(rows[0], Mapping):
            is_column_vector = rows and isinstance(rows[0], list) and all(len(row) == 1 for row in rows)
            return convert_to_texts([row[0] for row in rows] if is_column_vector else rows), None
        keys = dict.fromkeys(key for row in rows for key in row)
        block = {key: [row.get(key) for row in rows] for key in keys}
    columns = list(block)
    if saved_columns is not None and (len(columns) > 1 or len(saved_columns) > 1):
        table = Table("the input", columns, lambda: iter([block]))
        columns = detect_text_columns(table, ReadOptions(saved=SavedRules(text_columns=saved_columns)))
    return extract_texts(block, columns), columns


def read_labels(data: Any, known_labels: list[Any] | None = None) -> tuple[list[Any], list[Any] | None]:
    """Convert an estimator's `y` to one label, or one list of labels, per row.

    Args:
        data: An array-like of labels or of label lists, or a 0/1 matrix of shape [rows, num_labels].
        known_labels: The labels of a matrix's columns, if they are unnamed. The default is the column indices.

    Returns:
        The labels, and the label of each matrix column, or None if `data` is not a 0/1 matrix.
    """
    # scikit-learn's estimator checks match the wording of this error and of the warning below.
    if data is None:
        raise HybridtcError("This estimator requires y to be passed, but the target y is None.")
    if sparse.issparse(data):
        matrix = sparse.csr_array(data != 0)
        column_labels = known_labels or list(range(data.shape[1]))
        row_indices = np.split(matrix.indices, matrix.indptr[1:-1])
        return [[column_labels[index] for index in indices] for indices in row_indices], column_labels
    rows = _convert_array_like(data, "labels")
    is_matrix = getattr(data, "ndim", 1) == 2
    if is_matrix and data.shape[1] == 1:
        warnings.warn("A column-vector y was passed when a 1d array was expected.", DataConversionWarning, stacklevel=2)
        return [row[0] for row in rows], None
    lengths = {len(row) if isinstance(row, list | tuple | np.ndarray) else 0 for row in rows}
    if is_matrix or (len(lengths) == 1 and min(lengths) > 1 and all(set(row) <= {0, 1} for row in rows)):
        column_labels = list(getattr(data, "columns", known_labels or range(max(lengths, default=0))))
        return decode_indicators(column_labels, rows), column_labels
    return rows, None


def read_training_labels(data: Any, regression: bool) -> tuple[list[Any], list[Any] | None]:
    """Like `read_labels`, but parse numbers for `regression`, and otherwise reject continuous values."""
    labels, matrix_labels = read_labels(data)
    if regression:
        return NumberParser().parse_cells(labels), None
    validate_discrete_labels(label for label in labels if not isinstance(label, str))
    return labels, matrix_labels


def read_sample_weights(data: Any, row_count: int) -> np.ndarray:
    try:
        weights = np.array(data, np.float64)
    except (TypeError, ValueError) as error:
        raise HybridtcError(f"sample_weight must be a column of numbers ({summarize_error(error)}).") from error
    if weights.shape != (row_count,):
        raise HybridtcError(f"sample_weight must have shape ({row_count},), one for each text, got {weights.shape}.")
    if len(invalid_weights := weights[~(np.isfinite(weights) & (weights >= 0))]):
        raise HybridtcError(f"sample_weight must be finite and non-negative, got {invalid_weights[0]}.")
    return weights
