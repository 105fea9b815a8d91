"""Type and range constraints on the settings of a model config or a training recipe.

A setting is a field of a `strict` dataclass, which validates its annotated type. `bounded` declares its range.
"""

import copy
import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from huggingface_hub.errors import StrictDataclassError

from hybridtc.errors import HybridtcError, summarize_error

SIZE_BOUNDS = (1, 8192)  # for a dimension, or a number of filters or layers
FRACTION_BOUNDS = (0, 0.99)


def bounded(default: Any, bounds: tuple[float, float] = SIZE_BOUNDS) -> Any:
    """Declare a setting's default value and its valid range.

    Args:
        default: A number, None, or a list of numbers. A list must not be empty, and the range applies to each item.
        bounds: The minimum and the maximum, inclusive. The default, 1 to 8192, suits a dimension or a layer count.

    Returns:
        A dataclass field.

    Raises:
        HybridtcError: If `default` is outside `bounds`.
    """
    for item in default if isinstance(default, list) else [default]:
        validate_range("Without other `bounds`, a `bounded` default", item, *bounds)
    if isinstance(default, list):
        return dataclasses.field(default_factory=lambda: copy.copy(default), metadata={"bounds": bounds})
    return dataclasses.field(default=default, metadata={"bounds": bounds})


def validate_bounds(config: Any) -> None:
    """Raise `HybridtcError` if a `bounded` field of the dataclass instance `config` is out of range."""
    for name, bounds in collect_bounds(type(config)).items():
        value = getattr(config, name)
        if value == []:
            raise HybridtcError(f"{name} must contain at least one value, got [].")
        for item in value if isinstance(value, list) else [value]:
            validate_range(name, item, *bounds)


def collect_bounds(config_class: type) -> dict[str, tuple[float, float]]:
    """Return the bounds by field name. A subclass that only overrides a default inherits its base class's bounds."""
    return {
        field.name: field.metadata["bounds"]
        for base in reversed(config_class.__mro__)
        if dataclasses.is_dataclass(base)
        for field in dataclasses.fields(base)
        if "bounds" in field.metadata
    }


def validate_range(name: str, value: Any, minimum: float, maximum: float) -> None:
    """Raise `HybridtcError` if `value` is a number outside the inclusive range."""
    if isinstance(value, int | float) and not minimum <= value <= maximum:
        raise HybridtcError(f"{name} must be from {minimum:,} to {maximum:,}, got {value:,}.")


@contextmanager
def translate_type_errors() -> Iterator[None]:
    """Convert the validation error of a `strict` dataclass to `HybridtcError`."""
    try:
        yield
    except StrictDataclassError as error:
        cause = summarize_error(error.__cause__ or error).partition(". Errors:")[0]
        raise HybridtcError(f"A setting has the wrong type: {cause.removeprefix('Field ')}.") from error
