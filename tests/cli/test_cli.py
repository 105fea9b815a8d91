"""End-to-end tests of the train, predict, evaluate and models commands."""

import csv
import json
import subprocess
import sys
import textwrap
from pathlib import Path

import pandas as pd
import pytest
from python_calamine import CalamineWorkbook
from synthetic_data import (
    FAST_TRAINING_ARGUMENTS,
    make_multi_label_data,
    make_topic_data,
    parse_json_lines,
    run_python,
    write_csv,
)
from transformers import pipeline

import hybridtc


def test_train_predict_evaluate(cli, data):
    result = cli("train", data, "-o", "model", *FAST_TRAINING_ARGUMENTS)
    assert "validation accuracy" in result.stdout and "Recipe: epochs=4" in result.stderr
    assert "text from 'text', labels from 'label'" in result.stderr
    assert sorted(path.name for path in Path().iterdir()) == ["data.csv", "model"]

    texts, labels = make_topic_data(90)
    predictions = parse_json_lines(cli("predict", "model", data).stdout)
    assert [prediction["label"] for prediction in predictions] == labels
    pipeline_outputs = pipeline("text-classification", model="model")(texts, batch_size=8)
    assert [prediction["score"] for prediction in predictions] == pytest.approx(
        [output["score"] for output in pipeline_outputs], abs=1e-5
    )

    metrics = json.loads(cli("evaluate", "model", data, "--json").stdout)
    assert metrics["accuracy"] == metrics["macro_f1"] == 1 and metrics["labels"]["food"]["rows"] == 30
    assert "macro f1" in cli("evaluate", "model", data).stdout


def test_scalar_setting_is_converted_to_a_single_element_list(cli, data):
    cli("train", data, "-o", "model", *FAST_TRAINING_ARGUMENTS, "--model", "text-cnn", "--set", "kernel_sizes=3")
    assert json.loads(Path("model/config.json").read_bytes())["kernel_sizes"] == [3]
    warm_start_command = ["train", data, "--from", "model", "--epochs", 1, "--set"]
    cli(*warm_start_command, "kernel_sizes=3", "-o", "same")
    assert "cannot change" in cli(*warm_start_command, "kernel_sizes=4", "-o", "other", expected_exit_code=1).stderr


def test_models_lists_architectures_and_settings(cli):
    assert all(name in cli("models").stdout for name in ("sa-sgru", "smnn", "scnn", "dpcnn"))
    settings = cli("models", "sa-sgru").stdout
    assert "skip_rate" in settings and "learning_rate" in settings


def test_help_shows_untruncated_summaries_examples_and_version(cli):
    assert "with a TF-IDF + SVM baseline." in " ".join(cli("--help").stdout.split())
    assert "Example: hybridtc predict out/tickets" in cli("predict", "--help").stdout
    assert cli("--version").stdout == f"hybridtc {hybridtc.__version__}\n"


def test_reading_a_file_imports_neither_torch_nor_transformers(data):
    script = (
        "import sys; from hybridtc.data.corpus import Corpus;"
        "print(len(Corpus.read(sys.argv[1])), {'torch', 'transformers'} & sys.modules.keys())"
    )
    assert run_python("-c", script, data).strip() == "90 set()"


@pytest.mark.parametrize("arguments", [["--help"], ["train"], ["predict", "--no-such-option"]])
def test_help_and_usage_errors_do_not_import_heavy_dependencies(arguments):
    script = (
        "import atexit, sys; from hybridtc.cli import main;"
        "atexit.register(lambda: print({'torch', 'transformers', 'numpy'} & sys.modules.keys())); main()"
    )
    process = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True)
    assert process.stdout.endswith("set()\n") and "Usage" in process.stdout + process.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--text-column", "body"], "no column 'body': choose from 'text', 'label'"),
        (["--set", "chanels=4"], "did you mean 'channels'"),
        (["--set", "dropout=high"], "wrong type"),
        (["--set", "embedding_dim=1000000000"], "from 1 to 8,192"),
        (["--epochs", "0"], "epochs must be from 1"),
        (["--model", "bert"], "no architecture named 'bert'"),
        (["--preset", "best"], "default or paper"),
        (["--precision", "95"], "such as 0.95"),
        (["--vectors", "missing.txt"], "no vectors at"),
        (["--from", "."], "not a complete model directory"),
        (["--push-to-hub", "a/b/c"], "OWNER/NAME"),
        (["-o", "data.csv/model"], "cannot be written"),
        (["-o", "."], "contains other files"),
    ],
)
def test_invalid_input_prints_a_one_line_error_before_training(cli, data, arguments, message):
    error = cli("train", data, "-o", "model", *FAST_TRAINING_ARGUMENTS, *arguments, expected_exit_code=1).stderr
    assert message in error.splitlines()[-1] and "Epoch" not in error
    assert [path.name for path in Path().iterdir()] == ["data.csv"]


