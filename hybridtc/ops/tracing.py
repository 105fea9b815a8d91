"""The batch on which an architecture's own code runs to derive its plan."""

from typing import Any, NoReturn, Self

from torch import Tensor, nn

from hybridtc.inference.graph import PlanError, require
from hybridtc.ops.batch import Batch
from hybridtc.ops.symbol import Symbol


class TracingBatch(Batch):
    """Its `values` are a `Symbol`. It has no padded form, so code that reads `vectors` or `mask` gets no plan."""

    def __init__(self, values: Any, penalties: list[Tensor]) -> None:
        require(isinstance(values, Symbol) and not values.is_squeezed, "expected a vector for each token")
        self.values: Any = values
        self.penalties = penalties

    def record(self, operator: str, *arguments: Any) -> Any:
        """Record an operation on this batch. Returns a batch, or a `Symbol` if it has a row for each text."""
        result = self.values.tracer.record(operator, self.values, *arguments)
        return result if result.texts is None else type(self)(result, self.penalties)

    def with_values(self, values: Any) -> Self:
        require(values.texts is self.values.texts, "the values belong to another batch")
        return type(self)(values, self.penalties)

    def map(self, module: nn.Module) -> Self:
        return self.with_values(module(self.values))

    def scaled(self, weights: Tensor) -> Self:
        return self.record("scale_tokens", weights)

    def select(self, keep: Tensor) -> Self:
        return self.record("select_tokens", keep)

    def positions(self) -> Tensor:
        return self.record("get_positions").values.squeeze(-1)

    def with_vectors(self, vectors: Tensor) -> NoReturn:
        raise PlanError("the engine has no padded vectors")

    def token_mean(self, numbers: Tensor) -> NoReturn:
        raise PlanError("token_mean mixes texts")

    def random(self) -> NoReturn:
        raise PlanError("a plan is deterministic")
