"""What every JSON route does around its handler: authentication, limits, decoding, errors and latency."""

import asyncio
import hmac
import time
import traceback
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import Any, get_type_hints

import msgspec
from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from hybridtc.errors import HybridtcError
from hybridtc.serving import protocol
from hybridtc.serving.metrics import ServerMetrics
from hybridtc.serving.protocol import RequestError
from hybridtc.utils.console import logger

_MAX_EXEMPT_BODY_BYTES = 32_000  # large bodies that fill the backlog do not lock out smaller ones than this
_MAX_MESSAGE_LENGTH = 1000
_ERROR_HEADERS = {
    HTTPStatus.UNAUTHORIZED: {"WWW-Authenticate": "Bearer"},
    HTTPStatus.SERVICE_UNAVAILABLE: {"Retry-After": "1"},
}
_ERROR_TYPES: dict[int, Any] = {500: "backend", 503: "overloaded"}


def create_json_response(content: Any, status: int = 200, headers: Any = None) -> Response:
    return Response(msgspec.json.encode(content), status, headers, "application/json")


def create_error_response(status: int, message: str, headers: Any = None) -> Response:
    body = protocol.ErrorResponse(message[:_MAX_MESSAGE_LENGTH], _ERROR_TYPES.get(status, "validation"))
    return create_json_response(body, status, headers or _ERROR_HEADERS.get(HTTPStatus(status)))


class Admission:
    """Admits the requests that have the API key, if there is one, and that fit in the worker's backlog."""

    def __init__(self, api_key: str | None) -> None:
        self._api_key = None if api_key is None else api_key.encode()
        self.request_count = self.byte_count = 0

    def authenticate(self, scope: Scope) -> None:
        if self._api_key is None:
            return
        scheme, _, token = Headers(scope=scope).get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(token.strip().encode("latin-1"), self._api_key):
            raise RequestError(HTTPStatus.UNAUTHORIZED, "Send the server's API key, as `Authorization: Bearer KEY`.")

    def validate_backlog(self, body_size: int) -> None:
        has_too_many_bytes = self.byte_count > protocol.MAX_BACKLOG_BYTES and body_size > _MAX_EXEMPT_BODY_BYTES
        if has_too_many_bytes or self.request_count >= protocol.MAX_BACKLOG_REQUESTS:
            raise RequestError(
                HTTPStatus.SERVICE_UNAVAILABLE,
                f"The server has a backlog of {self.request_count:,} requests and {self.byte_count:,} bytes: retry.",
            )


class JsonEndpoint:
    """An ASGI application around `handler`, whose annotations give the types of the request and the response."""

    def __init__(
        self, route: str, handler: Callable[[Any], Awaitable[Any]], admission: Admission, metrics: ServerMetrics
    ) -> None:
        self.handler, self._route, self._admission, self._metrics = handler, route, admission, metrics
        self.request_type, self.response_type = get_type_hints(handler, include_extras=True).values()
        self._decode = msgspec.json.Decoder(self.request_type).decode

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start_time, admission, body = time.perf_counter(), self._admission, bytearray()
        try:
            admission.authenticate(scope)
            has_more = self._append_chunk(body, await receive())
            if has_more:
                await self._read_remainder(body, scope, receive)
            request = self._decode_request(body)
            admission.request_count += 1
            try:
                response = create_json_response(await self.handler(request))
            finally:
                admission.request_count -= 1
        except Exception as error:
            response = self._convert_error(error)
        finally:
            admission.byte_count -= len(body)
        await response(scope, receive, send)
        self._metrics.record_request(self._route, response.status_code, time.perf_counter() - start_time)

    def _append_chunk(self, body: bytearray, message: Any) -> bool:
        """Add an ASGI message to `body` and to the backlog, and return whether more follow."""
        body += (chunk := message.get("body", b""))
        self._admission.byte_count += len(chunk)
        protocol.validate_size("The size of the body in bytes", len(body), protocol.MAX_BODY_BYTES)
        self._admission.validate_backlog(len(body))
        return message.get("more_body", False)

    async def _read_remainder(self, body: bytearray, scope: Scope, receive: Receive) -> None:
        declared_size = int(Headers(scope=scope).get("content-length", 0))
        protocol.validate_size("The size of the body in bytes", declared_size, protocol.MAX_BODY_BYTES)
        try:
            async with asyncio.timeout(protocol.BODY_TIMEOUT_SECONDS):
                while self._append_chunk(body, await receive()):
                    pass
        except TimeoutError:
            message = f"The body took more than {protocol.BODY_TIMEOUT_SECONDS} seconds to arrive."
            raise RequestError(HTTPStatus.REQUEST_TIMEOUT, message) from None

    def _decode_request(self, body: bytearray) -> Any:
        try:
            return self._decode(body)
        except msgspec.ValidationError as error:
            raise HybridtcError(f"{error}. See /docs.") from None
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            message = f"The body must be JSON in UTF-8, with no byte-order mark or unpaired surrogate ({error})."
            raise RequestError(HTTPStatus.BAD_REQUEST, message) from None

    def _convert_error(self, error: Exception) -> Response:
        if isinstance(error, RequestError | HybridtcError):
            return create_error_response(getattr(error, "status", HTTPStatus.UNPROCESSABLE_CONTENT), str(error))
        # The exception's message is omitted, since it could quote a text.
        location = traceback.extract_tb(error.__traceback__)[-1]
        logger.error("%s raised %s at %s:%s.", self._route, type(error).__name__, location.filename, location.lineno)
        return create_error_response(HTTPStatus.INTERNAL_SERVER_ERROR, "The request failed: see the server's log.")
