"""Parsing of `KEY=VALUE` settings."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from hybridtc.errors import HybridtcError

_KEYWORD_VALUES = {"true": True, "false": False, "none": None, "null": None}


def parse_settings(pairs: Iterable[str]) -> dict[str, Any]:
    """Parse each value as a number, a boolean, None, a comma-separated list or, otherwise, a string."""
    settings = {}
    for pair in pairs:
        name, separator, value = pair.partition("=")
        if not separator:
            raise HybridtcError(f"The setting {pair!r} has no value: write it as KEY=VALUE.")
        settings[name.strip().replace("-", "_")] = _parse_value(value.strip())
    return settings


def _parse_value(text: str) -> Any:
    if "," in text or text.startswith("["):
        return [_parse_value(item.strip()) for item in text.strip("[]()").split(",") if item.strip()]
    for number_type in (int, float):
        with suppress(ValueError):
            return number_type(text)
    return _KEYWORD_VALUES.get(text.lower(), text)


def parse_model_specification(specification: str) -> tuple[str, dict[str, Any]]:
    """Return the architecture's name and the settings in a `specification` such as `"text-rnn cell=gru"`."""
    name, *pairs = specification.split() or [specification]
    return name, parse_settings(pairs)
