"""The recipe and the training pipeline, including edge cases of the data."""

import random

import numpy as np
import pytest
import torch
from sklearn.metrics import f1_score, recall_score
from synthetic_data import (
    FILLER_WORDS,
    SMALL_SETTINGS,
    TOPICS,
    make_classifier,
    make_multi_label_data,
    make_sentence,
    make_topic_data,
)

from hybridtc import HybridtcError, TextClassifier
from hybridtc.data.corpus import Corpus
from hybridtc.training.calibration import fit_blend
from hybridtc.training.optimizer import SparseRowAdamW
from hybridtc.training.options import TrainingOptions
from hybridtc.training.pipeline import train_network
from hybridtc.training.preparation import prepare_training
from hybridtc.training.recipe import DatasetStatistics, choose_recipe


def flatten_weights(classifier):
    return torch.cat([tensor.flatten().double() for tensor in classifier.model_.state_dict().values()])


def test_seed_determines_weights():
    first, same_seed, other_seed = (
        make_classifier("sa-sgru", 2, SMALL_SETTINGS, seed=seed).fit(*make_topic_data(60)) for seed in (0, 0, 1)
    )
    assert flatten_weights(first).equal(flatten_weights(same_seed))
    assert not first.model_.embedding.weight.equal(other_seed.model_.embedding.weight)


@pytest.mark.parametrize("model", ["sa-sgru", "smnn", "scnn"])
def test_paper_preset_disables_recipe_extensions(model):
    config = make_classifier(model, epochs=1, preset="paper").fit(*make_topic_data(60)).model_.config
    assert not (config.shortcut_buckets or config.word_dropout or config.abstain_on_unknown)
    assert config.calibration["temperature"] == 1
    assert config.recipe["embedding_learning_rate"] is None
    assert not config.recipe["adversarial"]


def test_recipe_depends_on_row_count_and_text_length():
    def create_recipe(row_count, text_length):
        statistics = DatasetStatistics(
            np.full(row_count, text_length), num_labels=4, multi_label=False, vector_coverage=1.0
        )
        return choose_recipe("sa-sgru", "default", statistics, {})

    tiny, large, long = create_recipe(100, 20), create_recipe(1_000_000, 20), create_recipe(25_000, 300)
    assert tiny.epochs > large.epochs
    assert tiny.batch_size < large.batch_size
    assert tiny.refit and not large.refit
    assert long.adversarial < large.adversarial < tiny.adversarial


def test_batch_size_may_exceed_row_count():
    texts, labels = make_topic_data(10)
    classifier = make_classifier("sa-sgru", 30, SMALL_SETTINGS | {"batch_size": 128, "batch_norm": True})
    assert classifier.fit(texts, labels, validation=make_topic_data(3, seed=1)).score(texts, labels) == 1


def test_final_batch_of_one_row_is_not_dropped():
    texts, labels = list("abcdefghi"), ["a", "b", "a"] * 3
    options = TrainingOptions(
        "sa-sgru", "none", "paper", settings={"epochs": 1, "batch_size": 8, "validation_share": 0}
    )
    plan = prepare_training(Corpus.from_arrays(texts, labels), options)
    trained_embedding = train_network(plan).model.embedding.weight.cpu()
    max_updates = (trained_embedding - plan.initial_state.model.embedding.weight).abs().amax(1)
    assert (max_updates[plan.initial_state.tokenizer.convert_tokens_to_ids(texts)] > 2e-5).all()


def test_overfitted_model_returns_valid_probabilities():
    texts, labels = make_topic_data(4)
    probabilities = make_classifier(epochs=60, settings={"learning_rate": 0.1}).fit(texts, labels).predict_proba(texts)
    assert probabilities.min() >= 0 and probabilities.max() <= 1
    np.testing.assert_allclose(probabilities.sum(1), 1, atol=1e-6)


def test_rows_sorted_by_label_reach_high_accuracy():
    rows = sorted(zip(*make_topic_data(300), strict=True), key=lambda row: row[1])
    classifier = make_classifier(epochs=15, settings={"shortcut": False, "embedding_dim": 100})
    assert classifier.fit(*zip(*rows, strict=True)).score(*make_topic_data(90, seed=1)) > 0.95


def measure_rare_label_recall(rare_row_count, **options):
    rng = random.Random(0)
    labels = ["sport"] * 49 * rare_row_count + ["food"] * rare_row_count
    texts = [make_sentence(TOPICS[label], rng) for label in labels]
    test_texts = [make_sentence(TOPICS[label], rng) for label in labels]
    return recall_score(labels, make_classifier(**options).fit(texts, labels).predict(test_texts), pos_label="food")


