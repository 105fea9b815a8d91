"""The OpenAPI document, derived from the routes."""

import inspect
from collections.abc import Sequence
from typing import Any

import msgspec
from starlette.routing import Route

from hybridtc import __version__
from hybridtc.serving.endpoint import JsonEndpoint
from hybridtc.serving.protocol import ErrorResponse

_REFERENCE = "#/components/schemas/{name}"


def build_openapi_document(routes: Sequence[Route], public_paths: Sequence[str]) -> dict[str, Any]:
    """`public_paths` are those whose GET method needs no API key."""
    components: dict[str, Any] = {}

    def describe_body(description: str, body_type: Any) -> dict[str, Any]:
        (schema,), new_components = msgspec.json.schema_components([body_type], ref_template=_REFERENCE)
        components.update(new_components)
        return {"description": description, "content": {"application/json": {"schema": schema}}}

    paths: dict[str, dict[str, Any]] = {}
    for route in filter(lambda route: route.include_in_schema, routes):
        endpoint: Any = route.endpoint
        operation: dict[str, Any] = {"responses": {"200": {"description": "Success."}}}
        if is_post := isinstance(endpoint, JsonEndpoint):
            operation["requestBody"] = {"required": True, **describe_body("The request.", endpoint.request_type)}
            operation["responses"]["200"] = describe_body("Success.", endpoint.response_type)
        if is_post or route.path not in public_paths:
            operation["security"] = [{}, {"apiKey": []}]
        operation["responses"]["default"] = describe_body("An error.", ErrorResponse)
        operation["summary"] = inspect.getdoc(endpoint.handler if is_post else endpoint)
        paths.setdefault(route.path, {})["post" if is_post else "get"] = operation
    return {
        "openapi": "3.1.0",
        "info": {"title": "hybridtc", "version": __version__},
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": {"apiKey": {"type": "http", "scheme": "bearer"}}},
    }
