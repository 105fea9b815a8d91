"""Tests that run scikit-learn's estimator checks and scorers."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import get_scorer
from sklearn.preprocessing import MultiLabelBinarizer
from sklearn.utils.estimator_checks import parametrize_with_checks
from synthetic_data import make_classifier, make_multi_label_data, make_topic_data

from hybridtc import TextClassifier

# docs/how-to/from-scikit-learn.md lists these.
INAPPLICABLE_CHECKS = {
    **dict.fromkeys(
        ("check_n_features_in", "check_n_features_in_after_fitting", "check_estimators_empty_data_messages"),
        "A text has no fixed number of features.",
    ),
    "check_classifiers_train": "It expects an error for another number of features.",
    **dict.fromkeys(("check_fit1d", "check_fit2d_predict1d"), "A one-dimensional X is a list of texts."),
    **dict.fromkeys(
        ("check_complex_data", "check_estimators_nan_inf"), "A number is read as a text, and NaN as blank."
    ),
}


def format_rows(matrix):
    """Convert each numeric row to a text, with one word per column that encodes the column and its binned value."""
    if sparse.issparse(matrix) or np.asarray(matrix).ndim != 2:
        return matrix
    bins = np.nan_to_num(np.asarray(matrix, float) * 2).clip(-12, 13).round().astype(int) + 12
    return [" ".join(f"{chr(97 + column % 26)}{chr(97 + value)}x" for column, value in enumerate(row)) for row in bins]


class NumericClassifier(TextClassifier):
    """An adapter for the estimator checks, which generate numeric data and skip string-only estimators."""

    def fit(self, X, y):
        return super().fit(format_rows(X), y)

    def _read_texts(self, X):
        return super()._read_texts(format_rows(X))

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = True
        tags.input_tags.one_d_array = False
        tags.input_tags.string = False
        return tags


@parametrize_with_checks(
    [NumericClassifier("fcn", "none", epochs=1, settings={"embedding_dim": 4, "refit": False, "adversarial": 0})],
    expected_failed_checks=lambda _: INAPPLICABLE_CHECKS,
    xfail_strict=True,
)
def test_estimator_check(estimator, check):
    check(estimator)


@pytest.mark.parametrize("labels", [("m", "z", "a"), (10, 30, 2)])
def test_classes_stay_sorted_when_warm_start_adds_a_label(labels):
    classifier = make_classifier(warm_start=True)
    classifier.fit(*make_topic_data(60, labels=labels[:2]))
    classifier.fit(*make_topic_data(120, seed=1, labels=labels))
    assert classifier.classes_.tolist() == sorted(labels)
    assert get_scorer("roc_auc_ovr")(classifier, *make_topic_data(60, seed=2, labels=labels)) > 0.99


def test_multi_label_classes_match_multi_label_binarizer():
    texts, labels = make_multi_label_data(300, 12)
    classifier = make_classifier().fit(texts, labels)
    binarizer = MultiLabelBinarizer().fit(labels)
    assert classifier.classes_.tolist() == binarizer.classes_.tolist()
    assert classifier.score(texts, binarizer.transform(labels), np.ones(300)) == classifier.score(texts, labels) > 0.9
