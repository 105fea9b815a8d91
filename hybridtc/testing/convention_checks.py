"""The contract checks of what transformers expects of any model: outputs, initialization and a base model."""

import copy
import pickle
import tempfile
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModel, AutoModelForSequenceClassification

from hybridtc.models.predictor import compute_embeddings
from hybridtc.testing.model_tester import (
    REFERENCE_TOLERANCE,
    VOCAB_SIZE,
    ModelTester,
    assert_close,
    make_labelled_batch,
    make_token_ids,
    pad_inputs,
)
from hybridtc.text.packed_ids import PackedTokenIds

_LENGTHS = (0, 1, 6, 17)
_FEATURE_TOLERANCE = 1e-2  # the engine's lookup tables are rounded


def _make_sequences() -> list[Tensor]:
    sequences = make_token_ids(*_LENGTHS)
    sequences[-1][3] = 1  # the unknown token, which a model drops
    return sequences


def check_requested_outputs(tester: ModelTester) -> None:
    """Check that hidden states and attentions are aligned with the input, and leave the logits unchanged."""
    model, sequences = tester.create_trained_model(), _make_sequences()
    inputs, flags = pad_inputs(sequences, side="left"), {"output_hidden_states": True, "output_attentions": True}
    with torch.no_grad():
        expected, output = model(**inputs, **dict.fromkeys(flags)), model(**inputs, **flags)
        single_output = model(**pad_inputs(sequences[2:3]), **flags)
    assert list(expected) == ["logits"], f"With no output requested, there are {list(expected)}."
    assert_close(output.logits, expected.logits, 0, "Requesting more outputs changes the logits.")
    length = len(sequences[2])
    for states, single_states in zip(output.hidden_states, single_output.hidden_states, strict=True):
        assert_close(states[2, -length:], single_states[0], 1e-4, "A hidden state depends on the padding.")
    for weights, single_weights in zip(output.attentions, single_output.attentions, strict=True):
        actual = weights[2, :, -single_weights.shape[2] :, -length:]
        assert_close(actual, single_weights[0], 1e-4, "An attention weight depends on the padding.")
        assert not weights[2, ..., :-length].any() and not weights[3, ..., 3].any(), "A dropped token is attended to."

    model.config.output_hidden_states = model.config.output_attentions = True
    batch = make_labelled_batch(*_LENGTHS)
    output = model(**batch)
    assert list(output) == ["loss", "logits", "hidden_states", "attentions"], "The config requests no output."
    torch.testing.assert_close(model(**batch, return_dict=False), output.to_tuple())
    output.hidden_states[0].retain_grad()
    output.loss.backward()
    assert output.hidden_states[0].grad is not None, "The loss has no gradient for the word vectors."


def check_base_model(tester: ModelTester) -> None:
    """Check that `AutoModel` loads the model without its head, and that every form of it gives the same embeddings."""
    model, sequences = tester.create_trained_model(), _make_sequences()
    inputs = pad_inputs(sequences)
    with tempfile.TemporaryDirectory() as directory:
        model.save_pretrained(directory)
        base_model, loading_info = AutoModel.from_pretrained(directory, output_loading_info=True)
        model.base_model.save_pretrained(directory)
        new_model, head_info = AutoModelForSequenceClassification.from_pretrained(directory, output_loading_info=True)
    assert not any(loading_info.values()), f"The base model does not load cleanly: {loading_info}."
    head_names = {f"head.{name}" for name in model.head.state_dict()}
    assert set(head_info["missing_keys"]) == head_names, f"Not only the head is new: {head_info}."

    output = base_model.requires_grad_(False)(**inputs)
    means = output.last_hidden_state.sum(1) / inputs["attention_mask"].sum(1, keepdim=True).clamp(min=1)
    assert_close(means[1:], output.pooler_output[1:], 1e-4, "pooler_output is not the mean of last_hidden_state.")
    for other_model in (model.base_model, new_model.base_model, pickle.loads(pickle.dumps(base_model))):
        actual = other_model(**inputs).last_hidden_state
        assert_close(actual, output.last_hidden_state, REFERENCE_TOLERANCE, "The base models differ.")
    texts = PackedTokenIds.concatenate([sequence.int().numpy() for sequence in sequences], list(_LENGTHS))
    embeddings = torch.from_numpy(compute_embeddings(model, texts))
    assert_close(embeddings, output.pooler_output, _FEATURE_TOLERANCE, "`embed` differs from the base model.")


def check_missing_weights_are_initialized(tester: ModelTester) -> None:
    """Check that `from_pretrained` initializes each tensor that a checkpoint lacks, as the constructor would."""
    model_class: Any = type(model := tester.create_model())
    new_model = model_class(copy.deepcopy(model.config))
    with torch.device("meta"):
        empty_model = model_class(copy.deepcopy(model.config))
    for tensor in (*empty_model.to_empty(device="cpu").parameters(), *empty_model.buffers()):
        tensor.detach().fill_(torch.nan if tensor.is_floating_point() else 7)
    empty_model.init_weights()
    for name, parameter in empty_model.named_parameters():
        assert parameter.isfinite().all(), f"{name} is not initialized: give its module a `reset_parameters` method."
    for name, buffer in empty_model.named_buffers():
        assert_close(buffer, new_model.get_buffer(name), 0, f"{name} is not initialized as the constructor does.")
    for module_name, module in empty_model.named_modules():
        names = [name for name, value in vars(module).items() if isinstance(value, Tensor)]
        assert not names, f"{module_name} has the plain tensors {names}, which stay on the meta device: use nn.Buffer."


def check_embedding_interface(tester: ModelTester) -> None:
    """Check a smaller vocabulary, and `enable_input_require_grads`, which adapters use on a frozen embedding."""
    model, batch = tester.create_trained_model(), make_labelled_batch(*_LENGTHS)
    batch["input_ids"].clamp_(max=VOCAB_SIZE - 16)
    expected = model(**batch).logits
    model.resize_token_embeddings(VOCAB_SIZE - 15)
    model.requires_grad_(False).enable_input_require_grads()
    output = model(**batch)
    assert_close(output.logits, expected, REFERENCE_TOLERANCE, "The logits differ after shrinking the embedding.")
    assert output.loss.requires_grad, "enable_input_require_grads has no effect."


CONVENTION_CHECKS = [
    check_requested_outputs,
    check_base_model,
    check_missing_weights_are_initialized,
    check_embedding_interface,
]
