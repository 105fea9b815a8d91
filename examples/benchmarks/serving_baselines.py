"""A Starlette route under the same Uvicorn settings as `hybridtc serve`, for `serving.py`.

    python examples/benchmarks/serving_baselines.py MODEL PORT

The route parses the request and calls `pipeline` or, if MODEL is an empty string, answers `{}`.
"""

import socket
import sys
from collections.abc import Callable

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from hybridtc.serving.server import run_worker


def load_function(model_directory: str) -> Callable[[str], object]:
    if not model_directory:
        return lambda _: {}
    import torch
    from transformers import pipeline

    torch.set_num_threads(1)  # idle threads would spin, and count as CPU time
    return pipeline("text-classification", model=model_directory, top_k=None)


def main(model_directory: str, port: str) -> None:
    classify = load_function(model_directory)

    async def predict(request: Request) -> JSONResponse:
        return JSONResponse(classify((await request.json())["inputs"]))

    app = Starlette(routes=[Route("/predict", predict, methods=["POST"])])
    run_worker(app, socket.create_server(("127.0.0.1", int(port))))


if __name__ == "__main__":
    main(*sys.argv[1:])
