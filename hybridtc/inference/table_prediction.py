"""Predictions for each row of a table, streamed in blocks."""

import math
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from itertools import chain, pairwise
from typing import Any

import numpy as np

from hybridtc.data.cell_parsing import extract_texts
from hybridtc.data.row_output import append_columns
from hybridtc.data.table import Block, Table
from hybridtc.errors import HybridtcError
from hybridtc.inference.predictor import Predictor
from hybridtc.utils.console import create_progress_bar, logger
from hybridtc.utils.streaming import map_in_order, prefetch_items

_DECIMAL_COUNT = 6


def predict_table(
    predictor: Predictor, table: Table, text_columns: Sequence[str], kept_columns: Sequence[str], top_k: int | None
) -> Generator[Block]:
    """Yield blocks of `kept_columns` and predictions: at least one, which is empty for a table with no rows.

    One thread reads and the predictor's threads take a block each, while the caller formats and writes.
    Close the generator before the table.
    """
    validate_top_k(predictor, top_k)
    unknown_count = 0

    def read_blocks() -> Iterator[tuple[Block, list[str]]]:
        blocks = table.iter_blocks()
        first_block: Block = next(blocks, {name: [] for name in table.columns})
        for block in chain([first_block], blocks):
            yield {name: block[name] for name in kept_columns}, extract_texts(block, text_columns)

    def score_block(item: tuple[Block, list[str]]) -> tuple[Block, np.ndarray, np.ndarray]:
        block, texts = item
        scores = predictor.predict_scores(texts, thread_count=1)
        return block, scores, predictor.find_unknown_texts(texts, scores)

    with (
        closing(prefetch_items(read_blocks())) as inputs,
        closing(map_in_order(score_block, inputs, predictor.get_thread_count())) as outputs,
        create_progress_bar() as progress,
    ):
        task = progress.add_task("Predicting", total=table.row_count)
        for block, scores, is_unknown in outputs:
            yield append_columns(block, build_columns(predictor, scores, is_unknown, top_k))
            unknown_count += is_unknown.sum()
            progress.advance(task, len(is_unknown))
    if unknown_count:
        logger.warning(
            "%s text(s) are blank or have no word that the model knows, and are undecided.", f"{unknown_count:,}"
        )


def validate_top_k(predictor: Predictor, top_k: int | None) -> None:
    if top_k is not None and predictor.labels.regression:
        raise HybridtcError("A regression model has no labels to rank", "omit top_k", "omit --top-k")


def build_columns(predictor: Predictor, scores: np.ndarray, is_unknown: np.ndarray, top_k: int | None) -> Block:
    """Return the output columns of `predict`, from `predict_scores` and `find_unknown_texts`."""
    if predictor.labels.regression:
        decimal_count = _DECIMAL_COUNT - math.floor(math.log10(predictor.labels.target_std))
        return {"score": _round_scores(scores[:, 0], decimal_count), "decided": ~is_unknown}
    predicted, confidence, decided = predictor.predict_labels(scores)
    columns: dict[str, Any] = {"label": predictor.labels.decode(predicted)}
    if predictor.labels.multi_label:
        label_scores, ends = _round_scores(scores[predicted]).tolist(), predicted.sum(1).cumsum().tolist()
        columns["score"] = [label_scores[start:end] for start, end in pairwise([0, *ends])]
    else:
        columns["score"] = _round_scores(confidence)
    columns["decided"] = decided & ~is_unknown
    if (parents := predictor.parents) is not None:
        parent_scores = parents.sum_scores(scores)
        columns["parent"] = parents.labels.decode(parent_scores.argmax(1))
        columns["parent_score"] = _round_scores(parent_scores.max(1))
    if top_k is not None:
        top_ids = np.argsort(-scores, axis=1, kind="stable")[:, :top_k]
        columns["top_labels"] = np.array(predictor.labels.values, object)[top_ids].tolist()
        columns["top_scores"] = _round_scores(np.take_along_axis(scores, top_ids, 1)).tolist()
    return columns


def _round_scores(scores: np.ndarray, decimal_count: int = _DECIMAL_COUNT) -> np.ndarray:
    return scores.astype(np.float64).round(decimal_count)
