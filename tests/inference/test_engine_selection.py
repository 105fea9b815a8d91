"""When `forward` runs the engine, when it runs torch, and how many threads prediction uses."""

import copy
import threading

import numpy as np
import pytest
import torch
from synthetic_data import make_topic_data, run_python
from torch import nn

import hybridtc
from hybridtc.layers import max_pool
from hybridtc.serialization.loading import load_predictor
from hybridtc.testing.model_tester import ModelTester, make_token_ids, pad_inputs, predict_probabilities

INPUTS = pad_inputs(make_token_ids(9, 4))


class ScaledModel(hybridtc.TextModel):
    """An unregistered architecture whose output depends on a plain attribute."""

    scale = 1.0

    def build(self, config):
        return config.embedding_dim

    def encode(self, batch):
        return max_pool(batch) * self.scale


def assert_matches_reference(model):
    reference = copy.deepcopy(model)
    reference.tuned = False
    expected = predict_probabilities(reference, **INPUTS)
    torch.testing.assert_close(predict_probabilities(model, **INPUTS), expected, atol=1e-4, rtol=0)


def create_warm_model(model_class=ScaledModel):
    model = model_class(hybridtc.TextModelConfig(vocab_size=200, embedding_dim=8, num_labels=3)).eval()
    nn.init.normal_(model.embedding.weight)
    predict_probabilities(model, **INPUTS)
    return model


def test_engine_is_reused_while_the_model_is_unchanged():
    model = create_warm_model()
    assert model.get_engine() is model.eval().get_engine() is not None


@pytest.mark.parametrize(
    "change",
    [
        lambda model: setattr(model, "scale", 5.0),
        lambda model: setattr(model, "scale", torch.linspace(0, 9, 8)),
        lambda model: setattr(model.config, "max_length", 2),
        lambda model: model.head.__setitem__(1, nn.Linear(8, 3).eval()),
        lambda model: model.head.register_forward_hook(lambda module, inputs, output: -output),
    ],
    ids=["attribute", "tensor attribute", "config", "submodule", "hook"],
)
def test_change_after_the_first_call_takes_effect(change):
    model = create_warm_model()
    before = predict_probabilities(model, **INPUTS)
    change(model)
    assert not torch.allclose(predict_probabilities(model, **INPUTS), before, atol=1e-3)
    assert_matches_reference(model)


def test_hook_receives_tensors_and_its_removal_restores_the_engine():
    model, outputs = create_warm_model(), []
    with model.head.register_forward_hook(lambda module, inputs, output: outputs.append(output)):
        predict_probabilities(model, **INPUTS)
    assert [output.shape for output in outputs] == [(2, 3)]
    assert model.get_engine() is not None


def test_dropout_in_training_mode_stays_random():
    model = ModelTester("text-cnn", {}).create_trained_model()
    predict_probabilities(model, **INPUTS)
    model.head[0].train()
    assert not predict_probabilities(model, **INPUTS).equal(predict_probabilities(model, **INPUTS))


def test_fused_step_after_a_prediction_between_forward_and_backward_is_detected():
    model = create_warm_model()
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.5, fused=True)
    loss = model(**INPUTS, labels=torch.tensor([0, 1])).loss
    predict_probabilities(model, **INPUTS)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    assert_matches_reference(model)


def test_architecture_that_reads_padded_vectors_runs_through_torch():
    class PaddedModel(ScaledModel):
        def encode(self, batch):
            return batch.vectors.sum(1)

    model = create_warm_model(PaddedModel)
    assert model.get_engine() is None
    assert_matches_reference(model)


def test_architecture_that_stores_an_activation_runs_in_every_call():
    class RecordingModel(ScaledModel):
        def encode(self, batch):
            self.features = max_pool(batch)
            return self.features

    model = create_warm_model(RecordingModel)
    predict_probabilities(model, **pad_inputs(make_token_ids(1, 2, 3)))
    assert model.features.shape == (3, 8)


def test_overridden_forward_gets_no_engine():
    class NegatedModel(ScaledModel):
        def forward(self, **inputs):
            output = super().forward(**inputs)
            output.logits = -output.logits
            return output

    assert create_warm_model(NegatedModel).get_engine() is None


def test_compilation_leaves_the_random_state_unchanged():
    model = ModelTester("scnn", {}).create_trained_model()
    state = torch.get_rng_state()
    assert model.get_engine() is not None
    assert torch.get_rng_state().equal(state)


@pytest.mark.parametrize("thread_count", [1, 3])
def test_thread_count_limits_the_threads_and_changes_no_score(saved_model, thread_count):
    predictor, texts, thread_ids = load_predictor(saved_model), make_topic_data(20_000)[0], set()
    expected = predictor.map_logits(texts, lambda logits: logits)
    predictor.thread_count = thread_count
    actual = predictor.map_logits(texts, lambda logits: (thread_ids.add(threading.get_ident()), logits)[1])
    np.testing.assert_array_equal(actual, expected)
    assert min(thread_count, 2) <= len(thread_ids) <= thread_count


def test_default_thread_count_follows_the_environment_and_then_torch():
    script = """if True:
        from hybridtc.kernels.parallel import get_default_thread_count
        print(get_default_thread_count())
        import torch
        torch.set_num_threads(5)
        print(get_default_thread_count())
    """
    assert run_python("-c", script, OMP_NUM_THREADS="3").split() == ["3", "5"]
