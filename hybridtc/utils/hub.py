"""Hugging Face Hub repository ids, and the files of a model that is local or on the Hub."""

import re
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path

_TRANSIENT_STATUSES = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS, *range(500, 600))


def is_hub_repo_id(name: str) -> bool:
    """Return whether `name` has the form of a repository id, `OWNER/NAME`."""
    return re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) is not None


def require_file(repository: str, filename: str, revision: str | None = None, token: str | bool | None = None) -> None:
    """Check that `filename` is cached or available on the Hub, unless `repository` is a local directory.

    A connection error is raised immediately, whereas a download would retry it for about 30 seconds. Only transient
    HTTP statuses (408, 429 and 5xx) are retried. The exceptions are those of `huggingface_hub`.
    """
    from huggingface_hub import get_hf_file_metadata, hf_hub_url, try_to_load_from_cache
    from huggingface_hub.errors import HfHubHTTPError

    if Path(repository).is_dir() or try_to_load_from_cache(repository, filename, revision=revision) is not None:
        return
    url = hf_hub_url(repository, filename, revision=revision)
    try:
        get_hf_file_metadata(url, token)
    except HfHubHTTPError as error:
        if error.response.status_code not in _TRANSIENT_STATUSES:
            raise
        get_hf_file_metadata(url, token, retry_on_errors=True)


def fetch_file(source: str, filename: str) -> Path:
    """Return the path of a file of a local directory or a Hub model. A cached file is used without a request."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if Path(source).is_dir():
        return Path(source, filename).resolve(strict=True)
    if isinstance(cached_path := try_to_load_from_cache(source, filename), str):
        return Path(cached_path)
    require_file(source, filename)
    return Path(hf_hub_download(source, filename))


def fetch_optional_file(source: str, filename: str) -> Path | None:
    """Like `fetch_file`, but return None if the file does not exist or cannot be fetched."""
    with suppress(Exception):  # huggingface_hub and its HTTP client have no common base exception
        return fetch_file(source, filename)
    return None


def get_public_name(source: str) -> str:
    """Return a Hub id unchanged, and a directory without its parents."""
    return Path(source).resolve().name if Path(source).is_dir() else source


def get_model_credit(source: str) -> dict[str, str]:
    """Return the `url` of a Hub model, and the `license` that its card declares, where known."""
    from huggingface_hub import metadata_load

    credit = {} if Path(source).is_dir() else {"url": f"https://huggingface.co/{source}"}
    with suppress(Exception):  # a missing or malformed card must not stop training
        credit["license"] = str((metadata_load(fetch_file(source, "README.md")) or {})["license"])
    return credit
