"""The teacher of unlabelled rows: it selects texts, and gives each a score for every label.

It blends the model of the labelled rows with labels that are propagated through an embedding space. Each fold has its
own teacher, so that no validation label reaches the student that is scored on it.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import normalize

from hybridtc.data.labels import to_target_matrix
from hybridtc.text.batch_tokenizer import BatchTokenizer
from hybridtc.tokenizer_factory import build_tokenizer, list_tokens
from hybridtc.training.calibration import Blend, fit_blend, fit_thresholds
from hybridtc.training.folds import FoldResults
from hybridtc.training.preparation import TrainingPlan
from hybridtc.training.probe import build_lexicon
from hybridtc.training.pseudo_labels import propagate_labels, select_similar_texts, smooth_embeddings
from hybridtc.training.unlabelled import count_affordable_texts, get_min_unlabelled_count
from hybridtc.utils.console import logger

_LATENT_DIM = 128
# The priors for the labelled rows' model, and for the propagated labels.
_TEACHER_WEIGHTS, _REGRESSION_TEACHER_WEIGHTS = [0.3, 1.0], [0.5, 0.6]


class Lesson(NamedTuple):
    """Texts and their pseudo-labels.

    Attributes:
        scores: `[texts, labels]` from the teacher of each fold, and then from the one that had every label.
        thresholds: For multi-label data, the probability from which each label applies.
        encoder: The name, `url` and `license` of the teacher's sentence encoder, if it had one.
    """

    texts: list[str]
    scores: list[np.ndarray]
    thresholds: list[float] | None
    encoder: dict[str, str] | None


def prepare_lesson(supervised: FoldResults) -> Lesson | None:
    """Label the unlabelled texts of the plan, or return None if too few resemble the labelled ones."""
    plan = supervised.plan
    labelled_count, encoder, texts = len(plan.corpus), plan.encoder, [*plan.corpus, *plan.unlabelled_texts]
    embeddings, lengths = _embed_words(plan, texts)
    rows = labelled_count + np.flatnonzero(
        select_similar_texts(embeddings[:labelled_count], embeddings[labelled_count:])
    )
    if len(rows) < (min_count := get_min_unlabelled_count(labelled_count)):
        logger.warning(
            "The unlabelled rows are not used: %d resemble the labelled ones, and it takes %d.", len(rows), min_count
        )
        return None
    rows = rows[: count_affordable_texts(lengths[rows], len(plan.initial_state.labels))]
    rows = np.append(np.arange(labelled_count), rows)
    if encoder is not None:
        affordable_count = encoder.count_affordable_texts([texts[row] for row in rows])
        if affordable_count >= min(labelled_count + min_count, len(rows)):
            rows = rows[:affordable_count]
        else:
            logger.warning("The teacher %s is too slow for these texts, so the model teaches itself.", encoder.name)
            encoder = None

    teacher_name = "the model itself" if encoder is None else encoder.name
    logger.info("Labelling %s unlabelled rows with %s.", f"{len(rows) - labelled_count:,}", teacher_name)
    texts, embeddings = [texts[row] for row in rows], embeddings[rows]
    if encoder is not None:
        embeddings = np.hstack([embeddings, encoder.embed_texts(texts)])
    scores, thresholds = _label_texts(supervised, texts[labelled_count:], smooth_embeddings(embeddings))
    credit = None if encoder is None else {"name": encoder.name, **encoder.credit}
    return Lesson(texts[labelled_count:], scores, thresholds, credit)


def _embed_words(plan: TrainingPlan, texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return unit embeddings that ignore word order, and token counts.

    They are the static model's, or else from latent semantic analysis. The plan's vocabulary would lack many words.
    """
    vectors = plan.initial_state.vectors
    tokenizer = build_tokenizer(texts, vectors)
    token_ids = BatchTokenizer.from_tokenizer(tokenizer)(texts)
    if (lexicon := build_lexicon(vectors, list_tokens(tokenizer), plan.initial_state.labels.names)) is not None:
        return lexicon.embed_texts(token_ids), token_ids.lengths
    counts = sparse.csr_array((np.ones(len(token_ids.ids), np.float32), *token_ids), copy=True)
    counts.sum_duplicates()
    svd = TruncatedSVD(min(_LATENT_DIM, *counts.shape), random_state=plan.options.seed)
    return normalize(svd.fit_transform(TfidfTransformer(sublinear_tf=True).fit_transform(counts))), token_ids.lengths


def _label_texts(
    supervised: FoldResults, texts: list[str], features: np.ndarray
) -> tuple[list[np.ndarray], list[float] | None]:
    """Return a lesson's scores and thresholds. `features` has the labelled rows, and then `texts`."""
    plan = supervised.plan
    labelled, split, labels = plan.dataset, plan.split, plan.initial_state.labels
    target_matrix = to_target_matrix(labelled.targets, len(labels))
    row_sets = [*(fold.training.rows for fold in split.folds), labelled.rows]
    propagated = [
        propagate_labels(features, rows, target_matrix[rows], labelled.gather_weights(rows), labels.problem_type)
        for rows in row_sets
    ]

    model_blend, validation_logits = supervised.blend_components()
    token_ids = BatchTokenizer.from_tokenizer(plan.initial_state.tokenizer)(texts)
    model_logits = [model_blend.combine_logits(model.compute_components(token_ids)) for model in supervised.models]
    model_logits.append(np.mean(model_logits, 0))

    targets = split.validation.gather_targets()
    blend = Blend(np.array([0.5, 0.5]), 0.0, np.inf)  # for an explicit validation set, which has no features
    if plan.validation_corpus is None:
        fold_logits = [logits[fold.validation.rows] for fold, logits in zip(split.folds, propagated, strict=False)]
        components = [validation_logits, split.merge_folds(fold_logits)]
        default_weights = _REGRESSION_TEACHER_WEIGHTS if labels.regression else _TEACHER_WEIGHTS
        blend = fit_blend(components, targets, default_weights=default_weights)
        validation_logits = blend.combine_logits(components)
    compute_scores = labels.problem_type.compute_scores
    scores = [
        compute_scores(blend.combine_logits([own, other[len(labelled) :]])).astype(np.float32)
        for own, other in zip(model_logits, propagated, strict=True)
    ]
    if labels.multi_label:
        return scores, fit_thresholds(compute_scores(validation_logits), targets)
    return scores, None
