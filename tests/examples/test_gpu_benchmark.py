"""Tests of the GPU benchmark at a minimal size. They run on the CPU if there is no GPU, and assert no timings."""

import importlib
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from synthetic_data import ROOT, SMALL_SETTINGS, make_classifier, make_topic_data, write_csv

from hybridtc.inference.batching import batch_by_length
from hybridtc.text.packed_ids import PackedTokenIds

MODEL_SETTINGS = {"sa-sgru": SMALL_SETTINGS, "smnn": {"hidden_size": 8, "num_filters": 8}, "scnn": {}}
TRANSFORMER_SETTINGS = {"dim": 8, "hidden_dim": 16, "n_layers": 1, "n_heads": 2, "vocab_size": 200}


@pytest.fixture(scope="module")
def scripts():
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.syspath_prepend(ROOT / "examples" / "benchmarks")
        names = ("gpu", "gpu_tables", "gpu_workloads", "harness", "timing", "torch_baselines", "training_epochs")
        yield SimpleNamespace(**{name: importlib.import_module(name) for name in names})


def test_benchmark_measures_every_candidate_and_writes_tables(scripts, tmp_path, monkeypatch):
    monkeypatch.setattr("gc.collect", lambda: 0)  # each of the 50 `Trainer` runs calls it, and a call takes 0.3 s
    corpus_directory = tmp_path / "topics"
    corpus_directory.mkdir()
    write_csv(corpus_directory / "train.csv", zip(*make_topic_data(30), strict=True))
    write_csv(corpus_directory / "test.csv", zip(*make_topic_data(30, seed=1), strict=True))
    for name, settings in MODEL_SETTINGS.items():
        classifier = make_classifier(name, 1, settings).fit(*make_topic_data(30))
        classifier.save_pretrained(tmp_path / "models" / "topics" / name)
    arguments = ["--data", tmp_path, "--results", tmp_path, "--models", tmp_path / "models", "--vectors", "none"]
    config = scripts.gpu.BenchmarkConfig(
        corpora=["topics"],
        precisions=["tf32"],
        token_budgets=[64, 256],
        batch_sizes=[30],
        transformer_precisions=["bf16"],
        transformer_token_budgets=[256],
        transformer_batch_sizes=[30],
        transformer_settings=TRANSFORMER_SETTINGS,
        matrix_size=32,
    )
    scripts.gpu.run_benchmark(scripts.harness.create_parser(None).parse_args(map(str, arguments)), config)
    scripts.gpu_tables.write_tables(tmp_path)

    _, _, recipe, *results = scripts.gpu_tables.read_results(tmp_path)
    assert recipe["accuracy"] > 0.6
    expected_candidates = {
        "predict": ["hybridtc", "stock", "stock, our tokenizer"],
        "train": ["hybridtc", "hybridtc, adversarial", "stock, same batch", "stock, fastest batch"],
    }
    results_by_key = {(result["task"], result["model"], result["contender"]): result for result in results}
    expected_keys = {("predict", "distilbert", "stock"), ("train", "distilbert", "stock, fastest batch")}
    for task, names in expected_candidates.items():
        expected_keys.update((task, model, name) for model in MODEL_SETTINGS for name in names)
    assert results_by_key.keys() == expected_keys
    for model in MODEL_SETTINGS:
        recipe_batch_size = results_by_key["train", model, "hybridtc"]["batch_size"]
        assert results_by_key["train", model, "stock, same batch"]["batch_size"] == recipe_batch_size
        assert [trial["batch_size"] for trial in results_by_key["predict", model, "stock"]["trials"]] == [64, 256]
    assert all(0 < result[name] < np.inf for result in results for name in ("rate", "device_rate", "flop_count"))
    for task in expected_candidates:
        row_count = sum(result["task"] == task for result in results)
        assert len((tmp_path / f"gpu-{task}.md").read_text(encoding="utf-8").splitlines()) == 2 + row_count
    assert torch.get_float32_matmul_precision() == "highest"


def test_search_selects_the_fastest_precision_and_batch_size(scripts):
    def run_workload(settings, timer, use_sample):
        timer.seconds = {"fp16": 2, "bf16": 1, "tf32": 3}[settings.precision] + abs(settings.batch_size - 32)
        return 1000

    settings, trials = scripts.gpu_workloads.search_settings(run_workload, ["fp16", "bf16", "tf32"], [16, 32, 64])
    assert settings == ("bf16", 32)
    assert len(trials) == 5


def test_baseline_prediction_returns_labels_in_input_order(scripts):
    class FirstTokenModel(torch.nn.Linear):
        def forward(self, input_ids, attention_mask):
            return {"logits": torch.nn.functional.one_hot(input_ids[:, 0].long())}

    lengths = [3, 9, 1, 7, 5]
    token_ids = PackedTokenIds.concatenate([np.full(length, length, np.int32) for length in lengths], lengths)
    labels = scripts.torch_baselines.predict_batches(
        FirstTokenModel(1, 1), token_ids, batch_by_length(token_ids.lengths, 16)
    )
    assert labels.tolist() == lengths


def test_flop_count_excludes_the_embedding_and_the_head(scripts):
    config = scripts.gpu.DistilBertConfig(**TRANSFORMER_SETTINGS)
    model, _ = scripts.gpu_workloads.create_transformer(config, make_topic_data(30)[0])
    token_ids = PackedTokenIds.concatenate([np.zeros(10, np.int32)], [3, 7])
    assert scripts.gpu_workloads.count_flops(model, token_ids) == 2 * 5 * (4 * 8 * 8 + 2 * 8 * 16)


def test_sampled_batches_preserve_the_mean_length(scripts):
    lengths = np.random.default_rng(0).integers(1, 200, 4003)
    epoch, sample = (scripts.training_epochs.sample_batches(lengths, 8, batch_count) for batch_count in (None, 20))
    assert sorted(epoch.ravel()) == list(range(4000))
    assert sample.shape == (20, 8)
    assert lengths[epoch].max(1).mean() < 1.05 * lengths.mean()
    assert lengths[sample].mean() == pytest.approx(lengths.mean(), rel=0.03)


def test_union_length_counts_overlapping_intervals_once(scripts):
    assert scripts.timing.compute_union_length([(20, 25), (0, 10), (2, 4), (8, 12)]) == 17
