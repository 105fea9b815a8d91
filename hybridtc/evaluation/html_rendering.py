"""Rendering of the Jinja templates in a package's `templates/`, with autoescaping."""

from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

MAX_REPORTED_ERRORS = 20
MAX_EXPLAINED_CHARACTERS = 2000  # of a reported text


@cache
def _get_environment(package: str) -> Environment:
    loader = PackageLoader(package)
    return Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=StrictUndefined)


def render_template(template_name: str, package: str = __package__, **context: Any) -> str:
    """Render a template, replacing lone surrogates so that the result can be encoded as UTF-8."""
    html = _get_environment(package).get_template(template_name).render(context)
    return html.encode("utf-8", "replace").decode()
