"""Measure `hybridtc serve` under load, on Linux. It needs the load generator wrk.

    python examples/benchmarks/serving.py --data CORPORA

Run it on an idle machine with at least two cores: one for the server, and one for the load.
"""

import argparse
import asyncio
import json
import re
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import batched
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
import psutil
from harness import Table, load_or_train_classifier, read_corpus, run_parts, set_num_threads
from timing import measure_seconds

CONNECTION_COUNT, BATCH_SIZE = 64, 256
ROUND_COUNT, ROUND_SECONDS = 5, 3
SOAK_REQUEST_COUNT = 200_000
WRK_SCRIPT = """
local requests, index = {}, 0
function init(args)
  for body in io.lines(args[1]) do
    requests[#requests + 1] = wrk.format("POST", nil, {["Content-Type"] = "application/json"}, body)
  end
end
function request() index = index % #requests + 1; return requests[index] end
function done(summary, latency)
  local errors = summary.errors
  local error_count = errors.connect + errors.read + errors.write + errors.status + errors.timeout
  print(string.format("[%d, %d, %d, %d]", summary.requests, summary.duration, latency:percentile(99), error_count))
end
"""


class Server(NamedTuple):
    process: psutil.Process
    port: int
    start_seconds: float


class LoadResult(NamedTuple):
    cpu_microseconds: float  # of the server, for each request
    rate: float
    p99_milliseconds: float


@contextmanager
def start_server(*arguments: object) -> Iterator[Server]:
    """Run Python with `arguments` and a free port, and wait until that port accepts a connection."""
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        port = placeholder.getsockname()[1]
    start_time = time.perf_counter()
    with psutil.Popen([sys.executable, *map(str, arguments), str(port)], stderr=subprocess.DEVNULL) as process:
        try:
            while not is_answering(port):
                if process.poll() is not None:
                    raise RuntimeError(f"{arguments} exited with status {process.returncode}.")
                time.sleep(0.01)
            yield Server(process, port, time.perf_counter() - start_time)
        finally:
            process.terminate()


