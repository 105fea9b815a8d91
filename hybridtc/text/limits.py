"""The maximum length of a text."""

from collections.abc import Sequence

from hybridtc.errors import HybridtcError

MAX_TEXT_CHARACTERS = 50_000_000  # about `MAX_TOKENS` tokens of English


def validate_text_lengths(texts: Sequence[str]) -> None:
    """Raise `HybridtcError` if a text is longer than `MAX_TEXT_CHARACTERS`."""
    # `sum` is faster than `max`, and the total is nearly always under the limit.
    if sum(map(len, texts)) > MAX_TEXT_CHARACTERS and (max_length := max(map(len, texts))) > MAX_TEXT_CHARACTERS:
        raise HybridtcError(
            f"A text has {max_length:,} characters, and the limit is {MAX_TEXT_CHARACTERS:,}: "
            "split it into shorter texts."
        )
