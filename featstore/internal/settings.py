"""Settings that hold for the whole process, and that several threads may need at once."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class SharedSetting:
    """``apply`` makes the setting, and returns what undoes it."""

    def __init__(self, apply: Callable[[], Callable[[], object]]):
        self._apply, self._lock, self._users = apply, threading.Lock(), 0

    @contextmanager
    def held(self) -> Iterator[None]:
        """The first thread to enter makes the setting, and the last one to leave undoes it."""
        with self._lock:
            if not self._users:
                self._undo = self._apply()
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._undo()
