"""A saved plan predicts without torch, and one that is stale, damaged or hostile does no harm."""

import dataclasses
import json
import pickle
import random
import shutil

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from synthetic_data import make_topic_data, run_python

from hybridtc import TextClassifier
from hybridtc.inference.engine import Engine
from hybridtc.inference.graph import PlanError
from hybridtc.inference.operators import OPERATORS
from hybridtc.inference.plan import Plan, get_plan_context
from hybridtc.inference.saved_model import SavedPredictor
from hybridtc.serialization.loading import load_predictor
from hybridtc.testing.model_tester import ModelTester

TEXTS = make_topic_data(20, seed=5, noise=0.5)[0]


@pytest.fixture
def directory(saved_model, tmp_path):
    return shutil.copytree(saved_model, tmp_path / "model")


def read_plan(directory):
    context = get_plan_context(json.loads((directory / "config.json").read_bytes()))
    return Plan.from_json((directory / "plan.json").read_bytes(), context), context


def test_prediction_imports_neither_torch_nor_transformers(classifier, saved_model, data, tmp_path):
    script = """if True:
        import json, pickle, sys
        from hybridtc import TextClassifier
        from hybridtc.cli import app

        model, data, output, *texts = sys.argv[1:]
        app(["predict", model, data, "-o", output], standalone_mode=False)
        app(["evaluate", model, data, "--report", output + ".html"], standalone_mode=False)
        app(["explain", model, "soup and bread"], standalone_mode=False)
        classifier = pickle.loads(pickle.dumps(TextClassifier.from_pretrained(model)))
        classifier.predict(texts), classifier.decide(texts), classifier.explain(texts[0]), repr(classifier)
        probabilities = classifier.predict_proba(texts)
        assert not {"torch", "transformers"} & set(sys.modules)
        print(json.dumps(probabilities.tolist()))
    """
    output = run_python("-c", script, saved_model, data, tmp_path / "out.parquet", *TEXTS)
    np.testing.assert_allclose(json.loads(output.splitlines()[-1]), classifier.predict_proba(TEXTS), atol=1e-6)


def test_torch_model_loads_on_first_use_after_the_directory_is_deleted(classifier, directory):
    loaded = TextClassifier.from_pretrained(directory)
    shutil.rmtree(directory)
    assert "model_" not in vars(pickle.loads(pickle.dumps(loaded)))
    assert loaded.model_.embedding.weight.equal(classifier.model_.embedding.weight)
    assert loaded.tokenizer_.get_vocab() == classifier.tokenizer_.get_vocab()

    loaded.model_.config.calibration["temperature"] = 1e6
    np.testing.assert_allclose(loaded.predict_proba(TEXTS), 1 / 3, atol=1e-3)


def test_assigned_model_replaces_the_saved_one(classifier, saved_model):
    loaded = TextClassifier.from_pretrained(saved_model)
    loaded.model_ = pickle.loads(pickle.dumps(classifier.model_))
    loaded.model_.config.max_length = 1
    first_words = [text.split()[0] for text in TEXTS]
    np.testing.assert_allclose(loaded.predict_proba(TEXTS), classifier.predict_proba(first_words), atol=1e-4)


def test_edited_config_makes_the_plan_stale(classifier, directory, caplog):
    config = json.loads((directory / "config.json").read_bytes())
    (directory / "config.json").write_text(json.dumps(config | {"max_length": 1}))
    actual = load_predictor(directory).predict_scores(TEXTS)
    np.testing.assert_allclose(actual, classifier.predict_proba([text.split()[0] for text in TEXTS]), atol=1e-4)
    assert "plan.json" in caplog.text


def test_reformatted_config_keeps_the_plan(directory):
    (directory / "config.json").write_text(json.dumps(json.loads((directory / "config.json").read_bytes())))
    assert isinstance(load_predictor(directory), SavedPredictor)


