"""Locate a run's checkpoints, and lock its output directory."""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from accelerate import PartialState
from accelerate.utils import broadcast_object_list
from filelock import FileLock, Timeout

from hybridtc.errors import HybridtcError
from hybridtc.utils.console import logger


@contextmanager
def lock_output(output_directory: Path) -> Iterator[None]:
    """Hold an exclusive lock on `output_directory`. The operating system releases it if the process is killed.

    Raises:
        HybridtcError: If another run holds the lock.
    """
    resolved_directory = output_directory.resolve()
    lock_path = resolved_directory.with_name(f".{resolved_directory.name}.hybridtc-lock")
    try:
        lock = FileLock(lock_path).acquire(blocking=False)
    except Timeout as error:
        raise HybridtcError(
            f"Another run is training into {output_directory}: wait for it to finish, or choose another directory."
        ) from error
    try:
        with lock:
            yield
    finally:
        with suppress(OSError):
            lock_path.unlink()


def get_checkpoint_root(output_directory: Path, resume: bool) -> Path:
    """Return the directory `OUTPUT.checkpoints`.

    Raises:
        HybridtcError: If it contains unrelated files, or contains a checkpoint and `resume` is false.
    """
    root = Path(f"{output_directory.resolve()}.checkpoints")
    if root.is_dir() and any(not path.name.startswith("run-") for path in root.iterdir()):
        raise HybridtcError(f"The checkpoint directory {root} contains unrelated files: move or rename it.")
    has_checkpoint = any(root.glob("run-*/*/checkpoint-*"))
    if has_checkpoint and not resume:
        raise HybridtcError(
            f"{root} contains the checkpoints of an interrupted run",
            "continue it with resume=True, or delete the directory",
            "continue it with --resume, or delete the directory",
        )
    if resume and not has_checkpoint:
        logger.warning("There is no checkpoint in %s, so training starts from the beginning.", root)
    return root


@contextmanager
def open_checkpoint_directory(root: Path | None, run_identity: list[Any], is_main_rank: bool) -> Iterator[Path]:
    """Yield a directory that all ranks share: in `root`, named by the hash of `run_identity`, or else temporary.

    Raises:
        HybridtcError: If `root` contains the checkpoints of a run with another identity.
    """
    if root is not None:
        digest = hashlib.sha256()
        for value in run_identity:
            digest.update(value.tobytes() if isinstance(value, np.ndarray) else ascii(value).encode())
        directory = root / f"run-{digest.hexdigest()[:16]}"
        if any(path != directory for path in root.glob("run-*")):
            raise HybridtcError(
                f"{root} is from a run with other data or settings: use the same ones, or delete the directory."
            )
        yield directory
        return
    (temporary_directory,) = broadcast_object_list([tempfile.mkdtemp(prefix="hybridtc-") if is_main_rank else None])
    try:
        yield Path(temporary_directory)
        PartialState().wait_for_everyone()
    finally:
        if is_main_rank:
            shutil.rmtree(temporary_directory, ignore_errors=True)


def find_last_checkpoint(directory: Path) -> str | None:
    """Return the latest complete checkpoint, which is one whose last file, `trainer_state.json`, is valid JSON."""
    global_steps = {}
    for state_path in directory.glob("checkpoint-*/trainer_state.json"):
        with suppress(ValueError):
            global_steps[str(state_path.parent)] = json.loads(state_path.read_bytes())["global_step"]
    return max(global_steps, key=global_steps.__getitem__, default=None)
