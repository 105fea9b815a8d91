"""Tests of saving: the contents of a model directory, atomicity, and recovery from an interrupted run."""

import errno
import json
import logging
import multiprocessing
import os
import shutil
import signal
from contextlib import ExitStack
from pathlib import Path

import pytest
from synthetic_data import FAST_TRAINING_ARGUMENTS, make_topic_data, write_csv, write_vectors
from transformers import PreTrainedTokenizerFast
from transformers.utils import logging as transformers_logging

from hybridtc import HybridtcError
from hybridtc.serialization.model_directory import silence_transformers
from hybridtc.training.trainer import RecipeTrainer

requires_posix = pytest.mark.skipif(os.name != "posix", reason="requires fork and RLIMIT_FSIZE")


def read_files(directory):
    return {path.name: path.read_bytes() for path in Path(directory).iterdir()}


def run_in_child_process(function):
    """Call `function` in a forked process, and return its exit code."""
    process = multiprocessing.get_context("fork").Process(target=function)
    process.start()
    process.join(timeout=120)
    return process.exitcode


def test_model_directory_contains_no_pickle_training_text_token_or_path(cli, tmp_path):
    texts, labels = make_topic_data(40, labels=("<script>alert(1)</script>", "[link](http://x) `code`\n# title"))
    data_path = write_csv(tmp_path / "data.csv", zip(texts, labels, strict=True))
    vectors_path = write_vectors(tmp_path / "v.txt")
    cli("train", data_path, "-o", tmp_path / "model", *FAST_TRAINING_ARGUMENTS, "--vectors", vectors_path)
    files = read_files("model")
    assert {Path(name).suffix for name in files} == {".json", ".safetensors", ".md", ".py"}
    assert json.loads(files["config.json"])["format_version"] == 2
    for secret in (texts[0], str(tmp_path), os.environ["HF_TOKEN"]):
        assert not any(secret.encode() in content for content in files.values())
    model_card = files["README.md"].decode()
    assert "<script>" not in model_card and "](http" not in model_card and "\n# title" not in model_card
    assert "accuracy" in model_card and "pipeline(" in model_card


@requires_posix
@pytest.mark.parametrize("has_previous_model", [False, True])
def test_sigkill_during_save_leaves_the_directory_unchanged(
    classifier, saved_model, tmp_path, monkeypatch, has_previous_model
):
    directory = tmp_path / "model"
    if has_previous_model:
        shutil.copytree(saved_model, directory)
    monkeypatch.setattr(PreTrainedTokenizerFast, "save_pretrained", lambda *_: os.kill(os.getpid(), signal.SIGKILL))
    assert run_in_child_process(lambda: classifier.save_pretrained(directory, overwrite=True)) == -signal.SIGKILL
    if has_previous_model:
        assert read_files(directory) == read_files(saved_model)
    else:
        assert not directory.exists()


@requires_posix
@pytest.mark.parametrize("max_file_size", [100, 5000, 50_000])
def test_full_disk_during_save_leaves_the_directory_unchanged(classifier, saved_model, tmp_path, max_file_size):
    import resource

    directory = shutil.copytree(saved_model, tmp_path / "model")

    def save_with_size_limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_size, max_file_size))
        with pytest.raises(HybridtcError, match="cannot be written"):
            classifier.save_pretrained(directory, overwrite=True)

    assert run_in_child_process(save_with_size_limit) == 0
    assert read_files(directory) == read_files(saved_model)
    assert list(tmp_path.iterdir()) == [directory]


def test_full_disk_during_checkpointing_exits_with_an_error_message(cli, data, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("torch.save", raise_disk_full)
    assert "No space left" in cli("train", data, "-o", "model", *FAST_TRAINING_ARGUMENTS, expected_exit_code=1).stderr


@pytest.mark.parametrize(
    ("fold_count", "interrupt_step", "steps_per_run"),
    [(1, 70, 130), (1, 115, 130), (2, 230, 262)],
    ids=["initial_fit", "refit", "after_cross_validation"],
)
def test_interrupted_run_resumes_to_identical_weights(cli, monkeypatch, fold_count, interrupt_step, steps_per_run):
    write_csv("data.csv", zip(*make_topic_data(260, noise=0.3), strict=True))
    settings = ["hidden_size=8", "num_filters=8", "embedding_dim=8", "batch_size=4", "crop=6", "keep_best=false"]
    settings.append(f"folds={fold_count}")
    command = ["train", "data.csv", "--vectors", "none", "--epochs", "2", *(f"--set={pair}" for pair in settings)]
    cli(*command, "-o", "expected")

    original_training_step = RecipeTrainer.training_step
    step_count = 0

    def run_interruptible_step(*arguments):
        nonlocal step_count
        step_count += 1
        if step_count == interrupt_step + 1:
            raise KeyboardInterrupt
        return original_training_step(*arguments)

    monkeypatch.setattr(RecipeTrainer, "training_step", run_interruptible_step)
    assert "--resume" in cli(*command, "-o", "resumed", expected_exit_code=130).stderr
    assert not Path("resumed").exists()
    assert any(Path("resumed.checkpoints").rglob("trainer_state.json"))
    assert "--resume" in cli(*command, "-o", "resumed", expected_exit_code=1).stderr
    assert (
        "other data or settings"
        in cli(*command, "-o", "resumed", "--resume", "--seed", "1", expected_exit_code=1).stderr
    )
    cli(*command, "-o", "resumed", "--resume")
    assert step_count < interrupt_step + steps_per_run - 40  # training did not restart from step 0
    assert read_files("resumed")["model.safetensors"] == read_files("expected")["model.safetensors"]
    assert not Path("resumed.checkpoints").exists()


@pytest.mark.parametrize("level", [logging.NOTSET, logging.INFO])
def test_overlapping_silence_contexts_restore_the_log_level_and_tqdm_hook(level, caplog):
    caplog.set_level(level, "transformers")
    library_logger = logging.getLogger("transformers")
    with ExitStack() as first, ExitStack() as second:
        first.enter_context(silence_transformers())
        second.enter_context(silence_transformers())
        first.close()  # threads can exit in the order that they entered
        assert library_logger.level == logging.ERROR
    assert library_logger.level == level
    assert transformers_logging.set_tqdm_hook(None) is None
