"""Tests that require a CUDA GPU. If one is available, the rest of the suite also trains on it."""

import copy
import pickle

import numpy as np
import pytest
import torch
from synthetic_data import make_classifier, make_topic_data, run_python

from hybridtc.data.corpus import Corpus
from hybridtc.models.predictor import ModelPredictor, compute_logits
from hybridtc.models.registry import ARCHITECTURES
from hybridtc.testing.model_tester import (
    REFERENCE_TOLERANCE,
    ModelTester,
    assert_close,
    make_token_ids,
    make_training_batch,
    pad_inputs,
    predict_probabilities,
)
from hybridtc.text.packed_ids import PackedTokenIds
from hybridtc.training.options import TrainingOptions
from hybridtc.training.pipeline import train_model

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a CUDA GPU")
MODEL_TYPES = ["sa-sgru", "smnn", "scnn"]
DEVICE_MISMATCH_MESSAGE = "The CUDA and CPU probabilities differ."


def move_to_cuda(inputs):
    return {name: value.cuda() for name, value in inputs.items()}


@pytest.mark.parametrize("model_type", ARCHITECTURES)
@pytest.mark.parametrize(("tf32", "tolerance"), [(False, REFERENCE_TOLERANCE), (True, 2e-3)])
def test_cuda_probabilities_match_cpu(model_type, tf32, tolerance, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", tf32)
    model = ModelTester(model_type, {"embedding_dim": 128}).create_trained_model()
    model.tuned = False
    inputs = pad_inputs(make_token_ids(0, 1, 2, 5, 17, 300, *range(20, 80)))
    expected = predict_probabilities(model, **inputs)
    actual = predict_probabilities(model.cuda(), **move_to_cuda(inputs)).cpu()
    assert_close(actual, expected, tolerance, DEVICE_MISMATCH_MESSAGE)


@pytest.mark.parametrize("model_type", MODEL_TYPES)
def test_cuda_probabilities_match_cpu_for_150000_tokens(model_type):
    model = ModelTester(model_type, {}).create_trained_model()
    sequences = [sequence.int().numpy() for sequence in make_token_ids(150_000, 3)]
    token_ids = PackedTokenIds.concatenate(sequences, [len(sequence) for sequence in sequences])
    expected = torch.from_numpy(compute_logits(model, token_ids)).softmax(1)
    actual = torch.from_numpy(compute_logits(model.cuda(), token_ids)).softmax(1)
    assert_close(actual, expected, 2e-3, DEVICE_MISMATCH_MESSAGE)


@pytest.mark.parametrize("model_type", MODEL_TYPES)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_mixed_precision_matches_float32_and_has_finite_gradients(model_type, dtype):
    model = ModelTester(model_type, {}).create_trained_model().cuda()
    inputs = move_to_cuda(pad_inputs(make_token_ids(0, 1, 17, 300)))
    expected = predict_probabilities(model, **inputs)
    actual = predict_probabilities(copy.deepcopy(model).to(dtype), **inputs)
    assert_close(actual, expected, 0.1, f"The probabilities of {dtype} and float32 weights differ.")
    with torch.autocast("cuda", dtype):
        actual = predict_probabilities(model, **inputs)
        assert_close(actual, expected, 0.05, f"The probabilities under {dtype} autocast differ from float32.")
        loss = model.train()(**move_to_cuda(make_training_batch())).loss
    loss.backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@pytest.mark.parametrize(
    ("model_type", "settings"), [("sa-sgru", {"skip": False}), ("smnn", {}), ("scnn", {"average_probabilities": False})]
)
def test_float16_weights_score_a_text_longer_than_the_float16_maximum(model_type, settings):
    model = ModelTester(model_type, settings).create_trained_model().cuda()
    inputs = move_to_cuda(pad_inputs(make_token_ids(70_000, 3)))
    expected = predict_probabilities(model, **inputs)
    actual = predict_probabilities(model.half(), **inputs)
    assert_close(actual, expected, 5e-3, "The float16 and float32 probabilities differ.")


@pytest.mark.parametrize("model_type", MODEL_TYPES)
def test_gradients_flow_in_evaluation_mode(model_type):
    model = ModelTester(model_type, {}).create_trained_model().cuda()
    model(**move_to_cuda(make_training_batch())).loss.backward()
    assert model.embedding.weight.grad.any()


@pytest.mark.parametrize("model_type", MODEL_TYPES)
def test_training_is_deterministic_for_a_fixed_seed(model_type):
    first, second = (
        make_classifier(model_type, 3, {"embedding_dim": 100}).fit(*make_topic_data(600, noise=0.3)) for _ in range(2)
    )
    torch.testing.assert_close(first.model_.state_dict(), second.model_.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("model_type", MODEL_TYPES)
@pytest.mark.parametrize(("argument", "dtype"), [("bf16", torch.bfloat16), ("fp16", torch.float16)])
def test_default_recipe_trains_in_mixed_precision(model_type, argument, dtype):
    autocast_dtypes = set()

    def record_autocast_dtype(module, inputs, output):
        if module.training and torch.is_autocast_enabled("cuda"):
            autocast_dtypes.add(torch.get_autocast_dtype("cuda"))

    with torch.nn.modules.module.register_module_forward_hook(record_autocast_dtype):
        options = TrainingOptions(model_type, vectors="none", arguments={argument: True})
        model, tokenizer = train_model(Corpus.from_arrays(*make_topic_data(300)), options)
    assert autocast_dtypes == {dtype}
    assert all(parameter.is_cpu and parameter.dtype == torch.float32 for parameter in model.parameters())
    assert all(tensor.isfinite().all() for tensor in model.state_dict().values())

    model.shortcut = None  # the shortcut is fitted on the CPU, and would classify these texts without the network
    test_texts, test_labels = make_topic_data(300, seed=1)
    predictor = ModelPredictor(model, tokenizer)
    assert (predictor.predict_scores(test_texts).argmax(1) == predictor.labels.encode(test_labels)).mean() > 0.95


def test_classifier_predicts_on_the_device_of_its_model(classifier):
    texts, _ = make_topic_data(70_000)
    cuda_classifier = copy.deepcopy(classifier)
    cuda_classifier.model_.to("cuda")
    np.testing.assert_allclose(cuda_classifier.predict_proba(texts), classifier.predict_proba(texts), atol=2e-3)
    assert cuda_classifier.predict_proba([]).shape == (0, 3)
    assert cuda_classifier.explain(texts[0]).label == classifier.explain(texts[0]).label


def test_classifier_trained_on_cuda_unpickles_without_cuda(classifier, tmp_path):
    path = tmp_path / "classifier.pickle"
    path.write_bytes(pickle.dumps(classifier))
    script = "import pickle, sys; print(*pickle.load(open(sys.argv[1], 'rb')).predict_proba(['soup and bread'])[0])"
    output = run_python("-c", script, path, CUDA_VISIBLE_DEVICES="")
    np.testing.assert_allclose(
        np.array(output.split(), float), classifier.predict_proba(["soup and bread"])[0], atol=2e-3
    )
