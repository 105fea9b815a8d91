"""The probe, the labels' names, cross-validation, and the last epochs on the validation rows."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from synthetic_data import TOPICS, make_classifier, make_topic_data, write_static_model

from hybridtc.data.corpus import Corpus
from hybridtc.data.problem_type import ProblemType
from hybridtc.training.linear_model import fit_linear_model
from hybridtc.training.options import TrainingOptions
from hybridtc.training.pipeline import train_network
from hybridtc.training.preparation import prepare_training

UNTRAINED_NETWORK = {"learning_rate": 0, "embedding_learning_rate": 0}


@pytest.fixture
def static_model(tmp_path):
    return write_static_model(tmp_path / "static")


@pytest.mark.parametrize("multi_label", [False, True])
def test_logistic_regression_matches_scikit_learn(multi_label):
    rng = np.random.default_rng(0)
    features, weights = rng.normal(1, 1, (300, 6)).astype(np.float32), np.tile([0.5, 1.5], 150)
    labels = (features[:, :3] + rng.normal(size=(300, 3))).argmax(1)
    problem_type = ProblemType.MULTI_LABEL if multi_label else ProblemType.SINGLE_LABEL
    model = fit_linear_model(features, np.eye(3)[labels], weights, problem_type, regularization=0.5)
    expected = LogisticRegression(alpha=0.5, tol=1e-8)
    expected.fit(features, labels == 0 if multi_label else labels, weights)
    np.testing.assert_allclose(model.weight.T[: len(expected.coef_)], expected.coef_, atol=5e-3)


def test_probe_classifies_words_that_no_training_text_has(static_model):
    classifier = make_classifier(vectors=static_model, settings=UNTRAINED_NETWORK)
    classifier.fit(*make_topic_data(30, labels=(0, 1, 2)))
    assert classifier.predict([f"unseen{topic}" for topic in TOPICS]).tolist() == [0, 1, 2]


def test_label_names_decide_when_rows_do_not(static_model):
    classifier = make_classifier(vectors=static_model, settings=UNTRAINED_NETWORK)
    classifier.fit(["the film", "the film", "the film"] * 2, ["FoodNews", "money_news", "Sport news"] * 2)
    assert classifier.predict(["bread", "bank", "goal"]).tolist() == ["FoodNews", "money_news", "Sport news"]


def test_folds_are_disjoint_and_keep_duplicates_together():
    texts, labels = make_topic_data(60)
    plan = prepare_training(Corpus(texts * 2, labels * 2), TrainingOptions("scnn", "none"))
    assert len(plan.split.folds) == 4
    assert len(plan.split.validation) >= 100
    for training, validation in plan.split.folds:
        assert not set(training.rows % 60) & set(validation.rows % 60)
    merged_rows = plan.split.merge_folds([fold.validation.rows for fold in plan.split.folds])
    assert merged_rows.tolist() == sorted(set(plan.split.validation.rows))


def test_cross_validation_does_not_score_memorized_labels():
    classifier = make_classifier(epochs=20, settings={"refit": True}).fit(*make_topic_data(90, noise=1.0))
    calibration = classifier.model_.config.calibration
    lower_bound, upper_bound = calibration["score_interval"]
    assert calibration["scores"]["rows"] > 80
    assert lower_bound < calibration["scores"]["accuracy"] < upper_bound < 0.6


def test_summary_prints_folds_and_interval(cli, data):
    summary = cli("train", data, "-o", "model", "--model", "scnn", "--vectors", "none", "--epochs", 2).stdout
    assert "cross-validation in 4 folds" in summary
    assert "95% interval" in summary


@pytest.mark.parametrize("options", [{"precision": 0.8}, {"settings": {"validation_share": 0.3}}])
def test_precision_or_explicit_fraction_selects_one_validation_set(options):
    plan = prepare_training(Corpus(*make_topic_data(120)), TrainingOptions("scnn", "none", **options))
    assert plan.recipe.folds == 1


def test_refit_updates_words_that_only_validation_rows_have():
    texts = [chr(0x4E00 + index) for index in range(60)]
    options = TrainingOptions("scnn", "none", settings={"folds": 1, "epochs": 5, "word_dropout": 0})
    plan = prepare_training(Corpus(texts, [0, 1] * 30), options)
    updates = train_network(plan).model.embedding.weight.cpu() - plan.initial_state.model.embedding.weight
    assert updates[plan.split.validation.gather_texts().ids].abs().amax(1).min() > 1e-4
