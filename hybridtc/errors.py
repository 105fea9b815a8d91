"""The exception for invalid input, and helpers that format its messages."""

from collections.abc import Iterable
from itertools import islice

_MAX_VALUE_LENGTH = 60  # characters
_MAX_SUMMARY_LENGTH = 200


class HybridtcError(ValueError):
    """Raised for invalid input. The message states the cause, the invalid value and the fix.

    Args:
        message: The complete message, or only the cause if `fix` is given.
        fix: The fix in terms of Python parameters.
        cli_fix: The fix in terms of command-line flags, if it differs from `fix`.
    """

    def __init__(self, message: str, fix: str | None = None, cli_fix: str | None = None) -> None:
        super().__init__(f"{message}: {fix}." if fix else message)
        self.cli_message = f"{message}: {cli_fix}." if cli_fix else str(self)


class ForeignModelError(HybridtcError):
    """Raised for a directory or repository that is not a complete hybridtc model, but may be another library's."""


def format_values(values: Iterable[object], max_count: int = 12) -> str:
    """Format up to `max_count` values for a message, with `repr`, which escapes control characters."""
    items = [repr(value)[:_MAX_VALUE_LENGTH] for value in islice(values, max_count + 1)]
    if len(items) > max_count:
        items[-1] = "..."
    return ", ".join(items)


def summarize_error(error: BaseException) -> str:
    """Return the truncated first line of an exception's message, or its class name if the message is empty."""
    lines = str(error).strip().splitlines()
    summary = lines[0] if lines else type(error).__name__
    if len(summary) > _MAX_SUMMARY_LENGTH:
        return summary[:_MAX_SUMMARY_LENGTH] + "…"
    return summary.rstrip(".")
