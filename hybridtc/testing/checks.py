"""The contract checks that run in a single process. Each raises `AssertionError` if the architecture fails it."""

import copy
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import AutoModelForSequenceClassification, Trainer, TrainingArguments

from hybridtc.inference.engine import Engine
from hybridtc.inference.plan import Plan
from hybridtc.models.base import TextModel
from hybridtc.models.compilation import trace_plan
from hybridtc.models.inputs import flatten_inputs
from hybridtc.testing.model_tester import (
    KERNEL_TOLERANCE,
    NUM_LABELS,
    REFERENCE_TOLERANCE,
    VOCAB_SIZE,
    ModelTester,
    assert_close,
    make_labelled_batch,
    make_token_ids,
    make_training_batch,
    pad_inputs,
    predict_probabilities,
    run_training_step,
)

_SHORT_LENGTHS = (0, 1, 2, 5, 17)
_MIXED_LENGTHS = (*_SHORT_LENGTHS, 300)


def check_batch_invariance(tester: ModelTester) -> None:
    """Check that a text's probabilities depend neither on padding nor on the other texts in the batch."""
    model = tester.create_trained_model()
    sequences = make_token_ids(*_MIXED_LENGTHS)
    inputs_by_layout = {
        "right padding": pad_inputs(sequences),
        "left padding": pad_inputs(sequences, side="left"),
        "padding id 7": pad_inputs(sequences, pad_id=7),
        "no attention_mask": {"input_ids": pad_inputs(sequences)["input_ids"]},
        "offsets": {"input_ids": torch.cat(sequences), "offsets": torch.tensor([0, *map(len, sequences)]).cumsum(0)},
    }
    for tuned, tolerance in ((False, REFERENCE_TOLERANCE), (True, KERNEL_TOLERANCE)):
        model.tuned = tuned
        expected = torch.cat([predict_probabilities(model, **pad_inputs([sequence])) for sequence in sequences])
        assert expected.isfinite().all(), f"An empty or short text has non-finite probabilities ({tuned=})."
        for layout, inputs in inputs_by_layout.items():
            message = f"The output depends on padding or on other texts in the batch ({layout}, {tuned=})."
            assert_close(predict_probabilities(model, **inputs), expected, tolerance, message)


def check_kernels_match_reference(tester: ModelTester) -> None:
    """Check that the CPU kernels and the reference implementation give the same probabilities and gradients."""
    model = tester.create_trained_model()
    inputs = pad_inputs(make_token_ids(*_MIXED_LENGTHS))

    def compute_outputs(tuned: bool) -> tuple[Tensor, Tensor]:
        model.tuned = tuned
        loss = model(**make_training_batch()).loss
        gradients = torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)
        return predict_probabilities(model, **inputs), torch.cat([gradient.flatten() for gradient in gradients])

    probabilities, gradients = compute_outputs(tuned=True)
    expected_probabilities, expected_gradients = compute_outputs(tuned=False)
    assert_close(
        probabilities, expected_probabilities, KERNEL_TOLERANCE, "Probabilities differ between tuned=True and False."
    )
    assert_close(gradients, expected_gradients, 1e-4, "Gradients differ between tuned=True and False.")


def check_plan_matches_reference(tester: ModelTester) -> None:
    """Check the engine's plan, after a round trip through JSON. An architecture without a plan is skipped."""
    model = tester.create_trained_model()
    weights = {name: tensor.numpy() for name, tensor in model.state_dict().items()}
    try:
        with torch.no_grad():
            plan = trace_plan(model, weights)
    except Exception as error:
        pytest.skip(f"{tester.model_type} has no plan, and predicts through torch: {error}")
    engine = Engine(Plan.from_json(plan.to_json(b""), b""), weights)
    model.tuned = False
    for lengths in (_MIXED_LENGTHS, [0], [600], range(60)):
        inputs = pad_inputs(make_token_ids(*lengths))
        logits = engine.compute_logits(*flatten_inputs(inputs["input_ids"], inputs["attention_mask"], None))
        expected = predict_probabilities(model, **inputs)
        assert_close(torch.from_numpy(logits).softmax(1), expected, KERNEL_TOLERANCE, "The plan differs from `encode`.")


