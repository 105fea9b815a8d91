"""Measure the speed of training: an epoch against stock layers, and the whole recipe against model2vec.

    python examples/benchmarks/training.py --data CORPORA

Run it on an idle machine.
"""

import argparse
import dataclasses
from functools import partial
from pathlib import Path
from statistics import median

from external_baselines import Model2VecCandidate
from harness import MODEL_NAMES, Table, read_corpus, run_parts, sample_rows
from timing import Timer
from torch_baselines import create_baseline
from training_epochs import run_recipe_epoch, run_stock_epoch, sample_batches

from hybridtc.comparison.candidates import NetworkCandidate
from hybridtc.training.options import TrainingOptions
from hybridtc.training.preparation import prepare_training

EPOCH_ROW_COUNT = 16_000
TIMED_BATCH_COUNT, ROUND_COUNT = 60, 5


def measure_epochs(args: argparse.Namespace, temporary_directory: Path) -> Table:
    """Time batches of the default recipe, and of stock layers with the same sizes, in interleaved rounds."""
    yield ["model", "adversarial training", "rows/s", "rows/s in `torch.nn`", "speed-up"]
    corpus = sample_rows(read_corpus(args.data, "ag_news")[0], EPOCH_ROW_COUNT)
    for name in MODEL_NAMES:
        plan = prepare_training(corpus, TrainingOptions(name, args.vectors))
        model, recipe = plan.initial_state.model, plan.recipe
        rows = sample_batches(plan.dataset.texts.lengths, recipe.batch_size, TIMED_BATCH_COUNT).ravel()
        dataset = dataclasses.replace(plan.dataset, rows=rows)
        epoch_functions = [
            partial(run_recipe_epoch, model, recipe),
            partial(run_stock_epoch, create_baseline(model.config), batch_size=recipe.batch_size),
        ]
        rates = [[], []]
        for _ in range(ROUND_COUNT + 1):  # the first is a warm-up
            for run_epoch, function_rates in zip(epoch_functions, rates, strict=True):
                run_epoch(dataset, timer := Timer())
                function_rates.append(len(rows) / timer.seconds)
        rate, stock_rate = (median(function_rates[1:]) for function_rates in rates)
        yield [
            name,
            "yes" if recipe.adversarial else "no",
            f"{rate:,.0f}",
            f"{stock_rate:,.0f}",
            f"{rate / stock_rate:.1f}",
        ]


def measure_default_training(args: argparse.Namespace, temporary_directory: Path) -> Table:
    yield ["ag_news, all rows", "seconds", "÷ model2vec's"]
    train_set, _ = read_corpus(args.data, "ag_news")
    peer_seconds = next(Model2VecCandidate(args.static_model).fit(train_set, 0)).seconds
    yield ["model2vec", f"{peer_seconds:.0f}", ""]
    seconds = next(NetworkCandidate("sa-sgru", TrainingOptions(vectors=args.vectors)).fit(train_set, 0)).seconds
    yield ["sa-sgru", f"{seconds:.0f}", f"{seconds / peer_seconds:.2f}"]


PARTS = {
    "epochs": measure_epochs,
    "default_training": measure_default_training,
}

if __name__ == "__main__":
    run_parts(__doc__, PARTS)
