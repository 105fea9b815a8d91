"""The datatrove filter, and the documented programs for datatrove and Ray Data."""

import gzip
import re
import shutil

import pandas as pd
import pytest
from datatrove.data import Document
from datatrove.pipeline.writers import JsonlWriter
from synthetic_data import ROOT, make_topic_data, parse_json_lines, run_python

from hybridtc import HybridtcError
from hybridtc.integrations.datatrove import HybridtcFilter

TEXTS = ["soup and bread", "bank loan", "goal\nteam", "", "?!"]


def run_filter(model, texts=TEXTS, **options):
    documents = [Document(text, str(index)) for index, text in enumerate(texts)]
    return list(HybridtcFilter(model, batch_size=2, **options).run(documents))


@pytest.mark.parametrize(
    ("options", "expected_ids"),
    [
        ({}, "0124"),
        ({"keep_labels": ("food", 0.3)}, "0"),  # a text with no known word has a score of 1/3
        ({"keep_labels": [("food", 0.6), ["__label__sport", 0.6]]}, "02"),
        ({"remove_labels": ("food", 0.3)}, "124"),
    ],
)
def test_thresholds_select_documents(saved_model, options, expected_ids):
    assert "".join(document.id for document in run_filter(saved_model, **options)) == expected_ids


def test_removed_documents_keep_their_texts_and_scores(saved_model, classifier, tmp_path):
    run_filter(saved_model, keep_labels=("food", 0.6), exclusion_writer=JsonlWriter(str(tmp_path), compression=None))
    row = parse_json_lines((tmp_path / "00000.jsonl").read_text())[0]
    keys = [f"__label__{label}" for label in classifier.classes_]
    assert row["text"] == "bank loan"
    assert row["metadata"] == pytest.approx(
        dict(zip(keys, classifier.predict_proba(["bank loan"])[0], strict=True)), abs=1e-5
    )


def test_paragraph_mode_removes_only_the_matching_parts(saved_model):
    texts = ["", "soup and bread\nbank loan\n\ncheese dinner", "bank loan"]
    (document,) = run_filter(saved_model, texts, remove_labels=("money", 0.6), filter_mode="PARAGRAPH")
    assert document.text == "soup and bread\ncheese dinner"
    assert document.metadata["__label__money"] == pytest.approx(1 / 3, abs=0.1)


def test_regression_model_is_filtered_by_its_value(saved_regressor):
    (document,) = run_filter(saved_regressor, keep_labels=("score", 1300))
    assert document.metadata == {"__label__score": pytest.approx(1400, abs=100)}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep_labels": ("absent", 0.5)}, "no label 'absent'"),
        ({"keep_labels": ("food", 90)}, "from 0 to 1"),
        ({"keep_labels": "food"}, "minimum score"),
        ({"keep_labels": ("food", 0.5), "remove_labels": ("sport", 0.5)}, "pass one"),
        ({"filter_mode": "LINE"}, "filter_mode"),
    ],
)
def test_invalid_arguments_are_rejected(saved_model, options, message):
    with pytest.raises(HybridtcError, match=message):
        run_filter(saved_model, **options)


@pytest.fixture
def run_documented_program(saved_model, tmp_path, monkeypatch):
    """Return a function that runs the guide's program that imports a module, on two shards of 150 documents."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(saved_model, "out/filter")
    (tmp_path / "corpus").mkdir()
    for shard in range(2):
        frame = pd.DataFrame({"text": make_topic_data(150, seed=shard)[0]})
        frame.to_json(f"corpus/{shard}.jsonl", orient="records", lines=True)

    def run_program(module):
        programs = re.findall(
            r"```python\n(.*?)```", (ROOT / "docs/how-to/filter-corpus.md").read_text("utf-8"), re.DOTALL
        )
        (program,) = (program for program in programs if re.search(f"^(from|import) {module}", program, re.MULTILINE))
        (tmp_path / "program.py").write_text(program.replace("POSITIVE", "food").replace("0.9", "0.5"))
        run_python(
            "program.py", RAY_ADDRESS="local", RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"
        )

    return run_program


def test_documented_datatrove_program_runs_on_two_workers(run_documented_program, tmp_path):
    run_documented_program("datatrove")
    shards = [parse_json_lines(gzip.decompress(path.read_bytes()).decode()) for path in tmp_path.glob("out/kept/*")]
    assert list(map(len, shards)) == [50, 50]


def test_documented_ray_program_runs_on_a_local_instance(run_documented_program):
    run_documented_program("ray")
    frame = pd.read_parquet("out/kept")
    assert len(frame) == 100 and frame["score"].min() >= 0.5
