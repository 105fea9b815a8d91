"""Word attribution by occlusion: a word's effect is the decrease in a label's log-odds when the word is deleted.

For a regression model, it is the decrease in the predicted value.
Occlusion needs only `forward`, so it applies to every architecture and includes the n-gram shortcut.
"""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from rich.text import Text

from hybridtc.data.problem_type import ProblemType
from hybridtc.errors import HybridtcError, format_values
from hybridtc.evaluation.html_rendering import render_template
from hybridtc.inference.predictor import Predictor
from hybridtc.text.limits import validate_text_lengths
from hybridtc.text.packed_ids import PackedTokenIds
from hybridtc.text.word_spans import find_word_spans
from hybridtc.utils.console import escape_control_characters

_COMPUTE_BUDGET = 4e10  # tokens × network parameters per explanation: about 0.5 s on one core
_MAX_TOKENS = 500_000  # summed over all forward passes
_MIN_PASSES = 32
_BRANCHING_FACTOR = 4  # the number of subspans that a span is split into
_MIN_EFFECT_SCALE = 0.5  # so that negligible effects are not normalized to full intensity
_MIN_VISIBLE_INTENSITY = 0.05

type _Span = tuple[int, int]  # word indexes, with an exclusive end


class Word(NamedTuple):
    """The attribution of the word `text[start:end]`.

    Attributes:
        start: The offset of its first character.
        end: The offset after its last character.
        effect: The decrease in the label's log-odds when the word is deleted. Positive values support the label.
        skipped: Whether SA-SGRU's skip gate skipped all of its tokens.
    """

    start: int
    end: int
    effect: float
    skipped: bool


class Segment(NamedTuple):
    """A substring to render: one word, or the characters between two words."""

    text: str
    word: Word | None = None
    intensity: float = 0  # the word's effect, normalized to [-1, 1]


@dataclass
class Explanation:
    """The word attributions of one prediction. It renders as highlighted text in a notebook and in Rich.

    Attributes:
        text: The explained text.
        label: The explained label.
        score: The probability of `label`, or a regression model's value.
        words: For each word in order, its character offsets `start` and `end`, its `effect` on the log-odds of
            `label`, and whether the skip gate `skipped` it. For a regression model, it is the effect on the value.
        effect_unit: The size of a substantial effect: 1, or the standard deviation of a regression model's labels.
    """

    text: str
    label: Any
    score: float
    words: list[Word]
    effect_unit: float = 1.0

    def strongest(self, count: int = 3) -> list[tuple[str, float]]:
        """Return `(word, effect)` for the `count` words with the highest effects, in descending order."""
        top_words = sorted(self.words, key=lambda word: -word.effect)[:count]
        return [(self.text[word.start : word.end], word.effect) for word in top_words]

    def get_segments(self) -> list[Segment]:
        """Return consecutive segments that cover the whole text."""
        scale = max([_MIN_EFFECT_SCALE * self.effect_unit, *(abs(word.effect) for word in self.words)])
        segments = []
        offset = 0
        for word in self.words:
            segments.append(Segment(self.text[offset : word.start]))
            segments.append(Segment(self.text[word.start : word.end], word, word.effect / scale))
            offset = word.end
        segments.append(Segment(self.text[offset:]))
        return segments

    def to_dict(self) -> dict[str, Any]:
        """Return the `label`, the `score` and the `words`, each also with its `text`, as JSON values."""
        words = [{"text": self.text[word.start : word.end], **word._asdict()} for word in self.words]
        return {"label": self.label, "score": self.score, "words": words}

    def to_html(self) -> str:
        """Return a self-contained HTML page with the highlighted text."""
        return render_template("explanation.html", explanation=self, is_standalone=True)

    def _repr_html_(self) -> str:
        return render_template("explanation.html", explanation=self, is_standalone=False)

    def __rich__(self) -> Text:
        rich_text = Text()
        for segment in self.get_segments():
            escaped = "\n".join(map(escape_control_characters, segment.text.split("\n")))
            rich_text.append(escaped, _get_rich_style(segment))
        return rich_text


def _get_rich_style(segment: Segment) -> str:
    """Return a blue background for a positive effect or an orange one for a negative effect, underlined if skipped."""
    styles = []
    magnitude = abs(segment.intensity)
    if magnitude > _MIN_VISIBLE_INTENSITY:
        green = round(255 - 90 * magnitude)
        low_channel = round(255 - 190 * magnitude)
        red, blue = (low_channel, 255) if segment.intensity > 0 else (255, low_channel)
        styles.append(f"black on rgb({red},{green},{blue})")
    if segment.word is not None and segment.word.skipped:
        styles.append("underline")
    return " ".join(styles)


