"""`hybridtc serve`."""

from typing import Annotated

from typer import Option

from hybridtc.cli import options
from hybridtc.errors import HybridtcError


def serve(
    model: options.Model,
    host: Annotated[str, Option(metavar="ADDRESS", help="The interface; 0.0.0.0 is every one.")] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="The port; 0 selects a free one.")] = 8000,
    worker_count: Annotated[
        int, Option("--workers", metavar="N", min=1, max=256, help="The number of processes; use one a core.")
    ] = 1,
) -> None:
    """Serve a model over HTTP. Set HYBRIDTC_API_KEY to require a bearer token."""
    try:
        from hybridtc.serving.server import serve_model
    except ModuleNotFoundError as error:
        raise HybridtcError(f"The server requires {error.name}: install hybridtc with its `serve` extra.") from error

    serve_model(model, host, port, worker_count)
