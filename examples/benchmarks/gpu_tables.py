"""Write the tables of gpu.py from its stored results."""

import json
from pathlib import Path
from typing import Any

from harness import MODEL_NAMES, Table, write_table

RESULTS_FILE = "gpu.jsonl"
KEY_FIELDS = ("task", "corpus", "model", "contender")

type Result = dict[str, Any]


def read_results(results_directory: Path) -> list[Result]:
    """Read the results, merging the lines that have the same `KEY_FIELDS`.

    A candidate's device time is written on a later line than its total time.
    """
    results_by_key: dict[tuple, Result] = {}
    for line in (results_directory / RESULTS_FILE).read_text(encoding="utf-8").splitlines():
        result = json.loads(line)
        key = tuple(result.get(field) for field in KEY_FIELDS)
        results_by_key.setdefault(key, {}).update(result)
    return list(results_by_key.values())


def build_comparison_table(results: list[Result], row_unit: str, batch_unit: str) -> Table:
    """Yield one task's table. A model that hybridtc does not implement is compared with its default model."""
    yield [
        "corpus",
        "model",
        "",
        f"precision, {batch_unit} per batch",
        f"{row_unit}s/s",
        f"µs per {row_unit}",
        "TFLOP/s",
        "hybridtc speed-up",
    ]
    references = {
        (result["corpus"], result["model"]): result for result in results if result["contender"] == "hybridtc"
    }
    for result in results:
        default_reference = references[result["corpus"], MODEL_NAMES[0]]
        reference = references.get((result["corpus"], result["model"]), default_reference)
        speedups = (f"{reference[field] / result[field]:.2f}" for field in ("rate", "device_rate"))
        yield [
            *(result[field] for field in KEY_FIELDS[1:]),
            f"{result['precision']}, {result['batch_size']:,}",
            f"{result['rate']:,.0f}",
            f"{1e6 / result['rate']:.2f} / {1e6 / result['device_rate']:.2f}",
            f"{result['flop_count'] * result['device_rate'] / 1e12:.1f}",
            "" if result["contender"].startswith("hybridtc") else " / ".join(speedups),
        ]


def build_limits_table(device_name: str, limits: Result) -> Table:
    flop_rates = limits["flop_rates"]
    yield ["", "copy, GB/s", *(f"{precision}, TFLOP/s" for precision in flop_rates)]
    yield [device_name, f"{limits['bandwidth'] / 1e9:,.0f}", *(f"{rate / 1e12:,.0f}" for rate in flop_rates.values())]


def build_recipe_table(result: Result) -> Table:
    yield ["", "total, s", "network epochs, s", "test accuracy"]
    durations = (f"{result[field]:.1f}" for field in ("seconds", "network_seconds"))
    yield [result["corpus"], *durations, f"{100 * result['accuracy']:.1f}"]


def write_tables(results_directory: Path) -> None:
    results_by_task: dict[str, list[Result]] = {}
    for result in read_results(results_directory):
        results_by_task.setdefault(result["task"], []).append(result)
    device_name = results_by_task["environment"][0]["device"]
    write_table(results_directory, "gpu-limits", build_limits_table(device_name, results_by_task["limits"][0]))
    write_table(results_directory, "gpu-predict", build_comparison_table(results_by_task["predict"], "text", "tokens"))
    write_table(results_directory, "gpu-train", build_comparison_table(results_by_task["train"], "row", "rows"))
    write_table(results_directory, "gpu-recipe", build_recipe_table(results_by_task["recipe"][0]))
