"""Reader for Excel and OpenDocument spreadsheets."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from python_calamine import CalamineWorkbook

from hybridtc.data.column_detection import normalize_name
from hybridtc.data.read_options import ReadOptions
from hybridtc.data.readers.layout import SAMPLE_ROW_COUNT, Layout, Row, count_nonblank_cells, detect_layout
from hybridtc.data.readers.tabular import build_table
from hybridtc.data.table import Table
from hybridtc.errors import HybridtcError, format_values

_LEGEND_ROW_RATIO = 10  # a sheet is treated as a legend if a sheet of texts has this many times more rows


def read_spreadsheet(name: str, path: Path, options: ReadOptions) -> Table:
    """Read the sheet that most likely contains the data, without its empty columns."""
    with path.open("rb") as stream, CalamineWorkbook.from_filelike(stream) as workbook:
        grids = {
            sheet: workbook.get_sheet_by_name(sheet, load_merged_cells=False).to_python(skip_empty_area=False)
            for sheet in workbook.sheet_names
        }
    layouts = {
        sheet: layout
        for sheet, grid in grids.items()
        if (layout := detect_layout(list(map(_restore_integers, grid[:SAMPLE_ROW_COUNT])), options))
    }
    if not layouts:
        raise HybridtcError(f"{name} is empty.")
    sheet = _select_sheet(name, grids, layouts, options)
    grid, layout = grids[sheet], layouts[sheet]
    start_index = layout.start_index
    column_indices = [
        index for index in range(len(grid[0])) if any(row[index] != "" for row in islice(grid, start_index, None))
    ]
    rows = grid[start_index:]
    for row in rows:  # in place, since the sheet is the largest object of a command
        row[:] = _restore_integers(row[index] for index in column_indices)

    def iter_rows() -> Iterator[tuple[int, Row]]:
        return ((row_number, row) for row_number, row in enumerate(rows, start_index + 1) if count_nonblank_cells(row))

    sample_rows = [*grid[:start_index], rows[0]]
    table = build_table(name, layout._replace(column_count=len(column_indices)), sample_rows, iter_rows)
    if len(layouts) > 1:
        table.notes.append(f"sheet {sheet!r}")
    return table


def _select_sheet(name: str, grids: dict[str, list[Any]], layouts: dict[str, Layout], options: ReadOptions) -> str:
    """Rank the sheets by requested column names, not being a legend, known column names, and having a text column."""
    requested_names = set(map(normalize_name, options.column_names))
    text_sheets = [sheet for sheet, layout in layouts.items() if any(profile.is_text for profile in layout.profiles)]
    max_row_count = max((len(grids[sheet]) for sheet in text_sheets), default=0)
    sort_keys = {
        sheet: (
            len(requested_names.intersection(map(normalize_name, grids[sheet][layout.start_index]))),
            _LEGEND_ROW_RATIO * len(grids[sheet]) > max_row_count,
            layout.known_name_count,
            sheet in text_sheets,
        )
        for sheet, layout in layouts.items()
    }
    max_key = max(sort_keys.values())
    best_sheets = [sheet for sheet, key in sort_keys.items() if key == max_key]
    if len(best_sheets) > 1:
        raise HybridtcError(
            f"Cannot infer which of the sheets {format_values(best_sheets)} of {name} contains the data: "
            "save that sheet as a separate file."
        )
    return best_sheets[0]


def _restore_integers(cells: Iterable[object]) -> Row:
    """Convert integral floats to integers, because spreadsheets store 7 as 7.0."""
    return [int(cell) if isinstance(cell, float) and cell.is_integer() else cell for cell in cells]
