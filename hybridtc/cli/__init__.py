"""The command-line interface.

Each command imports its heavy dependencies when it runs, so that help and usage errors do not import torch.
"""

import atexit
import gc
import io
import os
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from hybridtc import __version__
from hybridtc.cli import (
    audit,
    calibrate,
    compare,
    distill,
    evaluate,
    explain,
    export,
    models,
    predict,
    serve,
    suggest,
    train,
)
from hybridtc.errors import HybridtcError
from hybridtc.utils.console import (
    configure_logging,
    escape_control_characters,
    interrupt_on_termination,
    stderr_console,
)

app = typer.Typer(
    help="Small, fast text classifiers that are ordinary Hugging Face models.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_EXAMPLE_ARGUMENTS: dict[Callable[..., None], str] = {
    train.train: "tickets.csv -o out/tickets",
    predict.predict: "out/tickets new.txt -o labelled.csv",
    evaluate.evaluate: "out/tickets test.csv --report report.html",
    audit.audit: "tickets.csv -o audit.csv",
    suggest.suggest: "out/tickets pool.csv --count 200 -o to-label.csv",
    calibrate.calibrate: "out/tickets recent.csv -o out/strict --precision 0.95",
    compare.compare: "tickets.csv --model scnn --model sa-sgru",
    explain.explain: 'out/tickets "I was charged twice"',
    distill.distill: "out/tickets texts.txt -o out/student --model scnn",
    serve.serve: "out/tickets --port 8000",
    export.export: "out/tickets -o out/onnx",
    models.models: "sa-sgru",
}
for command, arguments in _EXAMPLE_ARGUMENTS.items():
    # Without `short_help`, the list of commands truncates each summary.
    app.command(short_help=command.__doc__, epilog=f"Example: hybridtc {command.__name__} {arguments}")(command)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"hybridtc {__version__}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def _skip_shutdown_gc() -> None:
    """Skip the garbage collection at interpreter shutdown.

    Standard error is redirected to the null device because Triton, which PyTorch's CUDA build loads, would report
    the uncollected objects as leaks.
    """
    sys.stderr.flush()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    gc.freeze()


def main() -> None:
    # The imports allocate about a million objects, which the garbage collector would scan repeatedly and at exit.
    gc.set_threshold(100_000)
    atexit.register(_skip_shutdown_gc)
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # its default pool keeps about 60 MB more
    configure_logging()
    interrupt_on_termination()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for labels that the locale's encoding cannot represent
    try:
        app()
    except (HybridtcError, OSError) as error:  # OSError: for example, standard output is on a full disk
        message = error.cli_message if isinstance(error, HybridtcError) else str(error)
        stderr_console.print(f"Error: {escape_control_characters(message)}", style="red")
        sys.exit(1)
