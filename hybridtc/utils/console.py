"""Logging and progress bars, which write to standard error.

`configure_logging` and `interrupt_on_termination` change process-wide state, so only an entry point may call them.
"""

import logging
import re
import signal

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

logger = logging.getLogger("hybridtc")
stderr_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)

# C0 and C1 controls, bidi controls and surrogates.
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_control_characters(text: str) -> str:
    """Replace control characters with backslash escapes, so that input data cannot inject terminal sequences."""
    return _CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], text)


class _ConsoleHandler(logging.Handler):
    """A handler that prints through Rich, so that messages appear above an active progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        style = "yellow" if record.levelno >= logging.WARNING else None
        stderr_console.print(escape_control_characters(record.getMessage()), style=style)


def configure_logging(level: int = logging.INFO) -> None:
    """Send the `hybridtc` logger's records of `level` and above to standard error, and to no other handler."""
    logger.handlers = [_ConsoleHandler()]
    logger.propagate = False
    logger.setLevel(level)


def interrupt_on_termination() -> None:
    """Make SIGTERM and SIGHUP raise `KeyboardInterrupt`, so that temporary files are deleted as on Ctrl-C."""
    for signal_number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        if signal.getsignal(signal_number) is signal.SIG_DFL:  # `nohup` ignores SIGHUP
            signal.signal(signal_number, signal.default_int_handler)


def create_progress_bar(ignore_log_level: bool = False) -> Progress:
    """Create a transient progress bar, which is displayed in a terminal or notebook if the logger enables INFO.

    Args:
        ignore_log_level: Whether to display it at any log level, as for a long download.
    """
    is_interactive = stderr_console.is_terminal or stderr_console.is_jupyter
    is_enabled = ignore_log_level or logger.isEnabledFor(logging.INFO)
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        console=stderr_console,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=2,
        disable=not (is_interactive and is_enabled),
    )
