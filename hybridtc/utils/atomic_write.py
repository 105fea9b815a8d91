"""Atomic writes: a file or directory is staged in a temporary directory, then renamed to its final path."""

import errno
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from hybridtc.errors import HybridtcError, format_values

_TEMPORARY_PREFIX = ".hybridtc-partial-"
_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, None)  # safetensors and others set no errno


class DirectoryLayout(NamedTuple):
    """The file names of a model directory that hybridtc writes. Its `config.json` has a `format_version`."""

    files: frozenset[str]
    weights_file: str


@contextmanager
def write_file_atomically(path: Path) -> Iterator[Path]:
    """Yield a staging path, which replaces `path` if the block succeeds.

    Raises:
        HybridtcError: If `path` is not a regular file, or the write raises `OSError`.
    """
    if path.exists() and not path.is_file():
        raise HybridtcError(f"{path} is not a regular file: specify a file path.")
    target_path = path.resolve()
    with _translate_write_errors(path), _create_temporary_directory(target_path.parent) as temporary_directory:
        staging_path = temporary_directory / target_path.name
        yield staging_path
        _sync_file(staging_path)
        if target_path.exists():
            shutil.copymode(target_path, staging_path)
        staging_path.replace(target_path)


@contextmanager
def write_directory_atomically(directory: Path, layout: DirectoryLayout, overwrite: bool) -> Iterator[Path]:
    """Yield an empty staging directory, which replaces the model directory `directory` if the block succeeds.

    Raises:
        HybridtcError: If `validate_output_directory` rejects `directory`, or the write raises `OSError`.
    """
    validate_output_directory(directory, layout, overwrite)
    target_directory = directory.resolve()
    with _translate_write_errors(directory), _create_staging_directory(_get_staging_parent(directory)) as staging:
        yield staging
        validate_output_directory(directory, layout, overwrite)  # another process may have written it meanwhile
        _finalize_files(staging)
        if _is_unrenameable(directory):
            # `config.json` goes last, so that an incomplete directory is not recognized as a model.
            for path in sorted(staging.iterdir(), key=lambda path: path.name == "config.json"):
                path.rename(target_directory / path.name)
        else:
            _replace_directory(staging, target_directory)


@contextmanager
def write_cache_entry_atomically(directory: Path) -> Iterator[Path]:
    """Yield an empty staging directory, which becomes `directory` unless another process creates that first."""
    with _create_staging_directory(directory.parent) as staging:
        yield staging
        _finalize_files(staging)
        try:
            staging.rename(directory)
        except OSError:
            if not directory.exists():
                raise


def validate_output_directory(directory: Path, layout: DirectoryLayout, overwrite: bool) -> None:
    """Check that a model can be written to `directory` without data loss.

    Args:
        directory: The output directory, which need not exist.
        layout: The files that will be written.
        overwrite: Whether an existing hybridtc model with that layout may be replaced. Other files never are.

    Raises:
        HybridtcError: If `directory` is not writable, or contains files that must not be replaced.
    """
    if directory.exists() and not directory.is_dir():
        raise HybridtcError(f"{directory} is a file: specify a directory.")
    existing_names = _list_entry_names(directory)
    model_names = layout.files if _contains_hybridtc_model(directory, layout) else ()
    if other_names := [name for name in existing_names if name not in model_names or (directory / name).is_dir()]:
        raise HybridtcError(
            f"{directory} contains other files ({format_values(other_names, 3)}): choose a new or empty directory."
        )
    if existing_names and not overwrite:
        raise HybridtcError(
            f"{directory} already contains a model",
            fix="choose another directory, or replace it with overwrite=True",
            cli_fix="choose another directory, or replace it with --overwrite",
        )
    if existing_names and _is_unrenameable(directory):
        raise HybridtcError(
            f"{directory} is the working directory or a mount point, and cannot be replaced: specify a subdirectory."
        )
    with _translate_write_errors(directory), _create_temporary_directory(_get_staging_parent(directory)):
        pass  # checks write access


def get_directory_megabytes(directory: Path) -> float:
    """Return the total size of the files directly in `directory`."""
    return sum(path.stat().st_size for path in directory.iterdir()) / 1e6


@contextmanager
def _translate_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        fix = "free some space, or choose another path" if error.errno in _DISK_FULL_ERRNOS else "choose another path"
        raise HybridtcError(f"{path} cannot be written ({error.strerror or error}): {fix}.") from error


@contextmanager
def _create_temporary_directory(parent: Path) -> Iterator[Path]:
    """Create a hidden directory in `parent`, because a rename is atomic only within one file system."""
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=_TEMPORARY_PREFIX, dir=parent, ignore_cleanup_errors=True) as name:
        yield Path(name)


@contextmanager
def _create_staging_directory(parent: Path) -> Iterator[Path]:
    """Create a subdirectory of a temporary directory, so that its mode follows the umask instead of being 0700."""
    with _create_temporary_directory(parent) as temporary_directory:
        staging = temporary_directory / "new"
        staging.mkdir()
        yield staging


def _sync_file(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def _finalize_files(staging: Path) -> None:
    """Sync each file to disk, and give it the mode that the umask allows. safetensors writes with mode 0600."""
    file_mode = staging.stat().st_mode & 0o666
    for path in staging.iterdir():
        path.chmod(file_mode)
        _sync_file(path)


def _replace_directory(staging: Path, target_directory: Path) -> None:
    """Rename `staging` to `target_directory`. If the process is killed midway, the old directory is in the backup."""
    temporary_directory = staging.parent
    unique_suffix = temporary_directory.name.removeprefix(_TEMPORARY_PREFIX)
    backup_directory = target_directory.with_name(f"{target_directory.name}.replaced-{unique_suffix}")
    if target_directory.exists():
        target_directory.rename(backup_directory)
    try:
        staging.rename(target_directory)
    finally:
        if backup_directory.exists():
            # On success the backup is deleted with the temporary directory. On failure it is restored.
            backup_directory.rename(temporary_directory / "old" if target_directory.exists() else target_directory)


def _contains_hybridtc_model(directory: Path, layout: DirectoryLayout) -> bool:
    """Check the keys of `config.json`, since other models and users' projects have files with the same names."""
    try:
        config = json.loads((directory / "config.json").read_bytes())
        return (directory / layout.weights_file).is_file() and {"format_version", "shortcut_buckets"} <= config.keys()
    except OSError, ValueError, AttributeError:
        return False


def _list_entry_names(directory: Path) -> list[str]:
    names = sorted(path.name for path in directory.iterdir()) if directory.is_dir() else []
    return [name for name in names if not name.startswith((_TEMPORARY_PREFIX, ".DS_Store"))]


def _is_unrenameable(directory: Path) -> bool:
    return directory.is_dir() and (directory.resolve().is_mount() or directory.samefile("."))


def _get_staging_parent(directory: Path) -> Path:
    return directory if _is_unrenameable(directory) else directory.resolve().parent
