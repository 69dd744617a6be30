"""Telling paths from URLs, and replacing a file in one step."""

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


def write_atomically(path: Path, data: bytes | memoryview) -> None:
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
