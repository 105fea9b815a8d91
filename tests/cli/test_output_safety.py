"""Tests that no file or repository is overwritten or published by accident, and that writers preserve values."""

import csv
import datetime
import errno
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import train as train_example
from mock_hub import Repository
from python_calamine import CalamineWorkbook
from synthetic_data import FAST_TRAINING_ARGUMENTS, make_topic_data, write_csv

from hybridtc import HybridtcError, TextClassifier
from hybridtc.data.writers import get_writer
from hybridtc.training.checkpoints import lock_output

requires_posix = pytest.mark.skipif(os.name != "posix", reason="requires POSIX signals and file modes")


@pytest.mark.parametrize(
    "files",
    [
        {"README.md": "# Notes", "config.json": '{"theme": "dark"}'},
        {"README.md": "# Notes"},
        {"config.json": '{"model_type": "bert"}', "model.safetensors": "", "tokenizer.json": "{}"},
        {"config.json": "[1]", "model.onnx": ""},
    ],
)
def test_overwrite_rejects_a_directory_with_other_files(cli, data, saved_model, files):
    Path("existing").mkdir()
    for name, content in files.items():
        Path("existing", name).write_text(content)
    for command in (["train", data, *FAST_TRAINING_ARGUMENTS], ["export", saved_model], ["compare", data]):
        assert "contains other files" in cli(*command, "-o", "existing", "--overwrite", expected_exit_code=1).stderr
    assert {path.name: path.read_text() for path in Path("existing").iterdir()} == files


def test_error_names_the_parameter_in_python_and_the_flag_in_the_cli(cli, classifier, data, saved_model):
    with pytest.raises(HybridtcError, match="overwrite=True") as exc_info:
        classifier.save_pretrained(saved_model)
    assert "--" not in str(exc_info.value).replace(str(saved_model), "")
    assert "with --overwrite" in cli("train", data, "-o", saved_model, expected_exit_code=1).stderr


@pytest.mark.parametrize("source", ["data", "data@test", "data/test.csv", "-"])
def test_predict_does_not_overwrite_its_input(cli, saved_model, source, monkeypatch):
    Path("data").mkdir()
    path = write_csv("data/test.csv", zip(*make_topic_data(9), strict=True))
    content = path.read_bytes()
    with path.open() as stream:
        monkeypatch.setattr(sys, "stdin", stream)
        assert "is the input" in cli("predict", saved_model, source, "-o", path, expected_exit_code=1).stderr
    assert path.read_bytes() == content


@pytest.mark.parametrize(
    ("private", "name", "message"), [(False, "README.md", "is public"), (True, "pytorch_model.bin", "another model")]
)
def test_invalid_push_target_is_rejected_before_training(cli, hub, classifier, data, private, name, message):
    repository = hub.repositories["org/existing"] = Repository({name: b"original"}, private)
    flags = ["--push-to-hub", "org/existing", "--overwrite"]
    error = cli("train", data, "-o", "model", *FAST_TRAINING_ARGUMENTS, *flags, expected_exit_code=1).stderr
    assert message in error and "Epoch" not in error
    with pytest.raises(HybridtcError, match=message):
        classifier.push_to_hub("org/existing")
    assert repository.files == {name: b"original"}


@pytest.mark.parametrize(
    ("card", "is_kept"), [(b"# Custom card", True), (b"A hybridtc model with 5 parameters.", False)]
)
def test_push_replaces_only_a_generated_model_card(hub, classifier, card, is_kept):
    repository = hub.repositories["org/described"] = Repository({"README.md": card})
    for _ in range(2):
        classifier.push_to_hub("org/described", private=False)
    assert "model.safetensors" in repository.files and (repository.files["README.md"] == card) == is_kept


def test_token_revision_and_subfolder_are_passed_to_the_hub(hub, saved_model, data, tmp_path, monkeypatch):
    flags = "--model scnn --vectors none --set epochs=1 --push_to_hub --hub_model_id org/branched --hub_revision beta"
    paths = ["--data", str(data), "--output_dir", str(tmp_path / "out")]
    monkeypatch.setattr(sys, "argv", ["train.py", *flags.split(), *paths, "--hub_token", "hf_pushing"])
    train_example.main()
    assert hub.last_token == "hf_pushing" and not hub.repositories["org/branched"].files
    assert TextClassifier.from_pretrained("org/branched", revision="beta", token="hf_reading").model == "scnn"
    assert hub.last_token == "hf_reading"
    hub.repositories["org/nested"] = Repository(
        {f"a/b/{path.name}": path.read_bytes() for path in saved_model.iterdir()}
    )
    assert TextClassifier.from_pretrained("org/nested", subfolder="a/b").model == "sa-sgru"


