"""Parameter counts from the papers, the skip gate, truncation and input validation."""

import pytest
import torch

import hybridtc
from hybridtc.testing.model_tester import (
    VOCAB_SIZE,
    ModelTester,
    make_labelled_batch,
    make_token_ids,
    pad_inputs,
    predict_probabilities,
    run_training_step,
)


@pytest.mark.parametrize(
    ("settings", "expected_count"),
    [
        ({"embedding_dim": 16, "num_labels": 6}, 84_102),
        ({"embedding_dim": 16, "num_labels": 5}, 83_909),
        ({"embedding_dim": 20, "num_labels": 2}, 103_466),
        ({"embedding_dim": 20, "num_labels": 2, "sigmoid": True}, 103_273),
    ],
)
def test_scnn_parameter_count_matches_paper(settings, expected_count):
    model = hybridtc.ScnnForSequenceClassification(hybridtc.ScnnConfig(vocab_size=5000, **settings))
    assert model.num_parameters() == expected_count


@pytest.mark.parametrize(
    ("model_type", "settings", "expected_count"),
    [
        ("fcn", {}, 83_046),
        ("text-rnn", {"cell": "gru", "hidden_sizes": [32, 64]}, 104_006),
        # The paper's RNN and LSTM layers have one bias vector per gate, whereas PyTorch's have two.
        ("text-rnn", {"cell": "rnn", "hidden_sizes": [32, 64]}, 88_166 + 96),
        ("text-rnn", {"cell": "lstm", "hidden_sizes": [32, 64]}, 111_494 + 4 * 96),
    ],
)
def test_baseline_parameter_count_matches_scnn_paper(model_type, settings, expected_count):
    model = ModelTester(model_type, settings).create_model(vocab_size=5000, num_labels=6)
    assert model.num_parameters() == expected_count


def test_all_parameters_have_gradients_when_every_token_is_skipped():
    model = ModelTester("sa-sgru", {}).create_model().train()
    gate, gru, _ = model.branches["gru"]
    torch.nn.init.constant_(gate.keep_logit.output.bias, -50)
    model(**make_labelled_batch(4, 6)).loss.backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    assert not gru.cells[0].weight_ih_l0.grad.any()


@pytest.mark.parametrize("skip_rate", [0.2, 0.7])
def test_skipped_fraction_converges_to_skip_rate(skip_rate):
    model = ModelTester("sa-sgru", {"skip_rate": skip_rate, "hidden_size": 8, "use_cnn": False}).create_model().train()
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    for _ in range(80):
        run_training_step(model, optimizer, make_labelled_batch(200, 200, 200))
    gate = model.branches["gru"][0]
    skipped_fraction = (gate.keep_logit(model.embedding.weight) < 0).float().mean()
    assert skipped_fraction.item() == pytest.approx(skip_rate, abs=0.12)


def test_max_length_truncates_input():
    (token_ids,) = make_token_ids(30)
    model = ModelTester("scnn", {"max_length": 10}).create_trained_model()
    actual = predict_probabilities(model, **pad_inputs([token_ids]))
    expected = predict_probabilities(model, **pad_inputs([token_ids[:10]]))
    assert actual.equal(expected)


INVALID_INPUTS = {
    "id too large": {"input_ids": torch.tensor([[5, VOCAB_SIZE]])},
    "negative id": {"input_ids": torch.tensor([[5, -3]])},
    "offset out of bounds": {"input_ids": torch.tensor([5, 6]), "offsets": torch.tensor([0, 3])},
    "decreasing offsets": {"input_ids": torch.tensor([5, 6]), "offsets": torch.tensor([0, 2, 1, 2])},
    "flat ids without offsets": {"input_ids": torch.tensor([5, 6])},
    "no inputs": {},
}


@pytest.mark.parametrize("inputs", INVALID_INPUTS.values(), ids=INVALID_INPUTS)
def test_forward_rejects_inputs_that_kernels_would_read_out_of_bounds(inputs):
    model = ModelTester("sa-sgru", {}).create_model()
    with pytest.raises(hybridtc.HybridtcError):
        model(**inputs)
