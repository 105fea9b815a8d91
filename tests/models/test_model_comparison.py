"""The `hybridtc compare` command."""

import json
from pathlib import Path

import pytest

import hybridtc
from hybridtc.comparison.candidates import NetworkCandidate

TRAINING_ARGUMENTS = ["--vectors", "none", "--epochs", "3", "--set", "embedding_dim=8", "--set", "refit=false"]


def test_compare_runs_grid_resumes_and_saves_best_model(cli, data, monkeypatch):
    grid_arguments = ["--model", "fcn", "--model", "text-rnn cell=gru", "--vary", "pooling=last,mean"]
    command = ["compare", data, *grid_arguments, *TRAINING_ARGUMENTS]
    cli(*command, "--json", "--seeds", "1")
    with Path("hybridtc-compare.jsonl").open("a") as results_file:
        results_file.write('{"key": "trunc')  # an incomplete line, as after an interrupted write

    fitted_seeds = []
    original_fit = NetworkCandidate.fit

    def record_fit(self, corpus, seed):
        fitted_seeds.append(seed)
        return original_fit(self, corpus, seed)

    monkeypatch.setattr(NetworkCandidate, "fit", record_fit)
    output = cli(*command, "--json", "--seeds", "2", "-o", "best").stdout
    results = {result["name"]: result for result in json.loads(output)}
    assert fitted_seeds == [1, 1, 1]
    grid_names = ["fcn", "text-rnn pooling=last cell=gru", "text-rnn pooling=mean cell=gru"]
    network_names = [name + suffix for name in grid_names for suffix in ("", " shortcut=false")]
    assert list(results) == [*network_names, "tf-idf + svm"]
    assert results["fcn"]["accuracy"] > 0.9 > results["fcn shortcut=false"]["accuracy"]
    assert results["fcn"]["spread"] is not None

    best_name = max(network_names, key=lambda name: results[name]["validation"])
    assert hybridtc.TextClassifier.from_pretrained("best").model == best_name.split()[0]
    assert "texts/s" in cli(*command, "--seeds", "2").stdout
    assert fitted_seeds == [1, 1, 1]


def test_compare_result_without_shortcut_matches_train(cli, data):
    model_arguments = ["--model", "text-cnn", *TRAINING_ARGUMENTS]
    output = cli("compare", data, "--eval-data", data, "--seeds", "1", *model_arguments, "--json").stdout
    result_without_shortcut = json.loads(output)[1]
    cli("train", data, "-o", "model", "--set", "shortcut=false", *model_arguments)
    expected = json.loads(cli("evaluate", "model", data, "--json").stdout)
    assert result_without_shortcut["calibration_error"] == pytest.approx(expected["calibration_error"], abs=1e-4)


def test_compare_rejects_unknown_setting(cli, data):
    assert "no setting named 'colour'" in cli("compare", data, "--vary", "colour=1,2", expected_exit_code=1).stderr


def test_compare_rejects_results_file_with_other_content(cli, data):
    original_content = data.read_bytes()
    assert "other than results" in cli("compare", data, "--results", data, expected_exit_code=1).stderr
    assert data.read_bytes() == original_content
