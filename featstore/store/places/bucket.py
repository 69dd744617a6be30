"""A store on S3. An object appears whole or not at all, and the record is replaced only if it is the one last seen."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from featstore.errors import UsageError
from featstore.store.places.lease import Lease
from featstore.store.places.objects import CONNECTIONS, DELETIONS, Objects
from featstore.store.table import RECORD


class Bucket:
    threads = CONNECTIONS

    def __init__(self, location: str):
        bucket, _, path = location.removeprefix("s3://").partition("/")
        if not (bucket and path):
            raise UsageError(f"{location} names no store. A store on S3 is s3://BUCKET/[PREFIX/]NAME.zarr.")
        self.location, self._objects, self._prefix = location, Objects(bucket), f"{path}/"
        self._lease: Lease | None = None  # a Dask worker has none: it writes drafts only
        self._record: str | None = None  # the version that the next commit replaces
        self._moved: list[str] = []
        self._moving = threading.Lock()

    def _key_to_change(self, key: str) -> str:
        """The full key of an object that is about to change. Raises if the lease has been lost."""
        if self._lease:
            self._lease.check()
        return self._prefix + key

    def read(self, key: str) -> bytes:
        return self._objects.read(self._prefix + key)

    def write(self, key: str, data: bytes | memoryview) -> None:
        if key != RECORD:
            self._objects.write(self._key_to_change(key), data)
        elif version := self._objects.swap(self._key_to_change(key), data, self._record):
            self._record = version
        else:
            raise OSError("something else has changed its record during this build")

    def move(self, source: str, target: str) -> None:
        """Copy now, and delete the sources in batches. The build's final clean-up deletes the last batch."""
        self._objects.copy(self._prefix + source, self._key_to_change(target))
        with self._moving:
            self._moved.append(source)
            moved, self._moved = (self._moved, []) if len(self._moved) >= DELETIONS else ([], self._moved)
        self.remove(moved)

    def touch(self, key: str) -> None:
        if key == RECORD:
            self.write(key, self.read(key))
        elif version := self._objects.version(self._prefix + key):
            self._objects.swap(self._key_to_change(key), self.read(key), version)

    def remove(self, keys: Iterable[str]) -> None:
        self._objects.delete([self._key_to_change(key) for key in keys])

    def files(self) -> dict[str, float]:
        return dict(self._objects.listing(self._prefix))

    def is_vacant(self) -> bool:
        return not any(self._objects.listing(self._prefix))

    def create(self, record: bytes) -> None:
        self.write(RECORD, record)

    @contextmanager
    def locked(self, on_wait: Callable[[], object]) -> Iterator[None]:
        above, slash, name = self._prefix[:-1].rpartition("/")
        self._lease = Lease(self._objects, f"{above}{slash}.{name}.lock")
        with self._lease.held(on_wait):
            self._record = self._objects.version(self._prefix + RECORD)
            yield
