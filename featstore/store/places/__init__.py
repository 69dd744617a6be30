"""Where a store's files are: a folder, an S3 bucket, or for reading only, any other URL."""

import os
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol

from featstore.errors import StoreError, UsageError
from featstore.internal.extras import needs_extra
from featstore.internal.paths import is_url
from featstore.store.places.folder import Folder

Fetch = Callable[[str], bytes]  # reads a key, or raises FileNotFoundError


class Place(Protocol):
    """A store's files, by key. Each change is atomic. Failures are OSErrors."""

    location: str
    threads: int  # how many transfers are worth running at once

    def read(self, key: str) -> bytes: ...

    def write(self, key: str, data: bytes | memoryview) -> None: ...

    def move(self, source: str, target: str) -> None: ...

    def touch(self, key: str) -> None:
        """Make the file count as changed now."""

    def remove(self, keys: Iterable[str]) -> None: ...

    def files(self) -> dict[str, float]:
        """Every key, and when it last changed."""

    def is_vacant(self) -> bool: ...

    def create(self, record: bytes) -> None:
        """Make the store appear, with its record already in it."""

    def locked(self, on_wait: Callable[[], object]) -> AbstractContextManager[None]:
        """Keeps other writers out. ``on_wait`` is called once if there is one to wait for."""


def is_writable(location: str) -> bool:
    return not is_url(location) or location.startswith("s3://")


def place_at(location: str | os.PathLike[str]) -> Place:
    location = os.fspath(location)
    if not is_writable(location):
        raise UsageError(f"{location} cannot be written to. Stores are written to a folder or to s3://BUCKET/PREFIX.")
    if not is_url(location):
        if location.startswith("s3:/"):
            raise UsageError(f"{location} lacks a slash. A bucket is named s3://BUCKET/PREFIX.")
        return Folder(Path(location).expanduser())
    with needs_extra("s3", "A store on S3"):
        from featstore.store.places.bucket import Bucket
    return Bucket(location.rstrip("/"))


def fetcher(location: str) -> Fetch:
    if is_writable(location):
        return place_at(location).read
    if location.startswith(("http://", "https://")):
        from featstore.store.places.web import Web

        return Web(location).read
    from fsspec.core import url_to_fs

    try:
        filesystem, base = url_to_fs(location)
    except (ValueError, ImportError) as error:
        raise StoreError(f"{location} cannot be opened: {error}.") from None
    return lambda key: filesystem.cat_file(f"{base}/{key}")
