"""Running candidates over several seeds. A trial is the result of one classifier with one seed."""

import hashlib
import json
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import torch

from hybridtc import __version__
from hybridtc.comparison.candidates import Candidate, FitResult
from hybridtc.data.corpus import Corpus
from hybridtc.data.fingerprints import compute_fingerprints
from hybridtc.data.labelled_rows import LabelledRows
from hybridtc.errors import HybridtcError
from hybridtc.evaluation.evaluator import ClassificationEvaluator
from hybridtc.inference.predictor import Predictor
from hybridtc.utils.console import logger

Trial = dict[str, Any]

_LINE_PREFIX = b'{"key": "'
_METRICS = ("accuracy", "macro_f1", "macro_precision", "macro_recall")
_CALIBRATION_METRICS = ("calibration_error", "answered", "answered_precision")  # only a `Predictor` is calibrated
_AVERAGED_FIELDS = (
    "accuracy",
    "macro_f1",
    "validation",
    "calibration_error",
    "seconds",
    "texts_per_second",
    "megabytes",
)


class TrialStore:
    """A cache of trials by key, backed by an append-only JSON Lines file.

    Args:
        path: The file, which is created if it does not exist, or None to keep the trials in memory. Lines that an
            interrupted write truncated are ignored.

    Raises:
        HybridtcError: If `path` is not writable, or has a line that is not a trial.
    """

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.trials: dict[str, Trial] = {}
        if path is None:
            return
        _append_text(path, "")  # fail before any training if the file is not writable
        for line in path.read_bytes().splitlines():
            # The line may be truncated inside the prefix.
            if line.strip() and not _LINE_PREFIX.startswith(line[: len(_LINE_PREFIX)]):
                raise HybridtcError(f"{path} contains data other than results: choose another results file.")
            try:
                trial = json.loads(line)
            except ValueError:
                continue
            self.trials[trial["key"]] = trial

    def add(self, trial: Trial) -> None:
        """Store `trial`, whose first field must be `key`, and append it to the file."""
        self.trials[trial["key"]] = trial
        if self.path is not None:
            is_last_line_complete = self.path.read_bytes()[-1:] in (b"", b"\n")
            separator = "" if is_last_line_complete else "\n"
            _append_text(self.path, f"{separator}{json.dumps(trial)}\n")


def _append_text(path: Path, text: str) -> None:
    try:
        with path.open("a", encoding="utf-8", newline="\n") as file:
            file.write(text)
    except OSError as error:
        raise HybridtcError(f"{path} cannot be written ({error.strerror}): choose another results file.") from error


def run_trials(
    training_corpus: Corpus,
    test_corpus: Corpus,
    candidates: Sequence[Candidate],
    seeds: Iterable[int],
    store: TrialStore,
) -> Iterator[Trial]:
    """Yield a trial for each seed and classifier, training only the candidates that `store` lacks.

    The outer loop is over `seeds`, so that an interrupted run has results for every candidate.
    """
    data_digest = _compute_digest(
        [[corpus.compute_fingerprints().tolist(), corpus.labels] for corpus in (training_corpus, test_corpus)]
    )
    if training_corpus.unlabelled_texts:
        data_digest = _compute_digest([data_digest, compute_fingerprints(training_corpus.unlabelled_texts).tolist()])
    for seed in seeds:
        for candidate in candidates:
            keys = {
                name: _compute_digest([__version__, data_digest, candidate.identity, name, seed])
                for name in candidate.names
            }
            if any(key not in store.trials for key in keys.values()):
                logger.info("Training %s with seed %d.", candidate.names[0], seed)
                for fit_result in candidate.fit(training_corpus, seed):
                    metadata = {
                        "key": keys[fit_result.name],
                        "name": fit_result.name,
                        "data": training_corpus.name,
                        "rows": len(training_corpus),
                        "seed": seed,
                    }
                    store.add(metadata | _measure_classifier(fit_result, test_corpus))
            yield from (store.trials[key] for key in keys.values())


def _compute_digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]


def _measure_classifier(fit_result: FitResult, test_corpus: Corpus) -> dict[str, Any]:
    """Return the test metrics, the training time, the throughput and the size."""
    scorer = fit_result.scorer
    texts = list(test_corpus)
    evaluator = ClassificationEvaluator(scorer)
    evaluator.add(LabelledRows.from_columns(texts, test_corpus.labels))  # also the warm-up for the timed call
    metrics = evaluator.compute_metrics()

    start_time = time.perf_counter()
    scorer.predict_scores(texts)
    texts_per_second = len(texts) / (time.perf_counter() - start_time)

    metric_names = _METRICS + _CALIBRATION_METRICS if isinstance(scorer, Predictor) else _METRICS
    return {
        **{name: round(metrics[name], 5) for name in metric_names if metrics.get(name) is not None},
        "test_rows": len(texts),
        "seconds": round(fit_result.seconds, 1),
        "texts_per_second": round(texts_per_second),
        "megabytes": round(fit_result.megabytes, 2),
        "threads": torch.get_num_threads(),
        **fit_result.details,
    }


def summarize_trials(trials: Iterable[Trial]) -> list[dict[str, Any]]:
    """Return one summary per classifier name, with the means over its seeds.

    `seeds` is the number of trials, and `spread` is the standard deviation of the accuracy, or None for one trial.
    """
    trials_by_name = defaultdict(list)
    for trial in trials:
        trials_by_name[trial["name"]].append(trial)
    summaries = []
    for name, group in trials_by_name.items():
        samples = {
            field: [trial[field] for trial in group if trial.get(field) is not None] for field in _AVERAGED_FIELDS
        }
        means = {field: fmean(values) if values else None for field, values in samples.items()}
        accuracy_std = stdev(samples["accuracy"]) if len(group) > 1 else None
        summaries.append({"name": name, "seeds": len(group), **means, "spread": accuracy_std})
    return summaries