def test_train_logs_data_diagnostics(cli):
    rows = [*zip(*make_topic_data(30), strict=True), ("", "food"), ("x", ""), ("same", "food"), ("Same", "sport")]
    write_csv("validation.csv", [rows[0], ("a goal", "sport")])
    path = write_csv("a.csv", rows)
    stderr = cli("train", path, "-o", "model", "--eval-data", "validation.csv", *FAST_TRAINING_ARGUMENTS).stderr
    for message in (
        "'food' 12",
        "1 row(s) have no label",
        "1 row(s) have an empty text",
        "1 text(s) occur more than once with different labels",
        "1 validation row(s) are also training rows",
    ):
        assert message in stderr


def test_retraining_requires_overwrite_and_replaces_the_vocabulary(cli, data):
    cli("train", data, "-o", "model", *FAST_TRAINING_ARGUMENTS)
    other_data = write_csv("other.csv", [("yes yes", "y"), ("no no", "n")])
    assert (
        "--overwrite" in cli("train", other_data, "-o", "model", *FAST_TRAINING_ARGUMENTS, expected_exit_code=1).stderr
    )
    assert "cheese" in Path("model/tokenizer.json").read_text("utf-8")
    cli("train", other_data, "-o", "model", *FAST_TRAINING_ARGUMENTS, "--overwrite")
    assert "cheese" not in Path("model/tokenizer.json").read_text("utf-8")


def test_warm_start_adds_a_label(cli, saved_model):
    rows = [*zip(*make_topic_data(60, seed=3), strict=True), *((f"rain and wind {n}", "clouds") for n in range(20))]
    cli("train", write_csv("new.csv", rows), "-o", "model", "--from", saved_model, "--epochs", "4")
    assert list(json.loads(Path("model/config.json").read_bytes())["id2label"].values())[2:] == ["sport", "clouds"]
    assert json.loads(cli("evaluate", "model", "new.csv", "--json").stdout)["accuracy"] > 0.95


def test_indicator_columns_train_to_a_target_precision(cli):
    label_names = [f"tag{index}" for index in range(4)]
    rows = [
        [text, *(int(name in labels) for name in label_names)]
        for text, labels in zip(*make_multi_label_data(400, 4), strict=True)
    ]
    path = write_csv("a.csv", rows, ["text", *label_names])
    cli("train", path, "-o", "model", "--precision", "0.9", *FAST_TRAINING_ARGUMENTS)
    Path("new.txt").write_text("the word1 of word3\nqzx\n")
    decided_row, undecided_row = parse_json_lines(cli("predict", "model", "new.txt").stdout)
    assert decided_row["label"] == ["tag1", "tag3"] and len(decided_row["score"]) == 2
    assert undecided_row == {"label": [], "score": [], "decided": False}
    metrics = json.loads(cli("evaluate", "model", "a.csv", "--json").stdout)
    assert metrics["answered_precision"] >= 0.9 and metrics["labels"]["tag0"]["answered"] > 0


def test_predict_outputs_one_row_per_input_line(cli, saved_model):
    Path("a.txt").write_bytes("bread soup\r\n\r\ngoal\u2028team\r\nbank, loan".encode())
    predictions = parse_json_lines(cli("predict", saved_model, "a.txt", "--top-k", "2").stdout)
    assert [predictions[row]["label"] for row in (0, 2, 3)] == ["food", "sport", "money"] and len(predictions) == 4
    assert predictions[0]["top_labels"][0] == "food" and len(predictions[0]["top_scores"]) == 2


def read_rows(path):
    """Return the header and the rows of an output file."""
    if path.suffix == ".csv":
        with path.open(encoding="utf-8-sig", newline="") as file:
            return list(csv.reader(file))
    if path.suffix == ".xlsx":
        return CalamineWorkbook.from_path(path).get_sheet_by_index(0, load_merged_cells=False).to_python()
    if path.suffix == ".jsonl":
        records = parse_json_lines(path.read_text("utf-8"))
    else:
        records = pd.read_parquet(path).to_dict("records")
    return [list(records[0]), *(list(record.values()) for record in records)]


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".jsonl", ".parquet"])
def test_output_preserves_input_columns_as_text(cli, saved_model, suffix):
    rows = [["007", "bread, soup\nand café", "NA"], ["8", "=1+1 goal team", "mine"]]
    cli("predict", saved_model, write_csv("in.csv", rows, ["id", "text", "label"]), "-o", f"out{suffix}")
    header, *output_rows = read_rows(Path(f"out{suffix}"))
    if suffix == ".csv":
        rows[1][1] = "'" + rows[1][1]  # CSV output escapes formulas
    assert header == ["id", "text", "label", "predicted_label", "predicted_score", "predicted_decided"]
    assert [row[:4] for row in output_rows] == [[*rows[0], "food"], [*rows[1], "sport"]]