def check_long_input_not_truncated(tester: ModelTester) -> None:
    """Check that the last tokens of a very long text affect the output."""
    model = tester.create_trained_model()
    length, suffix_length = 100_000, 2000
    input_ids = torch.full((1, length), 2)
    modified_ids = input_ids.clone()
    modified_ids[0, -suffix_length:] = make_token_ids(suffix_length)[0]
    original = predict_probabilities(model, input_ids=input_ids)
    modified = predict_probabilities(model, input_ids=modified_ids)
    assert modified.isfinite().all(), f"A text of {length:,} tokens has non-finite probabilities."
    assert not original.equal(modified), f"The last {suffix_length:,} of {length:,} tokens do not affect the output."


def check_loss_matches_problem_type(tester: ModelTester) -> None:
    """Check that `config.problem_type` selects the loss function."""
    inputs = pad_inputs(make_token_ids(3, 8))
    for problem_type, labels, loss_function in (
        ("single_label_classification", torch.tensor([0, 2]), F.cross_entropy),
        ("multi_label_classification", torch.tensor([[1.0, 0, 1], [0, 0, 0]]), F.binary_cross_entropy_with_logits),
        ("regression", torch.tensor([[0.5], [-2.0]]), F.mse_loss),
    ):
        num_labels = 1 if problem_type == "regression" else NUM_LABELS
        model = tester.create_model(problem_type=problem_type, num_labels=num_labels).eval()
        output = model(**inputs, labels=labels.squeeze(-1))
        expected = loss_function(output.logits, labels)
        assert_close(output.loss, expected, 1e-6, f"The loss for {problem_type=} is not {loss_function.__name__}.")


def check_all_parameters_have_gradients(tester: ModelTester) -> None:
    """Check that every parameter gets a dense, finite gradient, even from a batch of empty texts.

    `DistributedDataParallel` fails if a parameter is unused in any step.
    """
    for batch in (make_training_batch(), make_labelled_batch(0, 0)):
        model = tester.create_model().train()
        model(**batch).loss.backward()
        for name, parameter in model.named_parameters():
            assert parameter.grad is not None, f"{name} is unused: its gradient is None."
            assert not parameter.grad.is_sparse, f"{name} has a sparse gradient."
            assert parameter.grad.isfinite().all(), f"{name} has a non-finite gradient."


def _save_and_reload(model: TextModel, **load_kwargs: object) -> TextModel:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        model.save_pretrained(directory)
        return copy.deepcopy(AutoModelForSequenceClassification.from_pretrained(directory, **load_kwargs))


def check_save_load_round_trip(tester: ModelTester) -> None:
    """Check that `from_pretrained` restores every parameter and buffer, including non-persistent buffers."""
    model = tester.create_trained_model()
    inputs = pad_inputs(make_token_ids(*_SHORT_LENGTHS))
    loaded_model = _save_and_reload(model)
    loaded_tensors = dict((*loaded_model.named_parameters(), *loaded_model.named_buffers()))
    for name, expected in (*model.named_parameters(), *model.named_buffers()):
        assert_close(loaded_tensors[name], expected, 0, f"{name} differs after saving and loading.")
    assert_close(
        predict_probabilities(loaded_model, **inputs),
        predict_probabilities(model, **inputs),
        REFERENCE_TOLERANCE,
        "Probabilities differ after saving and loading.",
    )


