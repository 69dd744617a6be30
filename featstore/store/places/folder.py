"""A store in a folder. Every file is synced and then renamed into place.

A rename is durable only once its folder is synced. Each changed folder is synced once, just before the commit record
is written, so that after a power cut the record never refers to a chunk that is not there.
"""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from featstore.internal.paths import make_folder, sync_folder, write_atomically
from featstore.store.table import RECORD


def _files(folder: str, prefix: str) -> Iterator[tuple[str, float]]:
    with suppress(FileNotFoundError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=prefix.count("/") < 2):  # a group or an array may be a link
                yield from _files(entry.path, f"{prefix}{entry.name}/")
                continue
            with suppress(FileNotFoundError):
                status = entry.stat()
                yield prefix + entry.name, max(status.st_mtime_ns, status.st_ctime_ns)


class Folder:
    threads = 4  # mostly waiting for the disk

    def __init__(self, path: Path):
        self.location, self._path = str(path), path.absolute()
        self._unsynced: set[Path] = set()  # folders, relative to the store

    def read(self, key: str) -> bytes:
        return (self._path / key).read_bytes()

    def write(self, key: str, data: bytes | memoryview) -> None:
        while key == RECORD and self._unsynced:
            sync_folder(self._path / self._unsynced.pop())
        path = self._path / key
        path.parent.mkdir(exist_ok=True)
        write_atomically(path, data, sync_parent=key == RECORD)
        self._unsynced.update(Path(key).parents)

    def move(self, source: str, target: str) -> None:
        (self._path / source).replace(self._path / target)
        self._unsynced.update(Path(target).parents)

    def touch(self, key: str) -> None:
        os.utime(self._path / key)

    def remove(self, keys: Iterable[str]) -> None:
        for key in keys:
            (self._path / key).unlink(missing_ok=True)
        for folder in [*self._path.glob("*/*/"), *self._path.glob("*/")]:
            if not any(folder.iterdir()):
                with suppress(OSError):  # a link, or a late worker has just written there
                    folder.rmdir()

    def files(self) -> dict[str, float]:
        return dict(_files(str(self._path), ""))

    def is_vacant(self) -> bool:
        return not self._path.exists() or (self._path.is_dir() and not any(self._path.iterdir()))

    def create(self, record: bytes) -> None:
        draft = self._path.with_name(f".{self._path.name}.partial")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        write_atomically(draft / RECORD, record)
        if self._path.exists():
            (draft / RECORD).replace(self._path / RECORD)
            draft.rmdir()
            sync_folder(self._path)
        else:
            draft.replace(self._path)
        sync_folder(self._path.parent)

    @contextmanager
    def locked(self, on_wait: Callable[[], object]) -> Iterator[None]:
        from filelock import FileLock, Timeout

        make_folder(self._path.parent)
        real = self._path.resolve()
        lock = FileLock(real.with_name(f".{real.name}.lock"))
        try:
            held = lock.acquire(timeout=0)
        except Timeout:
            on_wait()
            held = lock.acquire()
        with held:
            yield
