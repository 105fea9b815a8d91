"""Training with several devices, ranks and threads, and in mixed precision."""

import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from synthetic_data import SMALL_SETTINGS, make_classifier, make_topic_data, run_python
from transformers import Trainer, TrainingArguments

from hybridtc.data.corpus import Corpus
from hybridtc.layers import FeatureNorm
from hybridtc.ops.threads import map_in_threads, use_kernel_threads
from hybridtc.testing.model_tester import ModelTester, make_token_ids
from hybridtc.training.dataset import EpochSampler
from hybridtc.training.options import TrainingOptions
from hybridtc.training.pipeline import train_model


def test_visible_gpu_count_does_not_change_weights(monkeypatch):
    expected = make_classifier(epochs=2).fit(*make_topic_data(90)).model_.state_dict()
    monkeypatch.setattr(TrainingArguments, "n_gpu", property(lambda _: 8))
    actual = make_classifier(epochs=2).fit(*make_topic_data(90)).model_.state_dict()
    torch.testing.assert_close(actual, expected, atol=0, rtol=0)


def test_sampler_yields_each_row_once_and_groups_by_length():
    lengths = np.random.default_rng(0).integers(300, size=1003)
    orders = [list(EpochSampler(1003, 0, 10, lengths, epoch=epoch)) for epoch in (0, 0, 1)]
    assert orders[0] == orders[1] != orders[2]
    assert sorted(orders[2]) == list(range(1003))
    assert np.ptp(lengths[orders[0][:1000]].reshape(-1, 10), axis=1).mean() < 30


def test_two_ranks_partition_rows_in_each_epoch(tmp_path):
    source = f"""
        import os, sys
        from pathlib import Path
        sys.path[:0] = {sys.path!r}
        from synthetic_data import make_topic_data
        from hybridtc.data.corpus import Corpus
        from hybridtc.training.dataset import Collator
        from hybridtc.training.options import TrainingOptions
        from hybridtc.training.pipeline import train_model

        rows = []
        collate = Collator.__call__

        def record_batch(self, batch):
            rows.extend(batch)
            return collate(self, batch)

        Collator.__call__ = record_batch
        texts, labels = make_topic_data(96)
        texts[:3] = [text * 9 for text in texts[:3]]  # so that cropping draws random numbers on only one rank
        settings = {{"epochs": 3, "crop": 20, "validation_share": 0, "embedding_dim": 8, "shortcut": False}}
        train_model(Corpus.from_arrays(texts, labels), TrainingOptions("scnn", "none", settings=settings))
        Path({str(tmp_path)!r}, "rank" + os.environ["RANK"]).write_text(" ".join(map(str, rows)))
    """
    script = tmp_path / "train.py"
    script.write_text(textwrap.dedent(source))
    launch_command = "-m accelerate.commands.launch --multi_gpu --num_processes 2 --main_process_port 0"
    run_python(*launch_command.split(), script, ACCELERATE_USE_CPU="true")
    rows_by_rank = [np.array((tmp_path / f"rank{rank}").read_text().split(), int).reshape(3, -1) for rank in range(2)]
    assert np.sort(np.concatenate(rows_by_rank, axis=1)).tolist() == [list(range(96))] * 3


def test_overflow_does_not_update_running_statistics():
    norm = FeatureNorm(3).train()
    norm(torch.full((8, 3), torch.inf))
    assert norm.running_mean.tolist() == [0] * 3
    assert norm.running_var.tolist() == [1] * 3


def test_adversarial_pass_ignores_non_finite_gradient(monkeypatch):
    embedding_is_finite = []
    training_step = Trainer.training_step

    def overflow_gradient(trainer, *args):
        embedding = trainer.model.embedding.weight
        embedding_is_finite.append(bool(embedding.isfinite().all()))
        loss = training_step(trainer, *args)
        embedding.grad = torch.full_like(embedding, torch.inf)
        if len(embedding_is_finite) == 2:
            raise KeyboardInterrupt
        return loss

    monkeypatch.setattr(Trainer, "training_step", overflow_gradient)
    options = TrainingOptions("sa-sgru", "none", settings=SMALL_SETTINGS)
    with pytest.raises(KeyboardInterrupt):
        train_model(Corpus.from_arrays(*make_topic_data(30)), options)
    assert embedding_is_finite == [True, True]


@pytest.mark.parametrize(("arguments", "warning_count"), [({}, 1), ({"learning_rate": 2e-3, "warmup_steps": 99}, 0)])
def test_base_trainer_warns_once_about_default_learning_rate(arguments, warning_count, tmp_path, caplog):
    rows = [{"input_ids": token_ids, "labels": 0} for token_ids in make_token_ids(4, 4)]
    arguments = TrainingArguments(tmp_path, use_cpu=True, save_strategy="no", disable_tqdm=True, **arguments)
    Trainer(ModelTester("scnn", {}).create_model(), arguments, train_dataset=rows).train()
    assert caplog.text.count("use learning_rate=2e-3") == warning_count


def test_concurrent_training_matches_sequential_training():
    def train_embedding(seed):
        return make_classifier(epochs=2, seed=seed).fit(*make_topic_data(60)).model_.embedding.weight

    with ThreadPoolExecutor(2) as pool:
        embeddings = list(pool.map(train_embedding, [0, 1]))
    for seed, embedding in enumerate(embeddings):
        assert embedding.equal(train_embedding(seed))


def test_thread_started_during_prediction_inherits_process_thread_count():
    def start_thread(_=None):
        thread = threading.Thread(target=lambda: child_thread_counts.append(torch.get_num_threads()))
        thread.start()
        thread.join()
        return torch.get_num_threads()

    child_thread_counts = []
    torch.set_num_threads(2)
    try:
        worker_thread_counts = map_in_threads(start_thread, [0, 1], thread_count=2)
        with use_kernel_threads():
            worker_thread_counts.append(start_thread())
    finally:
        torch.set_num_threads(1)
    assert child_thread_counts == [2, 2, 2]
    assert worker_thread_counts == [1, 1, 1]