def explain_prediction(predictor: Predictor, text: str, label: Any = None) -> Explanation:
    """Return the effect of each word of `text` on `label`, which defaults to the most probable label.

    Raises:
        HybridtcError: If `text` is not a string or is too long, or if the model lacks `label`.
    """
    labels = predictor.labels
    problem_type, label_names = labels.problem_type, labels.names
    if not isinstance(text, str):
        raise HybridtcError(f"text must be a single str, got {type(text).__name__}.")
    if label is not None and str(label) not in label_names:
        raise HybridtcError(f"The model has no label {label!r}: choose from {format_values(label_names, 40)}.")
    validate_text_lengths([text])
    text = re.sub("[\ud800-\udfff]", "\ufffd", text)  # the tokenizer rejects lone surrogates
    encoding = predictor.batch_tokenizer.reference.encode(text, add_special_tokens=False)
    token_ids = np.array(encoding.ids, np.int32)
    token_offsets, character_spans = find_word_spans(text, encoding)

    def compute_occluded_logits(spans: list[_Span]) -> np.ndarray:
        rows = [
            np.concatenate([token_ids[: token_offsets[start]], token_ids[token_offsets[end] :]]) for start, end in spans
        ]
        return predictor.compute_logits(PackedTokenIds.concatenate(rows, list(map(len, rows))))

    logits = compute_occluded_logits([(0, 0)])  # an empty span deletes nothing
    scores = problem_type.compute_scores(logits)[0]
    label_id = int(scores.argmax()) if label is None else label_names.index(str(label))
    log_odds = _compute_log_odds(logits, label_id, problem_type)

    def compute_span_effects(spans: list[_Span]) -> np.ndarray:
        return log_odds - _compute_log_odds(compute_occluded_logits(spans), label_id, problem_type)

    pass_budget = _compute_pass_budget(predictor, len(token_ids))
    effects = _compute_word_effects(compute_span_effects, len(token_offsets) - 1, pass_budget)
    is_skipped = predictor.find_skipped_tokens(token_ids).tolist()
    words = [
        Word(start, end, float(effect), all(is_skipped[token_start:token_end]))
        for (start, end), (token_start, token_end), effect in zip(
            character_spans, pairwise(token_offsets), effects, strict=True
        )
    ]
    return Explanation(text, labels.values[label_id], float(scores[label_id]), words, labels.target_std)


def _compute_log_odds(logits: np.ndarray, label_id: int, problem_type: ProblemType) -> np.ndarray:
    """Return the `[num_texts]` log-odds of `label_id`, from `[num_texts, num_labels]` logits."""
    if problem_type is not ProblemType.SINGLE_LABEL:
        return logits[:, label_id]
    return logits[:, label_id] - np.logaddexp.reduce(np.delete(logits, label_id, 1), 1)


def _compute_pass_budget(predictor: Predictor, token_count: int) -> int:
    """Return the number of forward passes over `token_count` tokens that fit in `_COMPUTE_BUDGET`."""
    parameter_count = sum(
        math.prod(shape)
        for name, shape in predictor.get_weight_shapes().items()
        if not name.startswith(("embedding.", "shortcut.", "token_roles", "seen_rows"))
    )
    token_budget = min(_COMPUTE_BUDGET / max(parameter_count, 1), _MAX_TOKENS)
    return max(_MIN_PASSES, int(token_budget / max(token_count, 1)))


def _compute_word_effects(
    compute_span_effects: Callable[[list[_Span]], np.ndarray], word_count: int, pass_budget: int
) -> np.ndarray:
    """Return the `[word_count]` effects, using about `pass_budget` forward passes at most.

    If `word_count` exceeds `pass_budget`, multi-word spans are deleted and those with the largest absolute effects
    are split further. The words of an unsplit span get equal parts of its effect.
    """
    effects = np.zeros(word_count)
    splittable_spans = []  # (absolute effect, start, end)
    spans = _split_span(0, word_count, word_count if word_count <= pass_budget else pass_budget // 3)
    while spans:
        pass_budget -= len(spans)
        for (start, end), effect in zip(spans, compute_span_effects(spans), strict=True):
            effects[start:end] = effect / (end - start)
            if end - start > 1:
                splittable_spans.append((abs(effect), start, end))
        splittable_spans.sort(reverse=True)
        split_count = math.ceil(max(pass_budget, 0) / (2 * _BRANCHING_FACTOR))  # spends half of the remaining budget
        spans = [
            subspan
            for _, start, end in splittable_spans[:split_count]
            for subspan in _split_span(start, end, _BRANCHING_FACTOR)
        ]
        del splittable_spans[:split_count]
    return effects


def _split_span(start: int, end: int, subspan_count: int) -> list[_Span]:
    """Return at most `subspan_count` non-empty subspans of nearly equal length."""
    boundaries = np.unique(np.linspace(start, end, subspan_count + 1).round().astype(int))
    return list(pairwise(boundaries.tolist()))
