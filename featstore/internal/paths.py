"""Telling paths from URLs, and changing files so that a power cut leaves them whole."""

import errno
import os
import re
from pathlib import Path

from featstore.errors import UsageError


def is_url(location: str) -> bool:
    return "://" in location


def check_local(path: str | os.PathLike[str], what: str) -> None:
    """Refuse a URL, also one that has lost a slash, which would otherwise become a folder named ``s3:``."""
    if found := re.match(r"([a-z][a-z0-9+]+):/+(.*)", os.fspath(path)):
        raise UsageError(f"{what} must be on a file system, not at {found[1]}://{found[2]}.")


def is_gone(path: Path) -> bool:
    """Whether nothing is there for sure. ``Path.exists`` says the same of what merely cannot be reached."""
    try:
        path.stat()
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False


def sync_folder(folder: Path) -> None:
    """Make the renames and new entries in ``folder`` durable, where the system can."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:  # Windows and some file systems refuse, which is no failure of the disk
        if error.errno in (errno.EIO, errno.ENOSPC, errno.EDQUOT):
            raise


def make_folder(folder: Path) -> None:
    """Create ``folder`` and its missing parents, durably."""
    missing = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    for path in missing:
        sync_folder(path.parent)


def write_atomically(path: Path, data: bytes | memoryview, *, sync_parent: bool = True) -> None:
    """Replace ``path`` in one step. Without ``sync_parent``, the caller must sync the folder later."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError:
        partial.unlink(missing_ok=True)
        raise
    if sync_parent:
        sync_folder(path.parent)