@pytest.mark.parametrize(
    "damage",
    [lambda text: text.replace('"relu"', '"tanh"'), lambda text: text[:200], lambda _: "[]", lambda _: "[" * 10**5],
    ids=["changed operator", "truncated", "wrong type", "deeply nested"],
)
def test_damaged_plan_is_rebuilt(classifier, directory, damage):
    (directory / "plan.json").write_text(damage((directory / "plan.json").read_text()))
    predictor = load_predictor(directory)
    assert not isinstance(predictor, SavedPredictor)
    np.testing.assert_allclose(predictor.predict_scores(TEXTS), classifier.predict_proba(TEXTS), atol=1e-6)


def test_saving_a_model_without_a_plan_removes_the_earlier_plan(classifier, directory):
    pickle.loads(pickle.dumps(classifier.model_)).bfloat16().save_pretrained(directory)
    assert not (directory / "plan.json").exists()


def test_plan_is_pushed_and_downloaded(classifier, hub):
    classifier.push_to_hub("org/with-plan")
    assert isinstance(load_predictor("org/with-plan"), SavedPredictor)


@pytest.mark.parametrize("slot", [-1, 2**30])
def test_slot_outside_the_shortcut_is_refused(saved_model, slot):
    weights = load_file(saved_model / "model.safetensors")
    weights["shortcut.slots"][3] = slot
    with pytest.raises(PlanError, match="a slot is outside"):
        Engine(read_plan(saved_model)[0], weights)


@pytest.mark.parametrize("changes", [{"vocab_size": 5}, {"vocab_size": 10**12}, {"logits": 1}, {"unk_token_id": "a"}])
def test_invalid_plan_with_a_valid_checksum_is_rebuilt(directory, changes):
    plan, context = read_plan(directory)
    (directory / "plan.json").write_text(dataclasses.replace(plan, **changes).to_json(context))
    assert not isinstance(load_predictor(directory), SavedPredictor)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # a mutated plan may divide by zero
@pytest.mark.parametrize("model_type", ["sa-sgru", "smnn", "scnn", "dpcnn", "text-transformer"])
def test_mutated_plan_is_refused_or_gives_a_row_for_each_text(model_type):
    settings = {"shortcut_buckets": 64, "shortcut_features": 30, "first_stage_dim": 4, "abstain_on_unknown": True}
    small_sizes = {"hidden_size": 8, "num_filters": 8, "num_blocks": 2, "head_size": 4, "attention_window": 16}
    model = ModelTester(model_type, settings | small_sizes).create_trained_model()
    plan, weights = model.get_engine().plan, {name: tensor.numpy() for name, tensor in model.state_dict().items()}
    ids, offsets, rng = np.arange(2, 42), np.array([0, 0, 1, 40]), random.Random(0)
    scalars = [-1, 0, 1, 3, 10**9, 0.5, None, True, "text", [], {"shape": [10**6, 10**6], "values": [1]}]

    def mutate(argument, index):
        if isinstance(argument, list) and rng.random() < 0.8:
            position = rng.randrange(len(argument))
            return [mutate(item, index) if each == position else item for each, item in enumerate(argument)]
        if isinstance(argument, str):
            return rng.choice(list(OPERATORS))
        replacements = {"value": rng.randrange(index + 1)}, {"weight": rng.choice(list(weights))}, rng.choice(scalars)
        return rng.choice(replacements)

    refused_count = 0
    for _ in range(150):
        operations, index = list(plan.operations), rng.randrange(1, len(plan.operations))
        operations[index] = mutate(operations[index], index)
        try:
            engine = Engine(dataclasses.replace(plan, operations=operations), weights)
            logits = engine.compute_logits(ids, offsets)
        except PlanError:
            refused_count += 1
        else:
            assert logits.shape == (3, engine.label_count) and logits.dtype == np.float32
    assert 50 < refused_count < 150


def test_model_that_first_loads_in_inference_mode_follows_a_weight_edit(saved_model):
    loaded = TextClassifier.from_pretrained(saved_model)
    with torch.inference_mode():
        model = loaded.model_
        loaded.predict(TEXTS)
        model.head[1].bias[2] += 1000
        assert set(loaded.predict(TEXTS)) == {"sport"}


def test_renamed_label_is_predicted(saved_model):
    loaded = TextClassifier.from_pretrained(saved_model)
    loaded.model_.config.id2label[0] = "meals"
    assert loaded.predict(["soup and bread"]).tolist() == ["meals"] and "meals" in loaded.classes_
