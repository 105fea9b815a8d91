"""The operators by name. Saved plans depend on the names, and on the order of the parameters."""

from collections.abc import Callable

from hybridtc.inference.graph import Value

OPERATORS: dict[str, Callable[..., Value]] = {}


def register_operator[Operator: Callable[..., Value]](operator: Operator) -> Operator:
    OPERATORS[operator.__name__] = operator
    return operator