def check_load_with_different_num_labels(tester: ModelTester) -> None:
    """Check that loading with another `num_labels` reinitializes only the tensors whose shape changes."""
    model = tester.create_trained_model()
    num_labels = NUM_LABELS + 2
    loaded_model = _save_and_reload(model, num_labels=num_labels, ignore_mismatched_sizes=True)
    saved_state = model.state_dict()
    for name, tensor in loaded_model.state_dict().items():
        if tensor.shape == saved_state[name].shape:
            assert_close(tensor, saved_state[name], 0, f"{name} differs after loading with {num_labels=}.")
    probabilities = predict_probabilities(loaded_model, **pad_inputs(make_token_ids(4)))
    assert probabilities.shape == (1, num_labels), f"The output has shape {probabilities.shape} with {num_labels=}."
    assert probabilities.isfinite().all(), f"Probabilities are non-finite after loading with {num_labels=}."


def check_resize_token_embeddings(tester: ModelTester) -> None:
    """Check that a larger embedding accepts the new token ids and preserves the output for the existing ones."""
    model = tester.create_trained_model()
    inputs = pad_inputs(make_token_ids(*_MIXED_LENGTHS))
    expected = predict_probabilities(model, **inputs)
    new_token_id = VOCAB_SIZE + 4
    model.resize_token_embeddings(new_token_id + 1, mean_resizing=False)
    for resized_model in (model, _save_and_reload(model)):
        actual = predict_probabilities(resized_model, **inputs)
        assert_close(actual, expected, KERNEL_TOLERANCE, "Probabilities differ after resize_token_embeddings.")
        probabilities = predict_probabilities(resized_model, input_ids=torch.tensor([[new_token_id]]))
        assert probabilities.isfinite().all(), f"The added token id {new_token_id} has non-finite probabilities."


def check_inputs_embeds(tester: ModelTester) -> None:
    """Check that `inputs_embeds` gives the same output as the `input_ids` that it embeds."""
    model = tester.create_trained_model()
    inputs = pad_inputs(make_token_ids(*_SHORT_LENGTHS), side="left")
    vectors = model.get_input_embeddings()(inputs["input_ids"])
    embedded_inputs = {"inputs_embeds": vectors, "attention_mask": inputs["attention_mask"]}
    assert_close(
        predict_probabilities(model, **embedded_inputs),
        predict_probabilities(model, **inputs),
        KERNEL_TOLERANCE,
        "Probabilities differ between inputs_embeds and input_ids.",
    )


def check_gradient_accumulation(tester: ModelTester) -> None:
    """Check that `Trainer` averages the accumulated gradients, instead of summing them."""
    sequences = make_token_ids(6, 6, 6, 6)
    dataset = [{"input_ids": sequence, "labels": index % NUM_LABELS} for index, sequence in enumerate(sequences)]

    def train_one_step(accumulation_steps: int) -> Tensor:
        model = tester.create_trained_model()
        # Stay in evaluation mode, so that dropout does not make the two runs differ.
        model.train = lambda mode=True: model  # type: ignore[method-assign]
        with tempfile.TemporaryDirectory() as output_directory:
            arguments = TrainingArguments(
                output_directory,
                per_device_train_batch_size=len(dataset) // accumulation_steps,
                gradient_accumulation_steps=accumulation_steps,
                max_steps=1,
                optim="sgd",
                learning_rate=0.1,
                max_grad_norm=0,
                use_cpu=True,
                save_strategy="no",
                disable_tqdm=True,
            )
            Trainer(model, arguments, train_dataset=dataset).train()
        return nn.utils.parameters_to_vector(model.parameters())

    expected = train_one_step(accumulation_steps=1)
    actual = train_one_step(accumulation_steps=2)
    assert_close(actual, expected, 1e-5, "Parameters differ between gradient_accumulation_steps=1 and 2.")


