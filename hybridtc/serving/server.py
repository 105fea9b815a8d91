"""Running the application under Uvicorn, in one process or in several."""

import gc
import ipaddress
import os
import socket
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import uvicorn
from starlette.applications import Starlette
from uvicorn.supervisors import Multiprocess

from hybridtc.errors import HybridtcError
from hybridtc.serialization.loading import load_predictor
from hybridtc.serving.app import create_app
from hybridtc.serving.metrics import SHARED_DIRECTORY_VARIABLE
from hybridtc.serving.service import ModelService
from hybridtc.utils.console import logger

API_KEY_VARIABLE = "HYBRIDTC_API_KEY"
_TABLE_BYTES = 48 << 20  # keeps a worker under 400 MB
_SHUTDOWN_TIMEOUT_SECONDS = 25  # Kubernetes kills a process after 30
_KEEP_ALIVE_TIMEOUT_SECONDS = 75  # longer than load balancers reuse an idle connection


def serve_model(source: str, host: str, port: int, worker_count: int) -> None:
    """Serve until SIGTERM or SIGINT, and then finish the requests in flight. A `port` of 0 selects a free one.

    Raises:
        HybridtcError: If the model cannot be loaded, the address is unavailable, or the API key is blank.
    """
    api_key = _read_api_key()
    app = load_app(source, api_key)  # with several workers, this still reports a fault once, and compiles once
    with _open_socket(host, port) as listener:
        address, port = listener.getsockname()[:2]
        if api_key is None and not ipaddress.ip_address(address).is_loopback:
            logger.warning("Anyone who can reach this port can use the model. To prevent it, set %s.", API_KEY_VARIABLE)
        logger.info("Serving %s at http://%s:%d", source, f"[{address}]" if ":" in address else address, port)
        if worker_count == 1:
            run_worker(app, listener)
            return
        del app
        with tempfile.TemporaryDirectory(prefix="hybridtc-metrics-") as directory:
            os.environ[SHARED_DIRECTORY_VARIABLE] = directory
            config = _create_config(partial(load_app, source, api_key), factory=True, workers=worker_count)
            Multiprocess(config, [listener]).run()


def load_app(source: str, api_key: str | None) -> Starlette:
    service = ModelService(load_predictor(source, table_bytes=_TABLE_BYTES))
    service.warm_up()
    return create_app(service, api_key)


def run_worker(app: Starlette, listener: socket.socket) -> None:
    gc.freeze()  # a full collection would scan every imported module, for tens of milliseconds
    with suppress(KeyboardInterrupt):  # Uvicorn raises the signal again after its shutdown
        uvicorn.Server(_create_config(app)).run([listener])


def _create_config(app: Callable[..., Any], **options: Any) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        ws="none",
        lifespan="off",
        log_level="warning",
        access_log=False,  # a URL could contain a text
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_TIMEOUT_SECONDS,
        timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
        **options,
    )


def _read_api_key() -> str | None:
    if (api_key := os.environ.get(API_KEY_VARIABLE)) is None:
        return None
    if not api_key.strip():  # such as from a secret that failed to load
        raise HybridtcError(f"{API_KEY_VARIABLE} is blank: set it to a key, or unset it to serve without one.")
    return api_key.strip()


def _open_socket(host: str, port: int) -> socket.socket:
    if not host:  # which would mean every interface
        raise HybridtcError("--host is empty: pass an address, such as 127.0.0.1, or 0.0.0.0 for every interface.")
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:  # the latter is for a name that IDNA cannot encode
        raise HybridtcError(f"Cannot listen on {host!r}, port {port} ({error}): change --host or --port.") from error
