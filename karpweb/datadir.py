"""Creates and locks files in KARPWEB_DATA_DIR. The folder is made when it is first needed."""

import fcntl
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from karpweb.core.model.errors import InputError


def create_data_dir(path: Path) -> Path:
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        cause = f"cannot create the folder {path}: {error.strerror}"
        raise InputError(cause, field="KARPWEB_DATA_DIR") from error
    if not os.access(path, os.W_OK | os.X_OK):
        raise InputError(f"cannot write to the folder {path}", field="KARPWEB_DATA_DIR")
    return path


@contextmanager
def file_lock(path: Path, *, wait: bool = True) -> Iterator[None]:
    """Locks a file for the block. Without `wait`, raises BlockingIOError if it is locked."""
    create_data_dir(path.parent)
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield


def create_private_file(path: Path) -> None:
    """Creates a file that only its owner can read, since the folder may be open to others."""
    create_data_dir(path.parent)
    if not path.exists():
        path.touch(mode=0o600)


def stored_secret_key(data_dir: Path) -> str:
    path = data_dir / "secret-key"
    create_private_file(path)
    with file_lock(path):
        if not path.read_text().strip():
            path.write_text(secrets.token_urlsafe(48))
        return path.read_text().strip()
