"""The files of a model directory, and finding or downloading one."""

import os
from contextlib import suppress
from pathlib import Path, PurePosixPath

from hybridtc.errors import ForeignModelError, HybridtcError, format_values, summarize_error
from hybridtc.inference.plan import PLAN_FILE
from hybridtc.inference.saved_model import TEXT_FILES, WEIGHTS_FILE
from hybridtc.utils.atomic_write import DirectoryLayout
from hybridtc.utils.hub import is_hub_repo_id, require_file

MODEL_CARD_FILE = "README.md"
REMOTE_CODE_FILE = "modeling_hybridtc.py"
_REQUIRED_FILES = (*TEXT_FILES, WEIGHTS_FILE)
MODEL_LAYOUT = DirectoryLayout(
    frozenset({*_REQUIRED_FILES, PLAN_FILE, MODEL_CARD_FILE, REMOTE_CODE_FILE}), WEIGHTS_FILE
)


def find_model_directory(
    source: str | os.PathLike, token: str | bool | None = None, revision: str | None = None, subfolder: str = ""
) -> Path:
    """Return the local directory of a model, after downloading it if it is on the Hub.

    Args:
        source: A model directory or a Hub repository id.
        token: The Hub access token.
        revision: A branch, tag or commit of the Hub repository.
        subfolder: The subdirectory of `source` that contains the model.

    Raises:
        HybridtcError: If `source` cannot be found or downloaded, or lacks a required file.
    """
    source = os.fspath(source)
    if (path := Path(source).expanduser()).is_dir():
        directory = path / subfolder
    elif is_hub_repo_id(source) and not path.exists():
        directory = _download_model(source, token, revision, subfolder)
    else:
        raise HybridtcError(
            f"There is no model directory {source!r}: check the path, or specify a Hub model as OWNER/NAME."
        )
    if missing_files := [name for name in _REQUIRED_FILES if not (directory / name).is_file()]:
        raise ForeignModelError(
            f"{source} is not a complete model directory, as it is missing {format_values(missing_files)}: "
            "specify a directory that `hybridtc train` wrote."
        )
    return directory


def _download_model(source: str, token: str | bool | None, revision: str | None, subfolder: str) -> Path:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    def download_file(name: str, file_revision: str | None) -> Path:
        return Path(hf_hub_download(source, name, subfolder=subfolder or None, revision=file_revision, token=token))

    try:
        config_name = PurePosixPath(subfolder, _REQUIRED_FILES[0])
        require_file(source, config_name.as_posix(), revision, token)
        config_path = download_file(config_name.name, revision)
        commit_hash = config_path.parents[len(config_name.parts) - 1].name  # the name of the snapshot directory
        if "format_version" in config_path.read_text(encoding="utf-8"):  # skips the weights of other libraries' models
            for name in _REQUIRED_FILES[1:]:
                download_file(name, commit_hash)
            with suppress(EntryNotFoundError):
                download_file(PLAN_FILE, commit_hash)
    except Exception as error:  # huggingface_hub and its HTTP client have no common base exception
        raise HybridtcError(
            f"{source!r} is not a directory, and could not be fetched from the Hub ({summarize_error(error)}): "
            "check the repository id, the connection and `hf auth login`."
        ) from error
    return config_path.parent
