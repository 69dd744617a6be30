"""Naming the extra that an optional package belongs to."""

from collections.abc import Iterator
from contextlib import contextmanager

from featstore.errors import FeatstoreError


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Around the import of what only ``extra`` installs."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise FeatstoreError(
            f"{purpose} needs {error.name}, which is not installed. In featstore's folder: pip install '.[{extra}]'"
        ) from None
