"""The first stage of training: build the initial model, tokenize, choose the recipe and split the rows."""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from hybridtc.data import diagnostics
from hybridtc.data.corpus import Corpus
from hybridtc.embeddings.defaults import is_english
from hybridtc.errors import HybridtcError
from hybridtc.evaluation.metrics import summarize_scores
from hybridtc.inference.predictor import Predictor
from hybridtc.models.predictor import ModelPredictor
from hybridtc.text.batch_tokenizer import BatchTokenizer
from hybridtc.training.calibration import count_rows_for_precision
from hybridtc.training.dataset import TokenizedDataset
from hybridtc.training.initialization import InitialState, create_initial_state
from hybridtc.training.options import TrainingOptions
from hybridtc.training.probe import Lexicon
from hybridtc.training.recipe import DatasetStatistics, Recipe, choose_recipe
from hybridtc.training.rehearsal import Rehearsal, sample_rehearsal
from hybridtc.training.seeding import fork_random_state
from hybridtc.training.teacher import SentenceEncoder
from hybridtc.training.unlabelled import load_encoder, select_unlabelled_texts
from hybridtc.training.validation_split import Split, split_rows
from hybridtc.utils.console import logger


@dataclass(frozen=True)
class TrainingPlan:
    """The inputs of `train_network` and `finalize_model`.

    Attributes:
        validation_corpus: The user's validation set, if any.
        dataset: Every row of `corpus` and then, in a student's plan, the pseudo-labelled rows.
        lexicon: The static embedding of the vocabulary, if the vectors include one.
        unlabelled_texts: The texts to learn from without labels.
        encoder: The sentence encoder that helps to label those.
        fingerprints: `[rows]` text fingerprints of `corpus`.
        can_train_on_validation: Whether the final model may be fitted on the validation rows too.
        rehearsal: In further training, synthetic rows that replace the previous training rows that `corpus` lacks.
        previous_scores: In further training, the previous model's metrics on the validation set.
        seconds: The duration of the preparation.
    """

    corpus: Corpus
    validation_corpus: Corpus | None
    options: TrainingOptions
    initial_state: InitialState
    statistics: DatasetStatistics
    recipe: Recipe
    dataset: TokenizedDataset
    lexicon: Lexicon | None
    unlabelled_texts: list[str]
    encoder: SentenceEncoder | None
    fingerprints: np.ndarray
    split: Split
    can_train_on_validation: bool
    rehearsal: Rehearsal | None
    previous_scores: dict[str, Any] | None
    seconds: float


def prepare_training(corpus: Corpus, options: TrainingOptions, validation: Corpus | None = None) -> TrainingPlan:
    """Return the plan for training on `corpus`. Without `validation`, a validation set is split from `corpus`.

    Raises:
        HybridtcError: If the labels are invalid, or the validation set is too small for `options.precision`.
    """
    if corpus.regression and options.precision is not None:
        raise HybridtcError("A regression model has no target precision", "omit precision", "omit --precision")
    start_time = time.monotonic()
    fingerprints = corpus.compute_fingerprints()
    unlabelled_texts = select_unlabelled_texts(corpus, options)
    with fork_random_state(options.seed):
        initial_state = create_initial_state(corpus, fingerprints, options)
    labels = initial_state.labels
    texts = BatchTokenizer.from_tokenizer(initial_state.tokenizer)(corpus.texts)
    dataset = TokenizedDataset(
        texts, labels.encode(corpus.labels), np.arange(len(corpus)), corpus.soft_targets, weights=corpus.weights
    )
    diagnostics.log_diagnostics(corpus, labels, dataset.targets, fingerprints)
    initial_state.adjust_token_roles(texts)

    min_validation_rows = 0 if options.precision is None else count_rows_for_precision(options.precision)
    statistics = DatasetStatistics(
        texts.lengths,
        len(labels),
        labels.multi_label,
        initial_state.compute_coverage(texts),
        min_validation_rows,
        has_unlabelled_rows=bool(unlabelled_texts),
        network_megabytes=initial_state.model.get_memory_footprint() / 1e6,
    )
    recipe = choose_recipe(options.model, options.preset, statistics, options.recipe_settings)
    # A precision estimate is valid only for the weights that it was measured with.
    can_train_on_validation = validation is None and options.precision is None
    fold_count = recipe.folds if recipe.refit and can_train_on_validation else 1
    split = split_rows(
        dataset, fingerprints, validation, initial_state, recipe.validation_share, fold_count, options.seed
    )
    if (distinct_count := split.is_distinct.sum()) < min_validation_rows:
        raise HybridtcError(
            f"A precision of {options.precision:g} requires at least {min_validation_rows:,} distinct validation "
            f"rows, but there are {distinct_count:,}",
            "add rows, pass validation, or lower precision or set it to None",
            "add rows, pass --eval-data, or lower --precision (0 disables it)",
        )
    can_train_on_validation &= len(split.validation) > 0
    recipe.refit, recipe.folds = recipe.refit and can_train_on_validation, len(split.folds)
    recipe.self_training |= bool(unlabelled_texts)
    logger.info("Recipe: %s.", recipe)

    if unlabelled_texts and not len(split.validation):
        logger.warning("The unlabelled rows are skipped: without a validation set, their effect cannot be checked.")
        unlabelled_texts = []
    encoder = load_encoder(options, is_english(corpus.texts)) if unlabelled_texts else None

    rehearsal = previous_scores = None
    if options.start_from is not None:
        previous_model, _ = options.start_from
        rehearsal = sample_rehearsal(previous_model, fingerprints, texts.lengths, len(labels), options.seed)
        if len(split.validation):
            previous_scores = _evaluate_rows(
                ModelPredictor(*options.start_from), validation or corpus, split.validation
            )
    return TrainingPlan(
        corpus,
        validation,
        options,
        initial_state,
        statistics,
        recipe,
        dataset,
        initial_state.build_lexicon() if recipe.shortcut else None,
        unlabelled_texts,
        encoder,
        fingerprints,
        split,
        can_train_on_validation,
        rehearsal,
        previous_scores,
        seconds=time.monotonic() - start_time,
    )


def _evaluate_rows(predictor: Predictor, corpus: Corpus, dataset: TokenizedDataset) -> dict[str, Any]:
    """Return the metrics on the rows of `corpus` that `dataset` selects, using the predictor's tokenizer."""
    texts = corpus.select_rows(np.isin(np.arange(len(corpus)), dataset.rows)).texts
    scores = predictor.predict_scores(texts)
    if (labels := predictor.labels).regression:
        scores = labels.encode(scores[:, 0].tolist())[:, None]
    return summarize_scores(scores, dataset.gather_targets(), labels, predictor.calibration)[0]
