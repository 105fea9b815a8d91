"""The names of pretrained sources, and the record of those that a model was trained with."""

from typing import Any

from hybridtc.constants import DEFAULT_VECTORS
from hybridtc.utils.hub import is_hub_repo_id

GLOVE_ARCHIVES = {
    **{f"glove.6B.{dim}d": "glove.6B.zip" for dim in (50, 100, 200, 300)},
    **{f"glove.twitter.27B.{dim}d": "glove.twitter.27B.zip" for dim in (25, 50, 100, 200)},
    "glove.42B.300d": "glove.42B.300d.zip",
    "glove.840B.300d": "glove.840B.300d.zip",
}
ENGLISH_VECTORS = (DEFAULT_VECTORS, "minishlab/potion-base-32M")
MULTILINGUAL_VECTORS = ("minishlab/potion-multilingual-128M",)
ENGLISH_TEACHER = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_TEACHER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


def is_public_source(name: str) -> bool:
    """Return whether the recorded `name` of a source is enough to fetch it."""
    return name in GLOVE_ARCHIVES or is_hub_repo_id(name)


def get_recorded_sources(config: Any) -> list[dict[str, Any]]:
    """Return each source of a model's embedding, as `Vectors.describe_sources` does."""
    recipe = config.recipe or {}
    name = recipe.get("vectors", "none")  # all that format 1 records; its only Hub models are encoders
    return recipe.get("vector_sources", [] if name == "none" else [{"name": name, "encoder": is_hub_repo_id(name)}])


def get_warm_start_vectors(config: Any) -> str | list[str]:
    """Return the sources of a trained model's embedding, or `"none"` if one is local, since no path is saved."""
    names = [source["name"] for source in get_recorded_sources(config)]
    if not names or not all(map(is_public_source, names)):
        return "none"
    return names if len(names) > 1 else names[0]
