"""Labelling texts from a few labelled ones, by the structure that all of them have in an embedding space.

Each embedding is averaged with its neighbors' (Gasteiger et al. 2019), and a linear model on the result is
refitted on its own sharpened predictions. Nothing assumes that the classes have equal sizes.
"""

import numpy as np
from scipy import sparse
from sklearn.neighbors import kneighbors_graph
from sklearn.preprocessing import normalize

from hybridtc.data.problem_type import ProblemType
from hybridtc.embeddings.vectors import find_principal_components
from hybridtc.training.linear_model import fit_linear_model, get_regularization

_FEATURE_DIM = 256
_NEIGHBOR_COUNT = 10
_NEIGHBOR_WEIGHT, _PROPAGATION_STEPS = 0.65, 5
_SELF_TRAINING_ROUNDS, _ITERATIONS_PER_ROUND = 3, 12
_SHARPENING = 2.0
_UNLABELLED_WEIGHT = 2.0  # of all unlabelled rows together, relative to all labelled rows
_REGULARIZATION_FACTOR = 1 / 3  # averaging shortens the embeddings
_OUTLIER_FRACTION = 0.05  # of the texts from the labelled texts' own distribution


def select_similar_texts(labelled: np.ndarray, unlabelled: np.ndarray) -> np.ndarray:
    """Return a mask of the `unlabelled` embeddings that could be from the distribution of the `labelled` ones.

    A linear discriminant separates the two sets. The threshold is a low quantile of the labelled rows' own scores,
    each of which is computed without its row.
    """
    mean = unlabelled.mean(0)
    labelled, unlabelled = labelled - mean, unlabelled - mean
    covariance = unlabelled.T @ unlabelled / len(unlabelled)
    covariance += (covariance.diagonal().mean() + 1e-6) * np.eye(len(mean), dtype=np.float32)
    directions = np.linalg.solve(covariance, labelled.T).T
    total = directions.sum(0)
    labelled_scores = (labelled * (total - directions)).sum(1) / max(len(labelled) - 1, 1)
    return unlabelled @ total / len(labelled) >= np.quantile(labelled_scores, _OUTLIER_FRACTION)


def smooth_embeddings(embeddings: np.ndarray) -> np.ndarray:
    """Return `[texts, features]`: the main components of `embeddings`, propagated over the nearest-neighbor graph."""
    features = normalize(embeddings)
    features -= features.mean(0)
    features = features @ find_principal_components(features, _FEATURE_DIM)
    neighbors = kneighbors_graph(normalize(features), min(_NEIGHBOR_COUNT, len(features) - 1))
    adjacency = sparse.csr_array(normalize(neighbors + neighbors.T, "l1"), dtype=np.float32)
    smoothed = features
    for _ in range(_PROPAGATION_STEPS):
        smoothed = (1 - _NEIGHBOR_WEIGHT) * features + _NEIGHBOR_WEIGHT * (adjacency @ smoothed)
    return smoothed


def propagate_labels(
    features: np.ndarray, rows: np.ndarray, row_targets: np.ndarray, weights: np.ndarray, problem_type: ProblemType
) -> np.ndarray:
    """Return `[texts, labels]` logits for all `features`, given the targets and `weights` of some `rows`."""
    regularization = _REGULARIZATION_FACTOR * get_regularization(row_targets.shape[1])
    model = fit_linear_model(features[rows], row_targets, weights, problem_type, regularization)
    row_weights = np.full(len(features), min(_UNLABELLED_WEIGHT * len(rows) / len(features), 1))
    row_weights[rows] = weights
    # Sharpening would erase a rare tag, and has no meaning for a number.
    for _ in range(_SELF_TRAINING_ROUNDS if problem_type is ProblemType.SINGLE_LABEL else 0):
        targets = problem_type.compute_scores(_SHARPENING * model.compute_logits(features))
        targets[rows] = row_targets
        model = fit_linear_model(
            features, targets, row_weights, problem_type, regularization, max_iterations=_ITERATIONS_PER_ROUND
        )
    return model.compute_logits(features)
