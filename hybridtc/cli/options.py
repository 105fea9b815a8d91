"""Arguments and options that several commands share, with their parsers and validators."""

import filecmp
import itertools
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, BadParameter, Option

from hybridtc.errors import HybridtcError
from hybridtc.utils import settings
from hybridtc.utils.atomic_write import write_file_atomically
from hybridtc.utils.console import logger

TABLE_BYTES = 24 << 20  # keeps a command's peak memory under 400 MB

Model = Annotated[str, Argument(metavar="MODEL", help="A model directory or a Hub model id.")]
Data = Annotated[str, Argument(metavar="DATA", help="A file, a directory, a Hub dataset id, or - for standard input.")]
TextColumns = Annotated[
    list[str] | None,
    Option("--text-column", metavar="C", help="The text column, by name or 1-based index. Repeat to join several."),
]
LabelColumns = Annotated[
    list[str] | None,
    Option("--label-column", metavar="C", help="The label column. Repeat for several, or for 0/1 indicator columns."),
]
Header = Annotated[
    bool | None, Option("--header/--no-header", help="Whether the file has a header row.  [default: inferred]")
]
Encoding = Annotated[
    str | None, Option("--encoding", metavar="E", help="The file's encoding, such as cp1252.  [default: detected]")
]
LabelSeparator = Annotated[
    str | None,
    Option("--label-separator", metavar="S", help="The separator in multi-label cells, or none.  [default: inferred]"),
]
ExactLabels = Annotated[bool, Option("--exact-labels", help="Do not merge labels that differ only in spelling.")]
Vectors = Annotated[
    list[str] | None,
    Option(
        metavar="V",
        help="A GloVe name, a vector file, a static embedding, an encoder, or none. Repeat to join several.  "
        "[default: by the texts' language]",
    ),
]
Preset = Annotated[str, Option(metavar="P", help="default, or paper for the published hyperparameters.")]
Settings = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="KEY=VALUE",
        help="Override a setting of the recipe or the architecture; `hybridtc models A` lists them. May be repeated.",
    ),
]
Epochs = Annotated[int | None, Option(metavar="N", help="The number of epochs.  [default: derived from the data size]")]
Threads = Annotated[
    int | None,
    Option(
        "--threads", metavar="N", min=1, max=1024, help="The number of CPU threads.  [default: OMP_NUM_THREADS, or all]"
    ),
]
Device = Annotated[
    Literal["cpu", "cuda"], Option(help="Where to run the model. cuda imports torch, which takes seconds.")
]
Json = Annotated[bool, Option("--json", help="Print the metrics as JSON.")]
OutputDirectory = Annotated[Path, Option("--output", "-o", metavar="DIR", help="The directory to save the model in.")]
OutputFile = Annotated[
    Path, Option("--output", "-o", metavar="FILE", help="The .csv, .tsv, .xlsx, .jsonl or .parquet file to write.")
]
Seed = Annotated[int, Option(metavar="N", help="The random seed. The same seed gives the same result.")]
Resume = Annotated[bool, Option("--resume", help="Resume an interrupted run from its checkpoint.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an existing model in the output directory.")]


def parse_settings(pairs: list[str] | None, epochs: int | None = None) -> dict[str, Any]:
    """Return the settings from the `KEY=VALUE` pairs of `--set`, which take precedence over `--epochs`.

    Raises:
        BadParameter: If a pair is malformed.
    """
    try:
        parsed_settings = settings.parse_settings(pairs or [])
    except HybridtcError as error:
        raise BadParameter(str(error), param_hint="--set") from error
    return parsed_settings if epochs is None else {"epochs": epochs} | parsed_settings


def validate_html_suffix(path: Path | None, option_name: str) -> None:
    """Require an HTML extension, so that a mistyped command cannot overwrite a data file."""
    if path is not None and path.suffix.lower() not in (".html", ".htm"):
        raise HybridtcError(f"{option_name} must be a path that ends in .html or .htm, got {path}.")


def validate_output_is_not_input(output_path: Path | None, data: str) -> None:
    """Raise if writing `output_path` would overwrite an input file.

    `data` may be a file, a directory with or without `@SPLIT`, or `-` with standard input redirected from a file.
    """
    from hybridtc.data.readers.dispatch import split_source

    if output_path is None or not output_path.exists():
        return
    input_path = Path(split_source(data)[0]).expanduser()
    input_stats = [path.stat() for path in (input_path, *input_path.rglob("*")) if path.is_file()]
    if data == "-":
        with suppress(OSError, ValueError):
            input_stats = [os.fstat(sys.stdin.fileno())]
    output_stat = output_path.stat()
    if any(os.path.samestat(input_stat, output_stat) for input_stat in input_stats):
        raise HybridtcError(f"The output path {output_path} is the input, or one of its files: choose another path.")


@contextmanager
def open_output(output_path: Path, data: str, keep_backup: bool = False) -> Iterator[Callable[[Any], None]]:
    """Yield a function that writes one block. An unusable `output_path` fails here, before any slow work.

    `keep_backup` is for a file that users edit: an existing one with other content is copied to `NAME.~N~` first.
    """
    from hybridtc.data.writers import get_writer

    validate_output_is_not_input(output_path, data)
    write_blocks = get_writer(output_path)
    with write_file_atomically(output_path) as temporary_path:
        yield lambda block: write_blocks(temporary_path, [block])
        if keep_backup and output_path.is_file() and not filecmp.cmp(output_path, temporary_path, shallow=False):
            paths = (output_path.with_name(f"{output_path.name}.~{number}~") for number in itertools.count(1))
            backup_path = shutil.copy2(output_path, next(path for path in paths if not path.exists()))
            logger.warning("The previous %s is kept as %s.", output_path, backup_path)
