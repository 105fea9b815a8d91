"""What each route computes, from its decoded request to its response."""

from collections.abc import Awaitable
from typing import Any, Self

import numpy as np

from hybridtc import __version__
from hybridtc.data.cell_parsing import extract_texts
from hybridtc.data.column_detection import normalize_name
from hybridtc.data.problem_type import ProblemType
from hybridtc.data.table import to_list
from hybridtc.errors import HybridtcError, format_values
from hybridtc.evaluation.explanation import explain_prediction
from hybridtc.inference.predictor import Predictor
from hybridtc.inference.table_prediction import build_columns, validate_top_k
from hybridtc.kernels.tokens import count_words
from hybridtc.serving import protocol
from hybridtc.serving.metrics import ServerMetrics
from hybridtc.serving.protocol import LabelScore, validate_size
from hybridtc.serving.scheduler import BatchFunction, Scheduler
from hybridtc.text.packed_ids import PackedTokenIds

_ACTIVATIONS = {"softmax": ProblemType.SINGLE_LABEL, "sigmoid": ProblemType.MULTI_LABEL, "none": ProblemType.REGRESSION}
_EXPLAINED_LABEL_COUNT = 5
_WARM_UP_TEXTS, _WARM_UP_TEXT_LENGTH = 128, 8


class _TextPair(str):
    """Two texts, which count as one towards the limits and the metrics."""

    parts: tuple[str, str]

    def __new__(cls, first: str, second: str) -> Self:
        pair = super().__new__(cls, f"{first}\n{second}")
        pair.parts = first, second
        return pair


