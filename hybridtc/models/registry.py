"""The registry of architectures: built in, loaded from plugins, or registered by a script."""

from importlib import import_module
from importlib.metadata import entry_points

from huggingface_hub.dataclasses import strict
from transformers import CONFIG_MAPPING, AutoConfig, AutoModel, AutoModelForSequenceClassification

from hybridtc.errors import HybridtcError, format_values, summarize_error
from hybridtc.models.base import TextModel
from hybridtc.models.headless import get_headless_class
from hybridtc.models.packages import register_package
from hybridtc.utils.console import logger

ENTRY_POINT_GROUP = "hybridtc.architectures"
ARCHITECTURES: dict[str, type[TextModel]] = {}

_plugin_load_errors: dict[str, str] = {}  # by entry point name


def register[Model: type[TextModel]](model: Model) -> Model:
    """Register an architecture with hybridtc and with the Auto classes, `AutoModel` too. Use it as a decorator.

    A class with the same module and name as a registered one replaces it, so a notebook cell can be rerun.

    Args:
        model: A `TextModel` subclass whose `config_class` sets `model_type`.

    Returns:
        The same class.

    Raises:
        HybridtcError: If `model_type` is empty, or is already used by another class or by transformers.
    """
    _validate_model_type(model)
    model_type = model.config_class.model_type
    config_class = strict(model.config_class)
    AutoConfig.register(model_type, config_class, exist_ok=True)
    AutoModelForSequenceClassification.register(config_class, model, exist_ok=True)
    AutoModel.register(
        config_class,
        get_headless_class(model),  # type: ignore[arg-type]
        exist_ok=True,
    )
    ARCHITECTURES[model_type] = model
    return model


def _validate_model_type(model_class: type[TextModel]) -> None:
    model_type = model_class.config_class.model_type
    if not model_type:
        raise HybridtcError(f"{model_class.__name__} needs a config_class that sets model_type, got {model_type!r}.")
    class_name = _get_qualified_name(model_class)
    if model_type in ARCHITECTURES:
        owner = _get_qualified_name(ARCHITECTURES[model_type])
    elif model_type in CONFIG_MAPPING:
        owner = "transformers"
    else:
        return
    if owner != class_name:
        raise HybridtcError(
            f"Cannot register {class_name}: model_type={model_type!r} is already used by {owner}. "
            "Set another model_type in its config_class."
        )


def _get_qualified_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def load_plugins() -> None:
    """Import the module of every entry point in `ENTRY_POINT_GROUP`, and log a warning for each that fails."""
    for entry_point in sorted(entry_points(group=ENTRY_POINT_GROUP)):
        package = entry_point.dist.name if entry_point.dist else entry_point.module
        register_package(entry_point.module, package)
        try:
            import_module(entry_point.module)
        except (Exception, SystemExit) as error:
            cause = f"{type(error).__name__}: {summarize_error(error)}"
            message = f"The plugin {entry_point.name!r} of the package {package!r} failed to load ({cause})."
            _plugin_load_errors[entry_point.name] = message
            logger.warning(message)


def architecture(name: str, package: str | None = None) -> type[TextModel]:
    """Return the model class that is registered for a `model_type`.

    Args:
        name: The `model_type`, such as `"sa-sgru"`.
        package: The package that provides the architecture. It is used only in the error message.

    Raises:
        HybridtcError: If `name` is not registered, or its plugin failed to load.
    """
    if name in ARCHITECTURES:
        return ARCHITECTURES[name]
    if name in _plugin_load_errors:
        raise HybridtcError(f"{_plugin_load_errors[name]} Fix or upgrade that package.")
    if package is not None:
        raise HybridtcError(f"The architecture {name!r} is not registered: install or upgrade the package {package!r}.")
    raise HybridtcError(
        f"There is no architecture named {name!r}: choose from {format_values(ARCHITECTURES, 50)}, or register it."
    )
