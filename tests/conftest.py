"""Shared fixtures, and an environment that isolates the tests from the network and the user's Hugging Face cache.

huggingface_hub reads its environment variables on import, so the fixtures import hybridtc lazily.
"""

import atexit
import gc
import logging
import os
import shutil
import socket
import sys
import tempfile
import threading
import zipfile
from contextlib import ExitStack
from typing import NamedTuple

import pytest
from mock_hub import MockHub, Repository

MOCK_HUB = MockHub()
HF_HOME = tempfile.mkdtemp(prefix="hybridtc-tests-")
atexit.register(shutil.rmtree, HF_HOME, ignore_errors=True)

for name in [name for name in os.environ if name.startswith("HF_")]:
    del os.environ[name]
os.environ |= {
    "HF_ENDPOINT": MOCK_HUB.url,
    "HF_HOME": HF_HOME,
    "HF_TOKEN": "hf_mock_token",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",
    "OMP_NUM_THREADS": "1",  # pytest-xdist already runs a worker on each core
}


def pytest_collection_finish():
    """Exempt the imported modules from garbage collection, which `Trainer` runs in full before each training run."""
    gc.freeze()


@pytest.fixture
def hub():
    """Yield the mock Hub, and reset its simulated failures after the test."""
    yield MOCK_HUB
    MOCK_HUB.reject_after_bytes = None
    MOCK_HUB.unavailable_response_count = 0


@pytest.fixture
def publish_defaults(hub, tmp_path, monkeypatch):
    """Return a function that puts mock versions of the named default sources on the mock Hub, which has no others."""
    from huggingface_hub import constants
    from synthetic_data import write_encoder, write_static_model, write_vectors

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub-cache"))
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "assets-cache"))
    monkeypatch.setattr("huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", constants.HF_ASSETS_CACHE, raising=False)
    monkeypatch.setattr(hub, "repositories", {})

    def publish(*names):
        for name in names:
            directory = tmp_path / "published" / name
            if name.startswith("glove"):
                directory.mkdir(parents=True)
                with zipfile.ZipFile(directory / "glove.6B.zip", "w") as archive:
                    archive.write(write_vectors(tmp_path / "glove.txt", 100), f"{name}.txt")
                name = "stanfordnlp/glove"
            else:
                (write_static_model if "potion" in name else write_encoder)(directory)
            hub.repositories[name] = Repository({path.name: path.read_bytes() for path in directory.iterdir()})

    return publish


class CliResult(NamedTuple):
    exit_code: int
    stdout: str
    stderr: str


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Yield a function that runs the CLI in this process, in `tmp_path`, and checks its exit code."""
    from hybridtc.cli import main
    from hybridtc.utils.console import logger

    def run_cli(*arguments, expected_exit_code=0):
        monkeypatch.setattr(sys, "argv", ["hybridtc", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_info:
            main()
        result = CliResult(exit_info.value.code, *capsys.readouterr())
        assert result.exit_code == expected_exit_code, result.stderr
        return result

    monkeypatch.chdir(tmp_path)
    yield run_cli
    logger.handlers = []
    logger.propagate = True
    logger.setLevel(logging.NOTSET)


@pytest.fixture(scope="session")
def classifier():
    """Return a small fitted SA-SGRU with an n-gram shortcut. All tests share it, so none may modify it."""
    from synthetic_data import SMALL_SETTINGS, make_classifier, make_topic_data

    return make_classifier("sa-sgru", settings=SMALL_SETTINGS, epochs=8).fit(*make_topic_data(150))


@pytest.fixture(scope="session")
def saved_model(classifier, tmp_path_factory):
    """Return the directory in which `classifier` is saved."""
    directory = tmp_path_factory.mktemp("saved") / "model"
    classifier.save_pretrained(directory)
    return directory


@pytest.fixture
def data(tmp_path):
    """Return the path of a CSV file with 90 labelled rows."""
    from synthetic_data import make_topic_data, write_csv

    return write_csv(tmp_path / "data.csv", zip(*make_topic_data(90), strict=True))


@pytest.fixture(scope="session")
def saved_regressor(tmp_path_factory):
    """Return the directory of a small regression model of `make_rating_data`."""
    from synthetic_data import make_rating_data, make_regressor

    directory = tmp_path_factory.mktemp("saved") / "regressor"
    make_regressor().fit(*make_rating_data(600)).save_pretrained(directory)
    return directory


@pytest.fixture(scope="module")
def start_server():
    """Yield a function that serves a model directory on a thread, and returns a client for it."""
    import httpx2
    import uvicorn

    from hybridtc.serving.server import load_app

    def start(directory, api_key=None):
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        server = uvicorn.Server(uvicorn.Config(load_app(str(directory), api_key), log_config=None, lifespan="off"))
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        stack.callback(thread.join)
        stack.callback(setattr, server, "should_exit", True)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        return stack.enter_context(httpx2.Client(base_url=url, timeout=120, trust_env=False))

    with ExitStack() as stack:
        yield start