class ModelService:
    """The docstring of each route's method is its description in the OpenAPI document."""

    def __init__(self, predictor: Predictor) -> None:
        self.metrics = ServerMetrics(predictor)
        self._predictor, self._scheduler = predictor, Scheduler()
        self._label_names = np.array(predictor.labels.names, object)
        self._token_roles = predictor.get_weight("token_roles")

    def warm_up(self) -> None:
        """Load or compile the kernels, so that no request waits for that. Some of these texts pass the early exit."""
        token_count = _WARM_UP_TEXTS * _WARM_UP_TEXT_LENGTH
        ids = np.linspace(0, len(self._token_roles) - 1, token_count, dtype=np.int32)
        texts = PackedTokenIds(ids, np.arange(0, token_count + 1, _WARM_UP_TEXT_LENGTH))
        for batch in (texts, self._predictor.batch_tokenizer(["a"])):
            self._predictor.compute_logits(batch)
            count_words(*batch, self._token_roles)

    async def predict(self, request: protocol.PredictRequest) -> list[LabelScore | list[LabelScore]]:
        """Score every label, best first, as text-embeddings-inference does. A batch gives a list for each text."""
        inputs: Any = request.inputs
        if not (is_batch := not isinstance(inputs, str) and all(isinstance(item, list) for item in inputs)):
            inputs = [[inputs] if isinstance(inputs, str) else inputs]
            if len(inputs[0]) > 2 or not all(isinstance(item, str) for item in inputs[0]):
                raise HybridtcError('inputs must be a text, a pair ["a", "b"], or a batch [["a"], ["b"], ["c"]].')
        texts = [item[0] if len(item) == 1 else _TextPair(*item) for item in inputs]
        results = await self._map_texts(self._rank_labels, texts, None, "none" if request.raw_scores else None)
        return results if is_batch else results[0]

    async def classify(self, request: protocol.ClassifyRequest) -> list[list[LabelScore]]:
        """Score the labels, best first, for `InferenceClient.text_classification`. Each text gives a list."""
        parameters = request.parameters or protocol.ClassifyParameters()
        texts = [request.inputs] if isinstance(request.inputs, str) else request.inputs
        return await self._map_texts(self._rank_labels, texts, parameters.top_k, parameters.function_to_apply)

    async def predict_records(self, request: protocol.RecordsRequest) -> protocol.RecordsResponse:
        """Predict as `hybridtc predict` does: join the model's columns, and apply its thresholds."""
        validate_size("The number of records", len(request.records), protocol.MAX_BATCH_TEXTS)
        validate_top_k(self._predictor, request.top_k)
        texts = _extract_record_texts(request.records, self._predictor.config.text_columns or ["text"])
        return protocol.RecordsResponse(await self._map_texts(self._predict_rows, texts, request.top_k or 0))

    async def explain(self, request: protocol.ExplainRequest) -> protocol.ExplainResponse:
        """Give the effect of each word on a label. The drift metrics do not count these texts."""
        validate_size("The length of the text", len(request.text), protocol.MAX_EXPLAINED_CHARACTERS)
        return await self._scheduler.run_slow_job(self._explain_text, request.text, request.label)

    def get_info(self) -> dict[str, Any]:
        """Describe the model and the server's limits."""
        config, labels, calibration = self._predictor.config, self._predictor.labels, self._predictor.calibration
        fields = labels.get_config_fields()
        return {
            "model_id": self._predictor.name,
            "model_dtype": "float32",
            "model_type": {"classifier": {"id2label": fields["id2label"], "label2id": fields["label2id"]}},
            "architecture": config.model_type,
            "problem_type": labels.problem_type,
            "text_columns": config.text_columns or ["text"],
            "thresholds": calibration.thresholds,
            "min_score": calibration.min_score,
            "max_input_length": protocol.MAX_TEXT_CHARACTERS,
            "max_client_batch_size": protocol.MAX_BATCH_TEXTS,
            "max_concurrent_requests": protocol.MAX_BACKLOG_REQUESTS,
            "max_body_bytes": protocol.MAX_BODY_BYTES,
            "version": __version__,
        }

    def _map_texts(self, function: BatchFunction, texts: list[str], top_k: int | None, *options: Any) -> Awaitable[Any]:
        """Check the limits, and schedule `function(texts, top_k, *options)`. A `top_k` of None selects all labels."""
        label_count = len(self._label_names)
        top_k = label_count if top_k is None else min(top_k, label_count)
        if (cost := sum(map(len, texts)) + len(texts) * label_count) > protocol.MAX_BATCH_TEXTS:  # the lowest limit
            validate_size("The number of texts", len(texts), protocol.MAX_BATCH_TEXTS)
            validate_size("The number of scores to return", len(texts) * top_k, protocol.MAX_RESPONSE_SCORES)
            validate_size("The length of a text", max(map(len, texts)), protocol.MAX_TEXT_CHARACTERS)
        return self._scheduler.map_texts(function, texts, cost, top_k, *options)

    def _score_texts(self, texts: list[str], record: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the logits, the scores, and a mask of the texts that have no known word."""
        tokenizer = self._predictor.batch_tokenizer
        if _TextPair in map(type, texts):
            token_ids = tokenizer.encode_pairs([getattr(text, "parts", text) for text in texts])
        else:
            token_ids = tokenizer(texts)
        logits = self._predictor.compute_logits(token_ids)
        scores = self._predictor.labels.problem_type.compute_scores(logits)
        word_counts = count_words(*token_ids, self._token_roles)
        if record:
            self.metrics.record_texts(texts, scores, word_counts)
        return logits, scores, word_counts[1] == 0

    def _rank_labels(
        self, texts: list[str], top_k: int, activation: protocol.Activation | None, record: bool = True
    ) -> list[list[LabelScore]]:
        logits, scores, _ = self._score_texts(texts, record)
        if activation is not None:
            scores = _ACTIVATIONS[activation].compute_scores(logits)
        order = np.argsort(-logits, kind="stable")[:, :top_k]
        names, values = self._label_names[order].ravel().tolist(), np.take_along_axis(scores, order, 1).ravel().tolist()
        items = list(map(LabelScore, names, values, strict=True))
        return [items[start : start + top_k] for start in range(0, len(items), top_k)]

    def _predict_rows(self, texts: list[str], top_k: int, record: bool = True) -> list[dict[str, Any]]:
        _, scores, is_unknown = self._score_texts(texts, record)
        columns = build_columns(self._predictor, scores, is_unknown, top_k or None)
        return [dict(zip(columns, row, strict=True)) for row in zip(*map(to_list, columns.values()), strict=True)]

    def _explain_text(self, text: str, label: Any) -> protocol.ExplainResponse:
        return protocol.ExplainResponse(
            **explain_prediction(self._predictor, text, label).to_dict(),
            prediction=self._predict_rows([text], 0, record=False)[0],
            scores=self._rank_labels([text], _EXPLAINED_LABEL_COUNT, None, record=False)[0],
        )


def _extract_record_texts(records: list[dict[str, Any]], columns: list[str]) -> list[str]:
    """Return each record's text. A missing column is an error, since a misspelt name would change the score."""
    try:
        return extract_texts({name: [record[name] for record in records] for name in columns}, columns)
    except KeyError:
        return [_extract_record_text(record, index, columns) for index, record in enumerate(records)]


def _extract_record_text(record: dict[str, Any], index: int, columns: list[str]) -> str:
    cells = {normalize_name(name): [value] for name, value in record.items()}
    names = list(map(normalize_name, columns))
    if "text" in cells and cells.keys().isdisjoint(names):
        names = ["text"]
    if missing_columns := [column for column, name in zip(columns, names, strict=False) if name not in cells]:
        raise HybridtcError(
            f"records[{index}] has no field {format_values(missing_columns)}: "
            f"give each record the model's columns, {format_values(columns)}, with null for an empty one."
        )
    return extract_texts(cells, names)[0]
