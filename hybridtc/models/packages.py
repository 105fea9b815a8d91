"""The distribution package of each architecture, which a saved model records in `config.package`."""

_PACKAGES_BY_MODULE = {"hybridtc": "hybridtc"}


def register_package(module_name: str, package: str) -> None:
    """Record that `package` installs the top-level module of `module_name`."""
    _PACKAGES_BY_MODULE[module_name.partition(".")[0]] = package


def get_package(cls: type) -> str | None:
    """Return the package that installs a model or config class, or None if a script defines it."""
    return _PACKAGES_BY_MODULE.get(cls.__module__.partition(".")[0])
