"""A symbolic tensor, which records what is done to it as the operations of a plan.

A symbol has no data and no row count, so code that runs on one cannot branch on either, and its plan holds for every
input. Anything that the engine has no operator for raises an exception, and the model then runs through torch.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from hybridtc.inference.engine import PlanCompiler
from hybridtc.inference.graph import PlanError, require
from hybridtc.inference.operators.elementwise import ELEMENTWISE_FUNCTIONS
from hybridtc.inference.plan import encode_constant


class Tracer:
    """Collects operations, and compiles each at once to validate it and to learn the shape of its result."""

    def __init__(self, compiler: PlanCompiler, tensors: Mapping[str, Tensor]) -> None:
        self._compiler, self._weight_names = compiler, {id(tensor): name for name, tensor in tensors.items()}
        self.operations: list[list[Any]] = []

    def record(self, operator: str, *arguments: Any, is_squeezed: bool = False) -> Symbol:
        self.operations.append([operator, *map(self._encode, arguments)])
        value = self._compiler.add_operation(self.operations[-1])
        return Symbol(self, len(self.operations) - 1, value.dim, value.texts, is_squeezed)

    def _encode(self, argument: Any) -> Any:
        match argument:
            case Symbol():
                return {"value": argument.index}
            case Tensor() if id(argument) in self._weight_names:
                return {"weight": self._weight_names[id(argument)]}
            case Tensor():
                return encode_constant(argument.float().numpy(force=True))
            case nn.Module():
                return list(map(self._encode, argument.parameters()))
            case list() | tuple():
                return list(map(self._encode, argument))
            case None | bool() | int() | float():
                return argument
        raise PlanError(f"a plan cannot hold a {type(argument).__name__}")


class Symbol:
    """A float32 tensor `[texts, dim]`, or `[..., dim]` for the tokens `texts`. `is_squeezed` drops a `dim` of 1."""

    dtype, device, is_meta = torch.float32, torch.device("cpu"), False

    def __init__(self, tracer: Tracer, index: int, dim: int, texts: object, is_squeezed: bool) -> None:
        self.tracer, self.index, self.feature_dim, self.texts, self.is_squeezed = tracer, index, dim, texts, is_squeezed

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        return _get_handler(function.__name__)(*args, **kwargs or {})

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_") or name not in _HANDLERS:
            raise AttributeError(f"the engine has no operator for Tensor.{name}")
        return lambda *args, **kwargs: _HANDLERS[name](self, *args, **kwargs)

    def __bool__(self) -> bool:
        raise PlanError("control flow depends on a tensor's values")

    def __getitem__(self, index: Any) -> Symbol:
        rows, columns = index
        require(rows is ... or (rows == slice(None) and self.texts is None), "only columns can be indexed")
        require(not self.is_squeezed, "a squeezed tensor has no columns")
        if isinstance(columns, int):
            return self[..., columns : columns + 1 or None].squeeze(-1)
        require(columns.step is None, "a slice cannot have a step")
        return self.tracer.record("slice_columns", self, columns.start, columns.stop)

    def require_last_axis(self, axis: int) -> None:
        """Token values have one or two leading axes, by the batch's layout, so their last axis must be named -1."""
        require(not self.is_squeezed and (axis == -1 or (axis == 1 and self.texts is None)), f"unsupported axis {axis}")


_HANDLERS: dict[str, Callable[..., Any]] = {}


def _get_handler(name: str) -> Callable[..., Any]:
    name = {"truediv": "div", "mod": "remainder", "concat": "cat"}.get(name.strip("_"), name.strip("_"))
    require(name in _HANDLERS, f"the engine has no operator for {name}")
    return _HANDLERS[name]


def _handle(function: Callable[..., Any]) -> Callable[..., Any]:
    """Register `_name` for the torch function and the tensor method `name`, whose parameter names it must have."""
    _HANDLERS[function.__name__.removeprefix("_")] = function
    return function


def _record_elementwise(operator: str, *operands: Any) -> Symbol:
    symbols = [operand for operand in operands if isinstance(operand, Symbol)]
    is_squeezed = symbols[0].is_squeezed
    require(all(symbol.is_squeezed == is_squeezed for symbol in symbols), "the operands differ in rank")
    result = symbols[0].tracer.record(operator, *operands, is_squeezed=is_squeezed)
    require(result.feature_dim == 1 or not is_squeezed, "a vector is broadcast along the rows")
    return result


def _define_elementwise(name: str) -> None:
    _HANDLERS[name] = lambda *operands, inplace=False: _record_elementwise(name, *operands)


