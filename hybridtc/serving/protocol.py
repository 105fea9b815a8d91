"""The limits, bodies and errors of the HTTP API. The docstrings here become the OpenAPI descriptions."""

from http import HTTPStatus
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

MAX_BODY_BYTES = 4_000_000
MAX_BATCH_TEXTS = 1024
MAX_TEXT_CHARACTERS = 250_000
MAX_EXPLAINED_CHARACTERS = 20_000
MAX_RESPONSE_SCORES = 250_000  # texts × labels
MAX_BACKLOG_REQUESTS = 1024  # for each worker
MAX_BACKLOG_BYTES = 32_000_000  # for each worker
BODY_TIMEOUT_SECONDS = 30

Activation = Literal["softmax", "sigmoid", "none"]
_TopK = Annotated[int, Meta(ge=1)]
_TextOrPair = Annotated[list[str], Meta(min_length=1, max_length=2)]
_EXAMPLE_TEXT = "I was charged twice"


class PredictRequest(Struct):
    """`inputs` is a text, a pair `["a", "b"]`, or a batch `[["a"], ["b"]]`. `raw_scores` selects logits."""

    inputs: Annotated[str | Annotated[list[str | _TextOrPair], Meta(min_length=1)], Meta(examples=[_EXAMPLE_TEXT])]
    raw_scores: bool | None = None


class ClassifyParameters(Struct):
    """By default, every label is returned, with the model's own activation."""

    top_k: _TopK | None = None
    function_to_apply: Activation | None = None


class ClassifyRequest(Struct):
    """`inputs` is a text, or a batch `["a", "b"]`."""

    inputs: Annotated[str | list[str], Meta(examples=[_EXAMPLE_TEXT])]
    parameters: ClassifyParameters | None = field(default_factory=ClassifyParameters)


class RecordsRequest(Struct, forbid_unknown_fields=True):
    """Each record has the model's text columns, or `text`. Its other fields are ignored."""

    records: Annotated[list[dict[str, Any]], Meta(examples=[[{"text": _EXAMPLE_TEXT}]])]
    top_k: _TopK | None = None


class ExplainRequest(Struct, forbid_unknown_fields=True):
    """`label` defaults to the most probable one."""

    text: Annotated[str, Meta(examples=[_EXAMPLE_TEXT])]
    label: str | int | float | bool | None = None


class LabelScore(Struct, gc=False):
    """A label's probability or logit, or a regression model's value."""

    label: str
    score: float


class RecordsResponse(Struct):
    """For each record, the fields of `hybridtc predict`: `label`, `score`, `decided` and any top labels."""

    predictions: list[dict[str, Any]]


class ExplainResponse(Struct):
    """Each word has its `text`, its `start` and `end` in code points, its `effect`, and whether it was `skipped`.

    `prediction` is as from `/records`, and `scores` has the five most probable labels.
    """

    label: Any
    score: float
    words: list[dict[str, Any]]
    prediction: dict[str, Any]
    scores: list[LabelScore]


class ErrorResponse(Struct):
    """The body of every response with a status of 400 or above."""

    error: str
    error_type: Literal["validation", "overloaded", "backend"]


class RequestError(Exception):
    """Ends a request with `status` and an `ErrorResponse`."""

    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status


def validate_size(description: str, size: int, limit: int) -> None:
    if size > limit:
        raise RequestError(HTTPStatus.CONTENT_TOO_LARGE, f"{description} is {size:,}, and the limit is {limit:,}.")
