"""The clips that go into a dataset or a lazy array."""

import logging
from collections.abc import Iterable
from typing import TYPE_CHECKING

from featstore.datasets.recording import Clip
from featstore.errors import StoreError, UsageError

if TYPE_CHECKING:
    from featstore.store.reader import Store

log = logging.getLogger(__name__)


def choose(store: "Store", feature: str, clips: Iterable[Clip] | None, **wanted: str | None) -> list[Clip]:
    """Those of ``clips`` (default: all) that have the feature, and the ``wanted`` values in their fields."""
    if store.unfinished:
        log.warning("The build of %s is unfinished, so clips may be missing.", store.location)
    chosen = store.clips() if clips is None else list(clips)
    for name, value in wanted.items():
        choices = sorted({getattr(clip, name) for clip in chosen} - {None})
        if not (chosen := [clip for clip in chosen if value in (None, getattr(clip, name))]):
            raise UsageError(f"None of these clips has {name}={value!r}. They have: {', '.join(choices) or 'none'}.")
    if not (held := [clip for clip in chosen if store.has(clip, feature)]):
        raise StoreError(f"None of these clips has a '{feature}' in {store.location}.")
    if len(held) < len(chosen):
        log.warning("Leaving out %d clip(s) that have no '%s'.", len(chosen) - len(held), feature)
    return held