def test_download_is_retried_after_a_transient_hub_error(hub, saved_model):
    hub.repositories["org/busy"] = Repository({path.name: path.read_bytes() for path in saved_model.iterdir()})
    hub.unavailable_response_count = 1
    assert (
        TextClassifier.from_pretrained("org/busy").predict(["soup"]) == ["food"] and not hub.unavailable_response_count
    )


def test_train_rejects_a_locked_output_directory(cli, data):
    with lock_output(Path("model")):
        error = cli("train", data, "-o", "model", *FAST_TRAINING_ARGUMENTS, expected_exit_code=1).stderr
    assert "Another run is training into model" in error
    assert [path.name for path in Path().iterdir()] == ["data.csv"]


@requires_posix
def test_sigterm_deletes_temporary_training_data(data, tmp_path):
    temporary_directory = tmp_path / "tmp"
    temporary_directory.mkdir()
    arguments = ["train", data, "-o", tmp_path / "model", *FAST_TRAINING_ARGUMENTS, "--epochs", "99999"]
    command = [sys.executable, "-m", "hybridtc", *arguments]
    environment = os.environ | {"TMPDIR": str(temporary_directory)}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        assert any("Recipe" in line for line in process.stderr) and any(temporary_directory.rglob("*.arrow"))
        process.send_signal(signal.SIGTERM)
        assert "--resume" in process.stderr.read()
    assert process.returncode == 130 and not any(temporary_directory.glob("hybridtc-*"))


@requires_posix
def test_saved_files_have_the_same_mode(saved_model):
    assert len({path.stat().st_mode for path in saved_model.iterdir()}) == 1


def write_column(path, values):
    get_writer(path)(path, [{"value": values}])
    return path


def read_excel_rows(path):
    return CalamineWorkbook.from_path(path).get_sheet_by_index(0, load_merged_cells=False).to_python()


def test_json_lines_writer_converts_non_finite_floats_to_null(tmp_path):
    path = write_column(tmp_path / "a.jsonl", [float("nan"), [1.5, float("inf")], {"a": -float("inf")}])
    values = [json.loads(line, parse_constant=pytest.fail)["value"] for line in path.read_text().splitlines()]
    assert values == [None, [1.5, None], {"a": None}]


def test_excel_writer_preserves_dates_without_a_serial_number(tmp_path):
    dates = [datetime.date(1850, 5, 6), datetime.datetime(1900, 1, 1, 8), datetime.date(2020, 5, 6)]
    rows = read_excel_rows(write_column(tmp_path / "a.xlsx", dates))
    assert [str(row[0])[:10] for row in rows[1:]] == ["1850-05-06", "1900-01-01", "2020-05-06"]


def test_csv_writer_escapes_formulas_but_not_numbers(tmp_path):
    formulas = ["+A1&B1", "-A1", "@SUM(A1)", "\t=1", "-1+2", "- a list"]
    literals = ["-5", "+1.5e3", "-", "a=b"]
    with write_column(tmp_path / "a.csv", formulas + literals).open(encoding="utf-8-sig") as file:
        assert [row[0] for row in csv.reader(file)][1:] == [f"'{formula}" for formula in formulas] + literals


def test_excel_writer_reports_a_full_disk_and_leaves_no_file(cli, saved_model, data, monkeypatch):
    def raise_enospc(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("xlsxwriter.Workbook._store_workbook", raise_enospc)
    assert "free some space" in cli("predict", saved_model, data, "-o", "out.xlsx", expected_exit_code=1).stderr
    assert [path.name for path in Path().iterdir()] == ["data.csv"]


def test_excel_writer_escapes_lone_surrogates(tmp_path):
    rows = read_excel_rows(write_column(tmp_path / "a.xlsx", ["cut \ud83d"]))
    assert rows[1] == ["cut \\ud83d"]