def test_rare_label_has_high_recall():
    assert measure_rare_label_recall(20) >= 0.9


def test_repeat_rare_raises_recall_of_very_rare_label():
    def measure_mean_recall(repeat_rare):
        settings = {"repeat_rare": repeat_rare, "shortcut": False}
        return np.mean([measure_rare_label_recall(8, seed=seed, epochs=7, settings=settings) for seed in range(3)])

    assert measure_mean_recall(repeat_rare=True) > measure_mean_recall(repeat_rare=False) + 0.1


def test_singleton_and_validation_only_labels_are_logged(caplog):
    texts, labels = make_topic_data(60)
    validation = ["a goal", "new"], ["sport", "unknown"]
    classifier = make_classifier().fit([*texts, "odd"], [*labels, "singleton"], validation)
    assert "'singleton'" in caplog.text
    assert "'unknown'" in caplog.text
    assert list(classifier.classes_) == ["food", "money", "singleton", "sport"]


def test_multi_label_f1_with_200_labels():
    classifier = make_classifier(epochs=2).fit(*make_multi_label_data(2500, 200))
    assert classifier.evaluate(*make_multi_label_data(300, 200, seed=1))["micro_f1"] > 0.8


def test_shortcut_respects_size_limit_with_2000_labels():
    labels = list(range(2000)) * 2
    texts = [f"item{label} {FILLER_WORDS[row % 7]}" for row, label in enumerate(labels)]
    settings = {"shortcut_megabytes": 20, "batch_size": 1024, "adversarial": 0, "validation_share": 0}
    classifier = make_classifier("fcn", 1, settings).fit(texts, labels)
    assert sum(tensor.nbytes for tensor in classifier.model_.shortcut.state_dict().values()) < 20.1e6
    assert f1_score(labels, classifier.predict(texts), average="micro") > 0.9


@pytest.mark.parametrize(
    ("texts", "labels", "message"),
    [
        (["a", "b"], ["x", "x"], "only one class, 'x'"),
        (["a", "b"], ["x"], "2 texts but 1 labels"),
        (["", " "], ["x", "y"], "Every text is empty"),
        (make_topic_data(50)[0], range(50), "looks like an id"),
        ([], [], "no labels"),
    ],
)
def test_invalid_data_is_rejected(texts, labels, message):
    with pytest.raises(HybridtcError, match=message):
        make_classifier().fit(texts, labels)


def test_non_finite_loss_raises_error():
    with pytest.raises(HybridtcError, match="lower learning_rate"):
        make_classifier(epochs=20, settings={"learning_rate": 1e4, "weight_decay": 1e4}).fit(*make_topic_data(60))


def test_fit_blend_recovers_temperature():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(5000, 4)) * 2
    targets = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    assert fit_blend([3 * logits], targets).weights[0] == pytest.approx(1 / 3, rel=0.06)


def test_fit_blend_gives_almost_no_weight_to_useless_probe():
    rng = np.random.default_rng(0)
    network, shortcut, probe = rng.normal(size=(3, 2000, 4)) * 2
    targets = (network + shortcut + rng.gumbel(size=network.shape)).argmax(1)
    assert fit_blend([network, shortcut, probe], targets).loss < fit_blend([network, shortcut], targets).loss + 4


def test_sparse_optimizer_matches_dense_adamw():
    sparse, dense = (torch.nn.Parameter(torch.ones(6, 3)) for _ in range(2))
    options = {"lr": 0.1, "betas": (0.0, 0.9), "weight_decay": 0.0}
    sparse_optimizer = SparseRowAdamW([sparse], **options)
    dense_optimizer = torch.optim.AdamW([dense], **options)
    for rows in ([0, 1], [1], [4], [0, 4, 5]):
        dense.grad = torch.zeros(6, 3).index_put((torch.tensor(rows),), torch.randn(len(rows), 3))
        sparse_optimizer.row_gradient = dense.grad.to_sparse(1)
        sparse_optimizer.step()
        dense_optimizer.step()
    torch.testing.assert_close(sparse, dense)


def test_corpus_of_two_distinct_texts_is_learnable():
    classifier = make_classifier().fit(["good", "bad"] * 20, ["yes", "no"] * 20)
    assert classifier.decide(["good", "bad", "", "?"]) == ["yes", "no", None, None]


def test_default_settings_reach_high_accuracy():
    assert TextClassifier(vectors="none", epochs=3).fit(*make_topic_data(60)).score(*make_topic_data(30, seed=1)) > 0.9
