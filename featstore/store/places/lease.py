"""A lock on S3: an object that its holder keeps rewriting. Another build may take it once it stops changing.

Each build measures that time by its own clock, so clocks need not agree.
"""

import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from featstore.store.places.objects import Objects

SECONDS = 30.0


class Lease:
    def __init__(self, objects: Objects, key: str):
        self._objects, self._key = objects, key
        self._version: str | None = None
        self._renewed = 0.0
        self._renewing = threading.Lock()

    def _swap(self, version: str | None) -> str | None:
        return self._objects.swap(self._key, f"{socket.gethostname()} {secrets.token_hex(16)}".encode(), version)

    def _take(self, version: str | None) -> bool:
        started = time.monotonic()
        self._version = self._swap(version)
        if self._version:
            self._renewed = started
        return bool(self._version)

    def _acquire(self, on_wait: Callable[[], object]) -> None:
        if self._take(None):
            return
        on_wait()
        seen, since = None, 0.0
        while True:
            if (version := self._objects.version(self._key)) != seen:
                seen, since = version, time.monotonic()
            if (version is None or time.monotonic() - since > SECONDS) and self._take(version):
                return
            time.sleep(SECONDS / 60)

    def _renew(self, age: float) -> None:
        with self._renewing:
            if not self._version or (time.monotonic() - self._renewed > age and not self._take(self._version)):
                raise OSError("this build stood still, and another has taken the store over")

    def check(self) -> None:
        """Call before each change. Renews the lease if under half its term is left, and raises if it was lost."""
        if not self._version or time.monotonic() - self._renewed > SECONDS / 2:
            self._renew(SECONDS / 2)

    def _keep(self, released: threading.Event) -> None:
        while not released.wait(SECONDS / 6):
            with suppress(OSError):  # if the failure lasts, check() raises at the next change
                self._renew(0)

    @contextmanager
    def held(self, on_wait: Callable[[], object]) -> Iterator[None]:
        self._acquire(on_wait)
        released = threading.Event()
        keeper = threading.Thread(target=self._keep, args=(released,), name="featstore-lease", daemon=True)
        try:
            if self._swap(None) or self._swap(f'"{"0" * 32}"'):
                raise OSError("the server ignores conditional writes, so two builds could overwrite each other")
            keeper.start()
            yield
        finally:
            released.set()
            if keeper.is_alive():
                keeper.join()
            with suppress(OSError):  # a lease that cannot be deleted expires
                self.check()
                self._objects.delete([self._key])