def test_failed_predict_leaves_the_output_path_unchanged(cli, saved_model, data):
    original_content = data.read_bytes()
    assert "is the input" in cli("predict", saved_model, data, "-o", "./data.csv", expected_exit_code=1).stderr
    Path("bad.csv").write_text("text,id\n" + "a,1\n" * 40_000 + "b,2,3\n")
    assert "Line 40,002" in cli("predict", saved_model, "bad.csv", "-o", data, expected_exit_code=1).stderr
    assert data.read_bytes() == original_content and len(list(Path().iterdir())) == 2


def test_control_characters_in_labels_are_escaped(cli):
    path = write_csv("a.csv", zip(*make_topic_data(30, labels=("\x1b[31mred", "[bold]b\x07")), strict=True))
    results = (
        cli("train", path, "-o", "m", *FAST_TRAINING_ARGUMENTS),
        cli("predict", "m", path),
        cli("evaluate", "m", path),
    )
    assert not {"\x1b", "\x07"} & {*"".join(result.stdout + result.stderr for result in results)}
    assert "[bold]b" in results[2].stdout


def test_predict_exits_silently_on_a_broken_pipe(saved_model, tmp_path):
    (tmp_path / "many.txt").write_text("bread and soup\n" * 100_000)
    command = [sys.executable, "-m", "hybridtc", "predict", saved_model, tmp_path / "many.txt"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        assert json.loads(process.stdout.readline())["label"] == "food"
        process.stdout.close()
        assert "Error" not in process.stderr.read()


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="requires /dev/full")
def test_enospc_on_stdout_prints_one_error_line(saved_model, data):
    command = [sys.executable, "-c", "from hybridtc.cli import main; main()", "predict", saved_model, data]
    with Path("/dev/full").open("w") as full_device:
        process = subprocess.run(command, stdout=full_device, stderr=subprocess.PIPE, text=True)
    assert process.returncode and process.stderr.splitlines()[1:] == ["Error: [Errno 28] No space left on device"]


def test_commands_run_in_an_ascii_locale(tmp_path):
    rows = [("café crème", "é"), ("中文很好", "中")] * 3
    script = textwrap.dedent("""
        import contextlib, sys
        from hybridtc.cli import main
        data, model, *flags = sys.argv[1:]
        for command in (["train", data, "-o", model, *flags], ["evaluate", model, data], ["predict", model, data]):
            sys.argv[1:] = command
            with contextlib.suppress(SystemExit):
                main()
    """)
    path = write_csv(tmp_path / "a.csv", rows)
    ascii_environment = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    stdout = run_python("-c", script, path, tmp_path / "model", *FAST_TRAINING_ARGUMENTS, **ascii_environment)
    assert [json.loads(line)["label"] for line in stdout.splitlines()[-2:]] == ["é", "中"]


def test_wrong_explicit_encoding_is_named_in_the_error(cli, saved_model, tmp_path):
    (tmp_path / "rows.csv").write_bytes("text\ncafé soup\n".encode("cp1252"))
    error = cli("predict", saved_model, "rows.csv", "--encoding", "utf-8", expected_exit_code=1).stderr
    assert "cannot be decoded with --encoding utf-8" in error


def test_keep_columns_prints_the_other_columns_before_the_prediction(cli, saved_model):
    rows = [("007", "soup and bread", 'a "b"\n\u2028é', "old"), ("8", "bank loan", "", "")]
    write_csv("rows.csv", rows, header=("id", "text", '100% "odd"', "label"))
    output = cli("predict", saved_model, "rows.csv", "--keep-columns", "--threads", "2").stdout
    first, second = parse_json_lines(output)
    assert output.isascii()
    assert list(first) == ["id", '100% "odd"', "label", "predicted_label", "predicted_score", "predicted_decided"]
    assert list(first.values())[:4] == ["007", 'a "b"\n\u2028é', "old", "food"]
    assert (second["id"], second["predicted_label"]) == ("8", "money")


def test_cuda_device_without_a_gpu_is_an_error(cli, saved_model, data, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    assert "no CUDA GPU" in cli("predict", saved_model, data, "--device", "cuda", expected_exit_code=1).stderr
