"""Grid search over architectures and settings, which implements `hybridtc compare`."""

import os
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

from hybridtc.comparison.candidates import Candidate, NetworkCandidate, TfidfSvmCandidate
from hybridtc.comparison.trials import TrialStore, run_trials, summarize_trials
from hybridtc.constants import AUTO, MAIN_MODELS
from hybridtc.data import diagnostics
from hybridtc.data.corpus import Corpus
from hybridtc.data.labels import LabelSet
from hybridtc.errors import HybridtcError, format_values
from hybridtc.serialization.model_directory import save_model
from hybridtc.training.options import TrainingOptions
from hybridtc.training.pipeline import train_model
from hybridtc.training.recipe import get_setting_names, split_settings
from hybridtc.training.validation_split import select_test_rows
from hybridtc.utils.console import logger
from hybridtc.utils.settings import parse_model_specification

_TEST_FRACTION = 0.2


def compare_models(
    X: Any,
    y: Any,
    models: Sequence[str] = MAIN_MODELS,
    *,
    test: tuple[Any, Any] | None = None,
    seeds: int = 3,
    vectors: str | os.PathLike | Sequence[str | os.PathLike] | None = AUTO,
    preset: str = "default",
    settings: Mapping[str, Any] | None = None,
    vary: Mapping[str, Sequence[Any]] | None = None,
    results: str | os.PathLike | None = None,
) -> list[dict[str, Any]]:
    """Train several architectures and a TF-IDF + SVM baseline on the same rows, as `hybridtc compare` does.

    Args:
        X: The texts, as for `TextClassifier.fit`.
        y: Their labels.
        models: The architectures, each optionally with settings, such as `"text-rnn cell=gru"`.
        test: The test set `(X, y)`. If None, 20% of the rows are split off.
        seeds: The number of training runs for each model.
        vectors: As for `TextClassifier`.
        preset: As for `TextClassifier`.
        settings: Settings for every architecture that has them.
        vary: The values to try for each setting.
        results: A JSON Lines file that caches the trials between calls.

    Returns:
        For each classifier, the fields of `hybridtc compare --json`.
    """
    specifications = [models] if isinstance(models, str) else models
    if not specifications or seeds < 1:
        raise HybridtcError(f"Expected at least one model and one seed, got models={models!r} and seeds={seeds!r}.")
    parsed_models = list(map(parse_model_specification, specifications))
    networks = build_network_candidates(parsed_models, settings or {}, vary or {}, vectors=vectors, preset=preset)
    corpus = Corpus.from_arrays(X, y)
    test_corpus = None if test is None else Corpus.from_arrays(*test, text_columns=corpus.text_columns)
    return run_grid_search(networks, corpus, test_corpus, seeds, None if results is None else Path(results))


def build_network_candidates(
    models: Sequence[tuple[str, Mapping[str, Any]]],
    shared_settings: Mapping[str, Any],
    grid: Mapping[str, Sequence[Any]],
    **options: Any,
) -> list[NetworkCandidate]:
    """Return a candidate for each architecture and each combination of the values in `grid`.

    Args:
        models: Pairs of an architecture's name and its own settings, which take precedence over the others.
        shared_settings: Settings for every architecture that has them.
        grid: The values to try for each setting, in every architecture that has the setting.
        **options: Other fields of `TrainingOptions`.

    Raises:
        HybridtcError: If a value is invalid, or if no architecture has a key of `shared_settings` or `grid`.
    """
    known_names = {name for model, _ in models for name in get_setting_names(model)}
    unknown_names = [name for name in (*shared_settings, *grid) if name not in known_names]
    split_settings(models[0][0], dict.fromkeys(unknown_names))  # raises for an unknown name

    candidates = {}
    for model, model_settings in models:
        setting_names = get_setting_names(model)
        base_settings = {name: value for name, value in shared_settings.items() if name in setting_names}
        model_grid = {name: values for name, values in grid.items() if name in setting_names}
        for combination in product(*model_grid.values()):
            overrides = dict(zip(model_grid, combination, strict=True)) | dict(model_settings)
            title = " ".join([model, *(f"{name}={_format_setting(value)}" for name, value in overrides.items())])
            training_options = TrainingOptions(model, settings=base_settings | overrides, **options)
            candidates[title] = NetworkCandidate(title, training_options)

    # A candidate with a shortcut also yields its `shortcut=false` variant, which needs no separate training run.
    derived_names = {name for candidate in candidates.values() for name in candidate.names[1:]}
    return [candidate for title, candidate in candidates.items() if title not in derived_names]


def _format_setting(value: Any) -> str:
    return ",".join(map(_format_setting, value)) if isinstance(value, list) else str(value).lower()


def run_grid_search(
    networks: Sequence[NetworkCandidate],
    corpus: Corpus,
    test_corpus: Corpus | None,
    num_seeds: int,
    results_path: Path | None,
    output_directory: Path | None = None,
) -> list[dict[str, Any]]:
    """Train and evaluate `networks` and the TF-IDF + SVM baseline.

    Args:
        networks: The candidates to compare.
        corpus: The training data.
        test_corpus: The test set. If None, 20% of `corpus` is split off.
        num_seeds: The number of training runs per candidate.
        results_path: The JSON Lines file that caches the trials, or None for no cache.
        output_directory: Where to save the network with the best validation score, retrained on all of `corpus`.

    Returns:
        One summary per classifier, as `summarize_trials` returns them.
    """
    store = TrialStore(results_path)
    diagnostics.validate_labels(corpus, LabelSet.from_labels(corpus.labels))
    training_corpus = corpus
    if test_corpus is None:
        is_test = select_test_rows(corpus, round(_TEST_FRACTION * len(corpus)), seed=0)
        training_corpus, test_corpus = corpus.select_rows(~is_test), corpus.select_rows(is_test)
        logger.info("Using %s rows as the test set.", f"{len(test_corpus):,}")

    candidates: list[Candidate] = [*networks, TfidfSvmCandidate()]
    summaries = summarize_trials(run_trials(training_corpus, test_corpus, candidates, range(num_seeds), store))

    if output_directory is not None:
        best_name = _select_best_name(summaries)
        logger.warning("%s has the best validation score. Retraining it to save in %s.", best_name, output_directory)
        best_network = next(network for network in networks if best_name in network.names)
        model, tokenizer = train_model(corpus, best_network.get_options(best_name, seed=0))
        save_model(model, tokenizer, output_directory, overwrite=True)
    return summaries


def _select_best_name(summaries: Sequence[Mapping[str, Any]]) -> str:
    validated = [summary for summary in summaries if summary["validation"] is not None]
    if not validated:
        names = format_values(summary["name"] for summary in summaries)
        raise HybridtcError(f"The validation set is empty, so the best of {names} cannot be selected: add rows.")
    return max(validated, key=lambda summary: summary["validation"])["name"]
