"""The operators of a plan.

An operator takes the `Graph`, values, weights and plain options. It validates them, since kernels check nothing, packs
the weights, and returns the `Value` that will hold its result.
"""

from hybridtc.inference.operators import convolution, early_exit, elementwise, pooling, rowwise, sequence, tokens  # noqa: F401
from hybridtc.inference.operators.registry import OPERATORS

__all__ = ["OPERATORS"]
