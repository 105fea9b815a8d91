"""Measure `audit`, `suggest` and the baseline gate, on banking77.

python examples/benchmarks/data_loop.py --data CORPORA
"""

import argparse
from pathlib import Path

import numpy as np
from harness import Table, load_or_train_classifier, read_corpus, run_parts, sample_rows
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize
from timing import Timer

from hybridtc import TextClassifier, audit_labels

FLIPPED_FRACTION = 0.05
SEEDS = (0, 1, 2)
INITIAL_ROWS_PER_CLASS, ROUND_COUNT, ROWS_PER_ROUND = 5, 3, 200


def read_rows(args: argparse.Namespace) -> tuple[np.ndarray, np.ndarray]:
    train_set, _ = read_corpus(args.data, "banking77")
    return np.array(train_set.texts, object), np.array(train_set.labels)


def flip_labels(texts: np.ndarray, labels: np.ndarray, to_similar: bool, seed: int) -> np.ndarray:
    """Return `labels` with some replaced: by any other label, or by the one with the nearest TF-IDF centroid."""
    rng, (names, ids) = np.random.default_rng(seed), np.unique(labels, return_inverse=True)
    rows = rng.permutation(len(ids))[: round(FLIPPED_FRACTION * len(ids))]
    if to_similar:
        centroids = normalize(np.eye(len(names))[ids].T @ TfidfVectorizer().fit_transform(texts))
        ids[rows] = (centroids @ centroids.T - np.eye(len(names))).argmax(1)[ids[rows]]
    else:
        ids[rows] = (ids[rows] + rng.integers(1, len(names), len(rows))) % len(names)
    return names[ids]


def measure_audit(args: argparse.Namespace, directory: Path) -> Table:
    yield ["5% of labels flipped to", "in the top 5%", "in the top 10%", "flagged rows", "of those, flipped", "seconds"]
    texts, labels = read_rows(args)
    for name, to_similar in (("a random label", False), ("the most similar label", True)):
        noisy_labels = flip_labels(texts, labels, to_similar, seed=0)
        with Timer() as timer:
            rows = audit_labels(texts, noisy_labels, args.vectors).rows
        is_flipped = (noisy_labels != labels)[[row["row"] - 1 for row in rows]]
        is_flagged, count = np.array([row["likely_error"] for row in rows]), is_flipped.sum()
        recalls = [f"{is_flipped[: factor * count].sum() / count:.1%}" for factor in (1, 2)]
        yield [name, *recalls, is_flagged.sum(), f"{is_flipped[is_flagged].mean():.1%}", f"{timer.seconds:.0f}"]
    with Timer() as timer:
        TextClassifier(vectors=args.vectors).fit(texts, noisy_labels)
    yield ["one training run, for comparison", "", "", "", "", f"{timer.seconds:.0f}"]


def measure_suggestions(args: argparse.Namespace, directory: Path) -> Table:
    yield [
        "seed",
        "five rows a class",
        f"+ {ROUND_COUNT * ROWS_PER_ROUND} random rows",
        f"+ {ROUND_COUNT} × {ROWS_PER_ROUND} suggested rows",
    ]
    (texts, labels), test_set, results = read_rows(args), read_corpus(args.data, "banking77")[1], []
    for seed in SEEDS:
        classifier, order = (
            TextClassifier(vectors=args.vectors, seed=seed),
            np.random.default_rng(seed).permutation(len(texts)),
        )
        rows = np.concatenate([order[labels[order] == label][:INITIAL_ROWS_PER_CLASS] for label in np.unique(labels)])
        random_rows = np.append(rows, order[~np.isin(order, rows)][: ROUND_COUNT * ROWS_PER_ROUND])
        random_score = classifier.fit(texts[random_rows], labels[random_rows]).score(test_set.texts, test_set.labels)
        initial_score = classifier.fit(texts[rows], labels[rows]).score(test_set.texts, test_set.labels)
        for _ in range(ROUND_COUNT):
            rows = np.append(rows, classifier.suggest(texts, ROWS_PER_ROUND))
            classifier.fit(texts[rows], labels[rows])
        results.append([initial_score, random_score, classifier.score(test_set.texts, test_set.labels)])
        yield [seed, *(f"{100 * score:.1f}" for score in results[-1])]
    yield ["mean", *(f"{100 * score:.1f}" for score in np.mean(results, 0))]


def measure_gate(args: argparse.Namespace, directory: Path) -> Table:
    yield ["against the default model", "difference in accuracy", "95% interval", "verdict"]
    train_set, test_set = read_corpus(args.data, "banking77")
    baseline = load_or_train_classifier(args, "banking77", "sa-sgru")
    for name, corpus in (
        ("a quarter of the rows", sample_rows(train_set, len(train_set) // 4)),
        ("another seed", train_set),
    ):
        classifier = TextClassifier(vectors=args.vectors, seed=1).fit(corpus.texts, corpus.labels)
        results = classifier.evaluate(test_set.texts, test_set.labels, baseline=baseline)["baseline"]
        difference, (low, high) = (
            100 * np.array(results["metrics"]["accuracy"][key]) for key in ("difference", "interval")
        )
        yield [name, f"{difference:+.1f}", f"{low:+.1f} to {high:+.1f}", results["verdict"]]


PARTS = {"audit": measure_audit, "suggestions": measure_suggestions, "gate": measure_gate}

if __name__ == "__main__":
    run_parts(__doc__, PARTS)