def _define_operator(name: str) -> None:
    setattr(Symbol, f"__{name}__", lambda self, *others: _get_handler(name)(self, *others))
    setattr(Symbol, f"__r{name}__", lambda self, other: _get_handler(name)(other, self))


for _name in ELEMENTWISE_FUNCTIONS:
    _define_elementwise(_name)
for _name in ("neg", "add", "sub", "mul", "truediv", "mod", "eq", "ne", "ge", "gt", "le", "lt"):
    _define_operator(_name)


@_handle
def _elu(input: Symbol, alpha: float = 1.0, inplace: bool = False) -> Symbol:
    return _record_elementwise("elu", input, alpha)


@_handle
def _leaky_relu(input: Symbol, negative_slope: float = 0.01, inplace: bool = False) -> Symbol:
    return _record_elementwise("leaky_relu", input, negative_slope)


@_handle
def _gelu(input: Symbol, approximate: str = "none") -> Symbol:
    require(approximate == "none", "only the exact GELU has an operator")
    return _record_elementwise("gelu", input)


@_handle
def _zeros_like(input: Symbol, dtype: Any = None) -> Symbol:
    return _record_elementwise("zeros_like", input)


@_handle
def _glu(input: Symbol, dim: int = -1) -> Symbol:
    values, gates = input.chunk(2, dim)
    return values * gates.sigmoid()


@_handle
def _linear(input: Symbol, weight: Tensor, bias: Tensor | None = None) -> Symbol:
    input.require_last_axis(-1)
    return input.tracer.record("linear", input, weight, bias)


@_handle
def _embedding(input: Symbol, weight: Tensor, max_norm: float | None = None, **gradient_options: Any) -> Symbol:
    require(input.is_squeezed and max_norm is None, "unsupported embedding")
    return input.tracer.record("embedding", input, weight)


@_handle
def _batch_norm(
    input: Symbol, mean: Tensor, variance: Tensor, weight: Tensor, bias: Tensor, training: bool, eps: float, **_: Any
) -> Symbol:
    input.require_last_axis(1)
    require(not training, "batch statistics mix texts")
    return input.tracer.record("batch_norm", input, mean, variance, weight, bias, eps)


@_handle
def _layer_norm(input: Symbol, normalized_shape: Any, weight: Tensor, bias: Tensor, eps: float) -> Symbol:
    input.require_last_axis(-1)
    return input.tracer.record("layer_norm", input, weight, bias, eps)


@_handle
def _softmax(input: Symbol, dim: int, **_: Any) -> Symbol:
    input.require_last_axis(dim)
    return input.tracer.record("softmax", input)


@_handle
def _cat(tensors: Sequence[Symbol], dim: int = 0) -> Symbol:
    for part in tensors:
        part.require_last_axis(dim)
    return tensors[0] if len(tensors) == 1 else tensors[0].tracer.record("concatenate", tensors)


@_handle
def _split(input: Symbol, split_size: int, dim: int = 0) -> tuple[Symbol, ...]:
    input.require_last_axis(dim)
    return tuple(input[..., start : start + split_size] for start in range(0, input.feature_dim, split_size))


@_handle
def _chunk(input: Symbol, chunks: int, dim: int = 0) -> tuple[Symbol, ...]:
    return _split(input, -(-input.feature_dim // chunks), dim)


@_handle
def _squeeze(input: Symbol, dim: int) -> Symbol:
    input.require_last_axis(dim)
    return Symbol(input.tracer, input.index, input.feature_dim, input.texts, input.feature_dim == 1)


@_handle
def _unsqueeze(input: Symbol, dim: int) -> Symbol:
    require(input.is_squeezed, "a tensor can have only one axis of features")
    result = Symbol(input.tracer, input.index, 1, input.texts, is_squeezed=False)
    result.require_last_axis(dim)
    return result


@_handle
def _dim(input: Symbol) -> int:
    require(input.texts is None, "the rank of token values depends on the batch's layout")
    return 1 if input.is_squeezed else 2


@_handle
def _dropout(input: Symbol, p: float = 0.5, training: bool = True, inplace: bool = False) -> Symbol:
    require(not training or p == 0, "dropout is active")
    return input


@_handle
def _flatten(input: Symbol, start_dim: int = 0, end_dim: int = -1) -> Symbol:
    input.require_last_axis(start_dim)
    return input


@_handle
def _to(input: Symbol, dtype: torch.dtype) -> Symbol:
    require(dtype == torch.float32, f"the engine has no {dtype}")
    return input


_HANDLERS["float"] = _HANDLERS["contiguous"] = _HANDLERS["detach"] = lambda input: input
