"""Rendering of the model card, which contains no training text, access token or local path."""

import re
from typing import Any

from huggingface_hub import ModelCardData
from jinja2 import Environment, PackageLoader

from hybridtc.constants import METRIC_TITLES
from hybridtc.embeddings.sources import get_recorded_sources
from hybridtc.models.base import TextModel

_MAX_LISTED_LABELS = 200


def _escape_markdown(value: Any) -> str:
    """Escape a user-provided value, so that Markdown renders it as plain text."""
    return re.sub(r"[^\w ,]|_", lambda match: f"&#{ord(match[0])};" if match[0].isprintable() else " ", str(value))


def _format_python_literal(value: Any) -> str:
    """Format a user-provided value as a Python literal that cannot close a Markdown code block."""
    return ascii(value).replace("`", r"\x60")


def render_model_card(model: TextModel) -> str:
    """Return the content of the model's `README.md`."""
    config = model.config
    recipe = config.recipe or {}
    metadata = ModelCardData(
        library_name="transformers",
        pipeline_tag="text-classification",
        tags=["hybridtc", config.model_type],
        datasets=[recipe["hub_dataset"]] if recipe.get("hub_dataset") else None,
    )
    environment = Environment(
        loader=PackageLoader("hybridtc.serialization", "."), trim_blocks=True, keep_trailing_newline=True
    )
    environment.filters |= {"escape_markdown": _escape_markdown, "python_literal": _format_python_literal}
    return environment.get_template("model_card.md.jinja").render(
        metadata=metadata.to_yaml(),
        config=config,
        recipe=recipe,
        vector_sources=get_recorded_sources(config),
        metric_titles=METRIC_TITLES,
        calibration=config.calibration or {},
        labels=list(config.id2label.values())[:_MAX_LISTED_LABELS],
        num_parameters=sum(parameter.numel() for parameter in model.parameters()),
    )
