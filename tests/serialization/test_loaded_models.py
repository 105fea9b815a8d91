"""Tests of loading: released formats, corrupted files, and the state of a loaded model."""

import copy
import json
import shutil
import socket
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.base import clone
from synthetic_data import SMALL_SETTINGS, make_classifier, make_topic_data, parse_json_lines
from transformers import AutoModelForSequenceClassification, pipeline

from hybridtc import HybridtcError, TextClassifier
from hybridtc.models.packages import get_package
from hybridtc.models.registry import ARCHITECTURES

RELEASED_DIRECTORY = Path(__file__).parents[1] / "released"
RELEASED_MODELS = sorted(RELEASED_DIRECTORY.glob("*/*/"))
TEXTS = make_topic_data(20, seed=4, noise=0.5)[0]


def run_backward(model):
    model(torch.tensor([[5, 6]]), labels=torch.tensor([0])).loss.backward()


def read_config(directory):
    return json.loads((directory / "config.json").read_bytes())


def edit_config(directory, removed_key=None, **fields):
    config = read_config(directory) | fields
    config.pop(removed_key, None)
    (directory / "config.json").write_text(json.dumps(config))


def truncate_file(directory, name):
    (directory / name).write_bytes((directory / name).read_bytes()[:200])


def zero_second_half(path):
    size = path.stat().st_size
    with path.open("r+b") as file:
        file.seek(size // 2)
        file.write(bytes(size - size // 2))


@pytest.fixture
def directory(saved_model, tmp_path):
    return shutil.copytree(saved_model, tmp_path / "model")


@pytest.mark.parametrize("model_directory", RELEASED_MODELS, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_released_model_reproduces_its_probabilities(model_directory):
    expected = json.loads((model_directory.parent / "scores.json").read_bytes())[model_directory.name]
    probabilities = TextClassifier.from_pretrained(model_directory).predict_proba(list(expected))
    np.testing.assert_allclose(probabilities, list(expected.values()), atol=2e-3)


def test_every_architecture_has_a_released_model():
    built_in_names = {name for name, model_class in ARCHITECTURES.items() if get_package(model_class) == "hybridtc"}
    assert {path.name for path in RELEASED_MODELS} == built_in_names, "Run tests/released/save.py."


@pytest.mark.parametrize(
    "use_model",
    [
        run_backward,
        lambda model: run_backward(model.train()),
        lambda model: model.load_state_dict(model.state_dict()),
        lambda model: (run_backward(model), model.double().float()),
        lambda model: (run_backward(model), model.resize_token_embeddings(len(model.token_roles) + 2)),
    ],
    ids=["saliency", "training mode", "same weights", "cast", "resize"],
)
def test_calibration_is_kept_while_the_weights_are_unchanged(classifier, use_model):
    copied = copy.deepcopy(classifier)
    use_model(copied.model_)
    np.testing.assert_allclose(copied.predict_proba(TEXTS), classifier.predict_proba(TEXTS), atol=2e-3)
    assert copied.model_.config.calibration == classifier.model_.config.calibration


@pytest.mark.parametrize("change", ["fused step", "in-place write", "load"])
def test_weight_update_removes_the_calibration(classifier, change, tmp_path):
    model = copy.deepcopy(classifier.model_)
    run_backward(model)
    if change == "fused step":
        torch.optim.AdamW(model.parameters(), fused=True).step()
    elif change == "in-place write":
        model.embedding.weight.data -= model.embedding.weight.grad
    else:
        model.load_state_dict({"embedding.weight": -model.embedding.weight}, strict=False)
    copied_model = copy.deepcopy(model)
    with torch.no_grad():
        copied_model(torch.tensor([[5, 6]]))
    assert copied_model.config.calibration is None
    model.save_pretrained(tmp_path)
    assert AutoModelForSequenceClassification.from_pretrained(tmp_path).config.calibration is None


def test_renamed_label_keeps_the_calibration(classifier, directory):
    edit_config(directory, id2label={"0": "meals", "1": "money", "2": "sport"})
    renamed = TextClassifier.from_pretrained(directory)
    np.testing.assert_allclose(renamed.predict_proba(TEXTS), classifier.predict_proba(TEXTS), atol=1e-6)
    assert renamed.predict(["bread and soup"]) == ["meals"]


def test_non_contiguous_label_ids_are_rejected(directory):
    edit_config(directory, id2label={"0": "food", "1": "money", "5": "sport"})
    with pytest.raises(HybridtcError, match="ids 0 to 2, got 0, 1, 5"):
        TextClassifier.from_pretrained(directory)


def test_write_to_the_weights_file_does_not_change_a_loaded_model(directory):
    model = AutoModelForSequenceClassification.from_pretrained(directory)
    expected = copy.deepcopy(model.state_dict())
    zero_second_half(directory / "model.safetensors")
    torch.testing.assert_close(model.state_dict(), expected, atol=0, rtol=0)


@pytest.mark.parametrize(
    "load_model", [TextClassifier.from_pretrained, lambda path: pipeline("text-classification", path)]
)
def test_checksums_reject_corrupted_weights_and_a_mismatched_tokenizer(saved_model, directory, load_model):
    zero_second_half(directory / "model.safetensors")
    with pytest.raises(ValueError, match="fail their checksums"):
        load_model(directory)
    shutil.copy(saved_model / "model.safetensors", directory)
    shutil.copy(RELEASED_DIRECTORY / "format-1/scnn/tokenizer.json", directory)
    with pytest.raises(ValueError, match=r"tokenizer in .* is another model's"):
        load_model(directory)


def test_format_1_model_migrates_and_gains_checksums(tmp_path):
    released_directory = RELEASED_DIRECTORY / "format-1/sa-sgru"
    released = TextClassifier.from_pretrained(released_directory)
    released.save_pretrained(tmp_path)
    old_config, new_config = read_config(released_directory), read_config(tmp_path)
    changed_keys = {key for key in old_config if new_config.get(key) != old_config[key]}
    assert changed_keys <= {"format_version", "transformers_version", "use_cache"}
    assert new_config["format_version"] == 2
    assert new_config["tokenizer_checksum"] and new_config["weight_checksums"]
    assert (TextClassifier.from_pretrained(tmp_path).predict_proba(TEXTS) == released.predict_proba(TEXTS)).all()
    assert clone(released).settings["hidden_size"] == 4


def test_clone_of_a_loaded_classifier_has_its_parameters(classifier, saved_model):
    assert clone(TextClassifier.from_pretrained(saved_model)).get_params() == classifier.get_params()
    assert classifier.settings.items() > SMALL_SETTINGS.items()


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_text_without_a_known_word_is_undecided_and_counted(cli, preset):
    make_classifier(preset=preset).fit(*make_topic_data(60)).save_pretrained("model")
    Path("texts.txt").write_text("bread and soup\n\nqzx vvbn\n")
    result = cli("predict", "model", "texts.txt")
    assert [row["decided"] for row in parse_json_lines(result.stdout)] == [True, False, False]
    assert "2 text(s) are blank or have no word" in result.stderr


@pytest.mark.parametrize(
    ("modify_directory", "expected"),
    [
        (partial(truncate_file, name="model.safetensors"), "corrupted"),
        (partial(truncate_file, name="config.json"), "corrupted"),
        (partial(truncate_file, name="tokenizer.json"), "corrupted"),
        (lambda directory: (directory / "model.safetensors").unlink(), "missing 'model.safetensors'"),
        (partial(edit_config, use_cnn=False), "corrupted"),
        (partial(edit_config, num_filters=9), "weights do not match its config"),
        (partial(edit_config, model_type="bert", removed_key="format_version"), "not a hybridtc model"),
        (partial(edit_config, format_version=99, hidden_size="a value of a new type"), "upgrade hybridtc"),
        (partial(edit_config, model_type="other", package="hybridtc-other"), "install .*'hybridtc-other'"),
        (partial(edit_config, hidden_size=10**9), "hidden_size must be from"),
        (partial(edit_config, vocab_size=9_000_000, embedding_dim=8000), "limit"),
    ],
)
def test_invalid_model_directory_is_rejected(directory, modify_directory, expected):
    modify_directory(directory)
    with pytest.raises(HybridtcError, match=expected):
        TextClassifier.from_pretrained(directory)


def test_loading_executes_no_code_from_the_directory(directory):
    (directory / "modeling_hybridtc.py").write_text("raise SystemExit('modeling_hybridtc.py was executed')")
    assert TextClassifier.from_pretrained(directory).predict(["soup"]) == ["food"]
    assert pipeline("text-classification", model=directory)("soup")[0]["label"] == "food"


def test_unreachable_hub_fails_without_retries(monkeypatch):
    with socket.socket() as reserved_socket:  # bound but not listening, so connections to its port fail
        reserved_socket.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{reserved_socket.getsockname()[1]}"
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", url)
        monkeypatch.setattr(
            "huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(time, "sleep", lambda _: pytest.fail("The client slept before a retry."))
        with pytest.raises(HybridtcError, match="could not be fetched"):
            TextClassifier.from_pretrained("org/unreachable-model")
        for vectors in ("glove.6B.200d", "org/unreachable-encoder"):
            with pytest.raises(HybridtcError, match="or none"):
                make_classifier(vectors=vectors).fit(*make_topic_data(9))
