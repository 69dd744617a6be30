"""Errors that a user can act on. The commands print them without a traceback."""

from collections.abc import Sequence


class FeatstoreError(Exception):
    """The job failed. The message names the cause and the remedy."""


class UsageError(FeatstoreError, ValueError):
    """An option or argument is wrong in itself."""


class AudioError(FeatstoreError, ValueError):
    """One recording cannot be used."""


class TooLongError(AudioError):
    """An upload holds more audio than a service takes."""


class StoreError(FeatstoreError):
    """A store cannot be opened, read or written."""


class DamagedError(StoreError):
    """A chunk is missing or does not hold what was committed."""

    def __init__(self, message: str, chunks: Sequence[str] = (), problem: str = ""):
        super().__init__(message)
        self.chunks, self.problem = list(chunks), problem
