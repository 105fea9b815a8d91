"""`hybridtc models`."""

from dataclasses import fields
from inspect import formatannotation
from typing import Annotated

from typer import Argument

from hybridtc.cli.display import print_table


def models(
    name: Annotated[str | None, Argument(metavar="[A]", help="The architecture whose settings to list.")] = None,
) -> None:
    """List the installed architectures, or the settings of one."""
    if name is None:
        _print_architectures()
    else:
        _print_settings(name)


def _print_architectures() -> None:
    from hybridtc.models.packages import get_package
    from hybridtc.models.registry import ARCHITECTURES

    rows = []
    for name, model_class in ARCHITECTURES.items():
        summary_line = (model_class.__doc__ or "").strip().partition("\n")[0]
        rows.append([name, summary_line, get_package(model_class)])
    print_table(["model", "description", "package"], rows)


def _print_settings(name: str) -> None:
    from hybridtc.factory import get_preset_settings
    from hybridtc.models.registry import architecture
    from hybridtc.training.recipe import Recipe
    from hybridtc.utils.constraints import collect_bounds

    paper_settings = architecture(name).config_class.get_default_settings()
    del paper_settings["problem_type"]
    default_settings = get_preset_settings(name, "default")
    bounds = collect_bounds(architecture(name).config_class) | collect_bounds(Recipe)

    def format_bounds(key: str) -> str:
        return "{:,} to {:,}".format(*bounds[key]) if key in bounds else ""

    rows = [
        [key, str(default_settings.get(key, value)), str(value), format_bounds(key)]
        for key, value in paper_settings.items()
    ]
    print_table(["setting", "default", "paper", "range"], rows)
    print("\nThe default preset derives these from the data. docs/concepts/recipe.md describes them.\n")
    rows = [[field.name, formatannotation(field.type), format_bounds(field.name)] for field in fields(Recipe)]
    print_table(["recipe setting", "type", "range"], rows)
