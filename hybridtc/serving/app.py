"""The ASGI application: its routes, and those that answer GET."""

from functools import cache
from typing import Any

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from hybridtc.evaluation.html_rendering import render_template
from hybridtc.serving.endpoint import Admission, JsonEndpoint, create_error_response, create_json_response
from hybridtc.serving.openapi import build_openapi_document
from hybridtc.serving.protocol import RequestError
from hybridtc.serving.service import ModelService

_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; "
    "connect-src 'self'; img-src data:; frame-ancestors 'none'"
}


def create_app(service: ModelService, api_key: str | None = None) -> Starlette:
    """With an `api_key`, every route that tells anything about the model requires it."""
    admission = Admission(api_key)

    async def get_health(request: Request) -> Response:
        """Answer once the model is ready."""
        return create_json_response({"status": "ok"})

    async def get_info(request: Request) -> Response:
        """Describe the model and the server's limits."""
        admission.authenticate(request.scope)
        return create_json_response(service.get_info())

    def get_metrics(request: Request) -> Response:  # not a coroutine, so that Starlette runs it on a thread
        """Report latency and drift, in Prometheus's text format."""
        admission.authenticate(request.scope)
        return Response(service.metrics.render(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    def get_page(request: Request) -> Response:
        return HTMLResponse(render_template("page.html", __package__), headers=_PAGE_HEADERS)

    def get_docs(request: Request) -> Response:
        return HTMLResponse(render_template("docs.html", __package__, document=get_document()), headers=_PAGE_HEADERS)

    @cache
    def get_document() -> dict[str, Any]:
        return build_openapi_document(routes, public_paths=["/health"])

    handlers: dict[str, Any] = {
        "/predict": service.predict,
        "/records": service.predict_records,
        "/": service.classify,
        "/explain": service.explain,
    }
    routes = [
        *(
            Route(path, JsonEndpoint(path, handler, admission, service.metrics), methods=["POST"])
            for path, handler in handlers.items()
        ),
        Route("/health", get_health),
        Route("/info", get_info),
        Route("/metrics", get_metrics),
        Route("/", get_page, include_in_schema=False),
        Route("/docs", get_docs, include_in_schema=False),
        Route("/openapi.json", lambda _: create_json_response(get_document()), include_in_schema=False),
    ]
    return Starlette(routes=routes, exception_handlers=dict.fromkeys([HTTPException, RequestError], _handle_error))


async def _handle_error(request: Request, error: Any) -> Response:
    if isinstance(error, RequestError):
        return create_error_response(error.status, str(error))
    return create_error_response(error.status_code, f"{error.detail}: see /docs.", error.headers)