def check_cache_invalidation(tester: ModelTester) -> None:
    """Check that the cached lookup tables are rebuilt after each kind of weight update."""
    model = tester.create_trained_model()
    inputs = pad_inputs(make_token_ids(150, 150))
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.02, fused=True)

    def write_data_and_clear_cache() -> None:
        model.embedding.weight.data.neg_()
        model.clear_cache()

    weight_updates = {
        "a fused optimizer step": optimizer.step,
        "a training step": lambda: run_training_step(model, optimizer),
        "load_state_dict": lambda: model.load_state_dict(tester.create_model().state_dict()),
        "an in-place write": lambda: nn.init.normal_(model.embedding.weight),
        "a write to .data followed by clear_cache": write_data_and_clear_cache,
    }
    model(**make_training_batch()).loss.backward()  # the gradients for the fused step
    for description, update_weights in weight_updates.items():
        predict_probabilities(model, **inputs)  # fills the cache
        update_weights()
        expected = predict_probabilities(copy.deepcopy(model), **inputs)
        actual = predict_probabilities(model, **inputs)
        assert_close(actual, expected, REFERENCE_TOLERANCE, f"A cached lookup table is stale after {description}.")


def check_thread_safety(tester: ModelTester) -> None:
    """Check that concurrent calls to one model give the same output as sequential calls."""
    model = tester.create_trained_model()
    batches = [pad_inputs(make_token_ids(length, 40)) for length in range(16)]
    with ThreadPoolExecutor(max_workers=4) as executor:
        actual = torch.cat(list(executor.map(lambda inputs: predict_probabilities(model, **inputs), batches)))
    expected = torch.cat([predict_probabilities(model, **inputs) for inputs in batches])
    assert_close(actual, expected, KERNEL_TOLERANCE, "Probabilities differ between concurrent and sequential calls.")


def check_dtypes_and_devices(tester: ModelTester) -> None:
    """Check that the model runs under autocast, in bfloat16, on the meta device and, if available, on CUDA."""
    model = tester.create_trained_model()
    inputs = pad_inputs(make_token_ids(*_SHORT_LENGTHS))
    expected = predict_probabilities(model, **inputs)
    with torch.autocast("cpu", torch.bfloat16):
        actual = predict_probabilities(model, **inputs)
    assert_close(actual, expected, 0.05, "Probabilities differ between bfloat16 autocast and float32.")

    bfloat16_model = copy.deepcopy(model).bfloat16()
    actual = predict_probabilities(bfloat16_model, **inputs)
    assert_close(actual, expected, 0.1, "Probabilities differ between bfloat16 and float32.")
    bfloat16_model.train()(**make_training_batch()).loss.backward()

    # Meta tensors have no data, so they also expose host synchronization and data-dependent shapes.
    devices = ("meta", "cuda") if torch.cuda.is_available() else ("meta",)
    for device in devices:
        device_model = copy.deepcopy(model).to(device).train()
        batch = {name: tensor.to(device) for name, tensor in make_training_batch().items()}
        device_model(**batch).loss.backward()


def check_onnx_export(tester: ModelTester) -> None:
    """Check that the exported ONNX graph gives the same output as the model. Skipped without onnxruntime."""
    pytest.importorskip("onnxruntime")
    from hybridtc.export.onnx_graph import verify_graph, write_graph

    model = tester.create_trained_model()
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model.onnx")
        write_graph(model, path)
        max_error = verify_graph(model, path)
    assert max_error <= REFERENCE_TOLERANCE, f"The ONNX output differs by {max_error:g}, over {REFERENCE_TOLERANCE:g}."


CHECKS = [
    check_batch_invariance,
    check_kernels_match_reference,
    check_plan_matches_reference,
    check_long_input_not_truncated,
    check_loss_matches_problem_type,
    check_all_parameters_have_gradients,
    check_save_load_round_trip,
    check_load_with_different_num_labels,
    check_resize_token_embeddings,
    check_inputs_embeds,
    check_gradient_accumulation,
    check_cache_invalidation,
    check_thread_safety,
    check_dtypes_and_devices,
    check_onnx_export,
]
