"""Construction of a table from rows of cells, for delimited files and spreadsheets."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice

from hybridtc.data.column_detection import make_column_name, normalize_name
from hybridtc.data.readers.layout import Layout, Row, count_nonblank_cells, has_column_count
from hybridtc.data.table import Table, group_into_blocks, validate_column_count
from hybridtc.errors import HybridtcError, format_values


def build_table(
    name: str, layout: Layout, sample_rows: Sequence[Row], iter_rows: Callable[[], Iterable[tuple[int, Row]]]
) -> Table:
    """Build a table that skips blank rows and repeated headers.

    Args:
        name: The name of the table.
        layout: The layout that was detected in `sample_rows`.
        sample_rows: The first rows of the file, up to at least `layout.start_index`.
        iter_rows: Returns the line number and the cells of every row from `layout.start_index`.

    Raises:
        HybridtcError: If `layout.header` is None, or there are too many columns.
    """
    first_row = sample_rows[layout.start_index]
    if layout.header is None:
        raise HybridtcError(
            f"The first row of {name} ({format_values(first_row, 4)}) could be a header or data: "
            "pass --header or --no-header."
        )
    column_count = layout.column_count
    validate_column_count(name, column_count)
    header = first_row if layout.header else [""] * column_count
    columns = _make_column_names(header)
    header_names = list(map(normalize_name, header))
    # In a single-column table, a row that equals the header can be a text.
    header_cells = {str(cell).strip().lower() for cell in header} if layout.header and column_count > 1 else set()
    header_row_count = 1 + layout.subheader_count if layout.header else 0

    def iter_data_rows() -> Iterator[Row]:
        for line_number, row in islice(iter_rows(), header_row_count, None):
            # Most rows have the expected length and a non-blank first cell, and skip these slower checks.
            if len(row) != column_count or not row[0] or str(row[0]).isspace():
                is_empty_text = column_count == 1 and row == [""]
                if not count_nonblank_cells(row) and not is_empty_text:
                    continue
                if not has_column_count(row, column_count):
                    raise HybridtcError(
                        f"Line {line_number:,} of {name} has {len(row)} cells, expected {column_count}: "
                        "quote any text that contains the delimiter, and do not omit cells."
                    )
                row = row[:column_count]
            # Compare two cells with the header before normalizing the whole row.
            if str(row[-1])[:100].strip().lower() in header_cells and normalize_name(row[0]) in header_names:
                row_names = list(map(normalize_name, row))
                if row_names == header_names:
                    continue
                if sorted(row_names) == sorted(header_names):
                    raise HybridtcError(
                        f"Line {line_number:,} of {name} repeats the header in another order: "
                        "use one column order throughout the file."
                    )
            yield row

    notes = []
    title_count = sum(count_nonblank_cells(row) > 0 for row in sample_rows[: layout.start_index])
    if skipped_count := title_count + layout.subheader_count:
        notes.append(f"{skipped_count} title or subheader row(s) skipped")
    if not layout.header:
        notes.append("no header row")
    return Table(name, columns, lambda: group_into_blocks(columns, iter_data_rows()), header=layout.header, notes=notes)


def _make_column_names(header: Row) -> list[str]:
    names = []
    occurrences: Counter[str] = Counter()
    for index, cell in enumerate(header):
        text = str(cell).strip()
        occurrences[text] += 1
        names.append(make_column_name(text, index, occurrences[text]))
    return names
