"""Create the model and tokenizer that training starts from: new ones, or a trained model's, resized."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import torch
from transformers import PreTrainedTokenizerFast

from hybridtc.constants import AUTO, CONTINUATION, WORD
from hybridtc.data import diagnostics
from hybridtc.data.corpus import Corpus
from hybridtc.data.labels import LabelSet, to_indicator_matrix
from hybridtc.embeddings.defaults import is_english, load_default_vectors
from hybridtc.embeddings.loading import load_vectors
from hybridtc.embeddings.sources import get_recorded_sources, get_warm_start_vectors, is_public_source
from hybridtc.embeddings.vectors import Vectors
from hybridtc.errors import HybridtcError, format_values
from hybridtc.factory import build_model, create_config, initialize_token_embeddings
from hybridtc.inference.predictor import find_known_texts
from hybridtc.models.base import TextModel
from hybridtc.text.packed_ids import PackedTokenIds
from hybridtc.tokenizer_factory import DEFAULT_VOCAB_SIZE, build_tokenizer, extend_tokenizer, list_tokens
from hybridtc.training.options import TrainingOptions
from hybridtc.training.probe import Lexicon, build_lexicon
from hybridtc.training.rehearsal import count_absent_rows
from hybridtc.utils.checksums import compute_tokenizer_checksum
from hybridtc.utils.console import logger

_MIN_ROWS_PER_PREVIOUS_LABEL = 5  # when further training adds a label
_MAX_UNKNOWN_FRACTION = 0.02
_COVERAGE_SAMPLE_TOKENS = 1_000_000
_MUTABLE_SETTINGS = ("dropout", "word_dropout", "max_length", "abstain_on_unknown")  # no weight depends on these


@dataclass
class InitialState:
    model: TextModel
    tokenizer: PreTrainedTokenizerFast
    labels: LabelSet
    vector_sources: list[dict[str, Any]]
    vectors: Vectors | None

    def compute_coverage(self, texts: PackedTokenIds) -> float:
        """Return the fraction of the tokens in `texts` that have a pretrained vector."""
        if self.vectors is None or not len(texts.ids):
            return 0.0
        tokens = list_tokens(self.tokenizer)
        known_words = self.vectors.find_known_words(tokens)
        has_vector = np.array([token in known_words for token in tokens])
        return float(has_vector[texts.ids[:_COVERAGE_SAMPLE_TOKENS]].mean())

    def build_lexicon(self) -> Lexicon | None:
        return build_lexicon(self.vectors, list_tokens(self.tokenizer), self.labels.names)

    def adjust_token_roles(self, texts: PackedTokenIds) -> None:
        """Mark subwords as words if the model would otherwise abstain on too many of its training `texts`.

        That happens in a very small corpus without pretrained vectors, where rare words are not in the vocabulary.
        """
        is_unknown = ~find_known_texts(texts, self.model.token_roles.numpy()) & (texts.lengths > 0)
        if is_unknown.mean() > _MAX_UNKNOWN_FRACTION:
            self.model.token_roles[self.model.token_roles == CONTINUATION] = WORD


def create_initial_state(
    corpus: Corpus, fingerprints: np.ndarray, options: TrainingOptions, unlabelled_texts: Iterable[str] = ()
) -> InitialState:
    """Build a new model, or extend `options.start_from`. `fingerprints` are those of the texts of `corpus`."""
    labels = corpus.build_label_set()
    texts = chain(corpus, unlabelled_texts)
    if options.start_from is not None:
        return _create_warm_start_state(corpus, texts, fingerprints, labels, options, *options.start_from)
    diagnostics.validate_labels(corpus, labels)
    if corpus.label_order and not corpus.regression:
        labels = LabelSet(corpus.label_order, labels.problem_type).union(labels)
    dim = options.config_settings.get("embedding_dim")
    if options.vectors == AUTO:
        vectors = load_default_vectors(is_english(corpus.texts), dim)
    else:
        vectors = load_vectors(options.vectors, dim)
    tokenizer = build_tokenizer(texts, vectors, options.recipe_settings.get("vocab_size", DEFAULT_VOCAB_SIZE))
    model = build_model(
        options.model,
        tokenizer,
        labels.values,
        vectors,
        options.preset,
        problem_type=labels.problem_type.value,
        **options.config_settings,
    )
    return InitialState(model, tokenizer, labels, [] if vectors is None else vectors.describe_sources(), vectors)


def _create_warm_start_state(
    corpus: Corpus,
    texts: Iterable[str],
    fingerprints: np.ndarray,
    corpus_labels: LabelSet,
    options: TrainingOptions,
    previous_model: TextModel,
    tokenizer: PreTrainedTokenizerFast,
) -> InitialState:
    config = previous_model.config
    previous_labels = LabelSet.from_config(config)
    if config.regression != corpus.regression:
        raise HybridtcError(
            f"The model has problem_type={previous_labels.problem_type.value!r}, but the training rows are for "
            f"{'regression' if corpus.regression else 'classification'}: train a new model."
        )
    if corpus_labels.multi_label and not previous_labels.multi_label:
        raise HybridtcError("The model is single-label, but the training rows are multi-label: train a new model.")
    labels = previous_labels.union(corpus_labels)
    if (
        labels.regression and config.target_mean is None
    ):  # from another trainer, whose layers give the values themselves
        labels = corpus_labels
    diagnostics.validate_labels(corpus, labels, len(previous_labels))
    if new_labels := labels.values[len(previous_labels) :]:
        logger.info("New labels: %s.", format_values(new_labels))
    if not labels.regression:
        _validate_label_coverage(corpus, fingerprints, previous_model, previous_labels, labels)

    vectors = _load_previous_vectors(config, options)
    tokenizer = extend_tokenizer(tokenizer, texts, vectors)
    model = _resize_model(previous_model, tokenizer, labels, vectors, options.config_settings)
    return InitialState(model, tokenizer, labels, get_recorded_sources(config), vectors)


def _load_previous_vectors(config: Any, options: TrainingOptions) -> Vectors | None:
    """Return the vectors for a trained model's new words and probe, or None if the new words start at random.

    Raises:
        HybridtcError: If the model's sources cannot be fetched, or `options` names others.
    """
    if any(source["encoder"] for source in get_recorded_sources(config)):
        logger.info("New words are initialized randomly, since an encoder's projection depends on the vocabulary.")
        return None
    previous_names = [source["name"] for source in get_recorded_sources(config)]
    sources = get_warm_start_vectors(config) if options.vectors == AUTO else options.vectors
    if options.vectors == AUTO and previous_names and sources == "none":
        cause = f"The model was trained with the vectors {format_values(previous_names)}, whose paths are not saved"
        if len(previous_names) > 1:
            raise HybridtcError(cause, "pass them as vectors, or 'none'", "pass each with --vectors, or --vectors none")
        logger.warning("%s, so new words are initialized randomly unless you pass them again.", cause)
    if (vectors := load_vectors(sources, config.embedding_dim)) is None:
        return None
    names = [part.name for part in vectors.parts]
    # A local copy may have any name, so only public names are compared.
    has_other_source = any(
        name != previous_name and is_public_source(name) and is_public_source(previous_name)
        for name, previous_name in zip(names, previous_names, strict=False)
    )
    if vectors.dim != config.embedding_dim or has_other_source or len(names) < len(previous_names):
        raise HybridtcError(
            f"The vectors {vectors.name!r} have dimension {vectors.dim}, but the model has "
            f"embedding_dim={config.embedding_dim} from {' + '.join(previous_names) or 'none'!r}: "
            "use the vectors that it was trained with, or 'none'."
        )
    return vectors


def _validate_label_coverage(
    corpus: Corpus, fingerprints: np.ndarray, previous_model: TextModel, previous_labels: LabelSet, labels: LabelSet
) -> None:
    """Raise if further training on `corpus` would make the model forget some of `previous_labels`.

    Rehearsal preserves a minority of labels that have no rows. Separating the previous labels from a new one
    requires real rows of each.
    """
    row_counts = to_indicator_matrix(labels.encode(corpus.labels), len(labels)).sum(0)[: len(previous_labels)]
    uses_rehearsal = count_absent_rows(previous_model, fingerprints) > 0
    has_new_labels = len(labels) > len(previous_labels)
    min_row_count = _MIN_ROWS_PER_PREVIOUS_LABEL if uses_rehearsal and has_new_labels else 1
    rare_labels = [previous_labels.values[index] for index in np.flatnonzero(row_counts < min_row_count)]
    if not rare_labels:
        return
    if not has_new_labels:
        includes_previous_rows = len(previous_model.seen_rows) > 0 and not uses_rehearsal
        if includes_previous_rows or (uses_rehearsal and 2 * len(rare_labels) < len(labels)):
            return
    raise HybridtcError(
        f"The model would forget its label(s) {format_values(rare_labels, 40)}, which have too few rows in the "
        f"training data: add at least {min_row_count} row(s) of each, such as its previous training rows."
    )


@torch.no_grad()
def _resize_model(
    previous_model: TextModel,
    tokenizer: PreTrainedTokenizerFast,
    labels: LabelSet,
    vectors: Vectors | None,
    settings: Mapping[str, Any],
) -> TextModel:
    """Return a copy of `previous_model`, resized to `tokenizer` and `labels`, with no shortcut or calibration."""
    previous_config = previous_model.config
    config_fields = {
        **previous_config.to_dict(),
        "shortcut_buckets": 0,
        "shortcut_features": 0,
        "first_stage_dim": 0,
        "calibration": None,
        "target_mean": None,
        "target_std": None,
        "vocab_size": len(tokenizer),
        "tokenizer_checksum": compute_tokenizer_checksum(tokenizer.backend_tokenizer.to_str()),
        **labels.get_config_fields(),
        **settings,
    }
    config = create_config(type(previous_config), **config_fields)
    changes = [
        f"{name} cannot change from {getattr(previous_config, name)!r} to {getattr(config, name)!r}"
        for name in settings
        if name not in _MUTABLE_SETTINGS and getattr(config, name) != getattr(previous_config, name)
    ]
    if changes:
        raise HybridtcError(f"In a trained model, {', and '.join(changes)}: omit the setting, or train a new model.")

    model = type(previous_model)(config)
    previous_tensors = previous_model.state_dict()
    for name, tensor in model.state_dict().items():
        previous_tensor = previous_tensors[name]
        tensor[tuple(slice(size) for size in previous_tensor.shape)] = previous_tensor
    if new_tokens := list_tokens(tokenizer)[previous_config.vocab_size :]:
        initialize_token_embeddings(model, new_tokens, vectors)
    return model