def is_answering(port: int) -> bool:
    with socket.socket() as connection:
        if connection.connect_ex(("127.0.0.1", port)):
            return False
        connection.sendall(b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n")
        return bool(connection.recv(1))


def apply_load(server: Server, route: str, bodies: list[dict], directory: Path) -> LoadResult:
    script_path, bodies_path = directory / "script.lua", directory / "bodies.jsonl"
    script_path.write_text(WRK_SCRIPT)
    bodies_path.write_text("".join(f"{json.dumps(body)}\n" for body in bodies))
    url = f"http://127.0.0.1:{server.port}{route}"
    command = [
        "wrk",
        "-t1",
        "-T30",
        f"-c{CONNECTION_COUNT}",
        f"-d{ROUND_SECONDS}",
        "-s",
        script_path,
        url,
        "--",
        bodies_path,
    ]
    start_seconds = sum(server.process.cpu_times())
    output = subprocess.check_output(command, text=True)
    cpu_seconds = sum(server.process.cpu_times()) - start_seconds
    request_count, microseconds, p99_microseconds, error_count = json.loads(output.splitlines()[-1])
    if error_count:
        raise RuntimeError(f"{error_count} of {request_count} requests to {route} failed.")
    time.sleep(0.3)  # the server finishes the requests that wrk abandoned
    return LoadResult(1e6 * cpu_seconds / request_count, 1e6 * request_count / microseconds, p99_microseconds / 1000)


def prepare_model(args: argparse.Namespace) -> tuple[Path, list[str]]:
    """Return the directory of the default model for ag_news, and the test texts."""
    load_or_train_classifier(args, "ag_news", "sa-sgru")
    return args.models / "ag_news" / "sa-sgru", list(read_corpus(args.data, "ag_news")[1])


def measure_requests(args: argparse.Namespace, directory: Path) -> Table:
    yield ["one text a request", "server CPU, µs", "÷ empty route", "requests/s", "99th percentile, ms"]
    model_directory, texts = prepare_model(args)
    bodies, records = [{"inputs": text} for text in texts], [{"records": [{"text": text}]} for text in texts]
    with ExitStack() as stack:
        server = stack.enter_context(start_server("-m", "hybridtc", "serve", model_directory, "--port"))
        baseline_script = Path(__file__).with_name("serving_baselines.py")
        empty, pipeline = (stack.enter_context(start_server(baseline_script, each)) for each in ("", model_directory))
        loads = {
            "empty JSON route": (empty, "/predict", bodies),
            "`/predict`": (server, "/predict", bodies),
            "`/records`": (server, "/records", records),
            "`pipeline` in a route": (pipeline, "/predict", bodies),
        }
        rounds = [[apply_load(*load, directory) for load in loads.values()] for _ in range(1 + ROUND_COUNT)]
    results = np.array(rounds[1:])  # [rounds, loads, fields], without the warm-up
    ratios = np.median(results[:, :, 0] / results[:, :1, 0], 0)
    for name, (cpu, rate, p99), ratio in zip(loads, np.median(results, 0), ratios, strict=True):
        yield [name, f"{cpu:,.0f}", f"{ratio:.2f}", f"{rate:,.0f}", f"{p99:.1f}"]


def measure_batches(args: argparse.Namespace, directory: Path) -> Table:
    yield [f"{BATCH_SIZE} texts a request", "texts/s", "÷ in memory"]
    model_directory, texts = prepare_model(args)
    classifier, batches = (
        load_or_train_classifier(args, "ag_news", "sa-sgru"),
        list(batched(texts, BATCH_SIZE, strict=False))[:-1],
    )
    loads = {
        "/predict": [{"inputs": [[text] for text in batch]} for batch in batches],
        "/records": [{"records": [{"text": text} for text in batch]} for batch in batches],
    }
    set_num_threads(1)
    rounds = []
    with start_server("-m", "hybridtc", "serve", model_directory, "--port") as server:
        for _ in range(1 + ROUND_COUNT):
            memory_rate = len(texts) / median(measure_seconds(lambda: classifier.predict(texts)) for _ in range(20))
            rates = [BATCH_SIZE * apply_load(server, *load, directory).rate for load in loads.items()]
            rounds.append([memory_rate, *rates])
    results = np.array(rounds[1:])
    names = ["`TextClassifier.predict`, on one thread", *(f"`{route}`" for route in loads)]
    for name, rate, ratio in zip(names, np.median(results, 0), np.median(results / results[:, :1], 0), strict=True):
        yield [name, f"{rate:,.0f}", f"{ratio:.2f}"]


async def count_wrong_responses(port: int, texts: list[str], expected: list[dict], request_count: int) -> int:
    """Send one-text requests on all connections, and count the responses whose scores are not `expected`."""
    indices = iter(range(request_count))

    async def run_connection() -> int:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        wrong_count = 0
        for index in indices:
            body, scores = json.dumps({"inputs": texts[index % len(texts)]}).encode(), expected[index % len(texts)]
            writer.write(
                b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)
            )
            head = await reader.readuntil(b"\r\n\r\n")
            items = json.loads(await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1])))
            is_complete = head.startswith(b"HTTP/1.1 200") and len(items) == len(scores)
            wrong_count += not is_complete or any(abs(item["score"] - scores[item["label"]]) > 1e-5 for item in items)
        writer.close()
        return wrong_count

    return sum(await asyncio.gather(*(run_connection() for _ in range(CONNECTION_COUNT))))


def measure_soak(args: argparse.Namespace, directory: Path) -> Table:
    yield ["one worker", ""]
    model_directory, texts = prepare_model(args)
    classifier = load_or_train_classifier(args, "ag_news", "sa-sgru")
    expected = [dict(zip(classifier.classes_, row, strict=True)) for row in classifier.predict_proba(texts).tolist()]
    start_times = []
    for _ in range(ROUND_COUNT):
        with start_server("-m", "hybridtc", "serve", model_directory, "--port") as server:
            start_times.append(server.start_seconds)
    yield ["seconds from the command to the first response", f"{median(start_times):.2f}"]
    with start_server("-m", "hybridtc", "serve", model_directory, "--port") as server:
        wrong_count = 0
        yield ["resident MB at the start", round(server.process.memory_info().rss / 1e6)]
        for request_count in (10_000, SOAK_REQUEST_COUNT):
            wrong_count += asyncio.run(count_wrong_responses(server.port, texts, expected, request_count))
            megabytes = round(server.process.memory_info().rss / 1e6)
            yield [f"resident MB after a further {request_count:,} requests", megabytes]
    yield ["errors or wrong scores", wrong_count]


PARTS = {"serving_requests": measure_requests, "serving_batches": measure_batches, "serving_soak": measure_soak}

if __name__ == "__main__":
    run_parts(__doc__, PARTS)
