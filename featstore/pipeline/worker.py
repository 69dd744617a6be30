"""A worker's part of a build: extracting a share of the recordings, and writing their chunks as drafts.

Drafts have names that no other attempt uses, and only the coordinator moves them into the arrays. So a worker that is
late, or wrongly given up for dead, cannot overwrite anything.
"""

import json
import pickle
import secrets
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from featstore.compute.clips import ClipFeatures
from featstore.datasets.recording import Recording
from featstore.internal.memory import keep_freed_memory
from featstore.internal.parallel import Background
from featstore.pipeline.execution import Job, extract_here
from featstore.store import chunks
from featstore.store.chunks import Extent, Packer, Rows
from featstore.store.places import Place, place_at
from featstore.store.table import DRAFTS, check_shape


class Order(NamedTuple):
    """What all shares of one build have in common."""

    store: str
    stored: str  # the key of a draft that holds the job's ``stored``, which is too large to send to each worker
    job: bytes  # pickled


class Drafted(NamedTuple):
    clip: ClipFeatures  # with the values that are not in the drafts
    extents: dict[str, Extent]  # of the other values, by array, counted from the first draft


@dataclass
class Drafts:
    """Consecutive chunks of one ID's array."""

    shape: tuple[int, ...]  # of the first value
    keys: list[str] = field(default_factory=list)


class Report(NamedTuple):
    clips: list[Drafted]  # in the order of the share's recordings
    drafts: dict[tuple[str, str], Drafts]  # by ID and array


class _Drafter:
    """Packs one ID's values of one array. If too few to fill chunks well, they go to the coordinator."""

    def __init__(self, array: str, feature: str, shape: tuple[int, ...], place: Place, background: Background):
        self.drafts, self._array, self._place, self._background = Drafts(shape), array, place, background
        self._feature, self._name, self._size = feature, secrets.token_hex(8), chunks.rows_per_chunk(shape[-1])
        self._packer = Packer((self._size, shape[-1]), self._write)
        self._waiting: list[Drafted] = []
        self._rows = 0

    def _write(self, index: int, chunk: Rows) -> None:
        self.drafts.keys.append(key := f"{DRAFTS}/{self._name}.{index}")
        self._background.submit(lambda: self._place.write(key, chunks.encode(chunk)))

    def _pack(self, unused: int) -> None:
        if unused <= chunks.MOST_UNUSED * self._rows:
            for item in self._waiting:
                item.extents[self._array] = self._packer.add(np.atleast_2d(item.clip.values.pop(self._feature)))
            self._waiting.clear()

    def add(self, item: Drafted) -> None:
        check_shape(self._feature, item.clip.values[self._feature].shape, self.drafts.shape)
        self._waiting.append(item)
        self._rows += len(np.atleast_2d(item.clip.values[self._feature]))
        self._pack(self._size)

    def close(self) -> None:
        self._pack(-self._rows % self._size)
        self._packer.close()


def job_of(order: Order) -> Job:
    """Raises FileNotFoundError if this process does not see the store."""
    keep_freed_memory()
    stored = json.loads(place_at(order.store).read(order.stored))
    return pickle.loads(order.job)._replace(stored={name: frozenset(contents) for name, contents in stored.items()})


def extract(store: str, job: Job, recordings: Sequence[Recording]) -> Report:
    clips, place = [], place_at(store)
    drafters: dict[tuple[str, str], _Drafter] = {}
    with closing(Background(place.threads)) as background:
        for recording, clip, extents in extract_here(job, recordings):
            clips.append(item := Drafted(clip, extents))
            for array, recipe in job.arrays.items():
                if (value := clip.values.get(recipe.name)) is not None:
                    if (site := (recording.id, array)) not in drafters:
                        drafters[site] = _Drafter(array, recipe.name, value.shape, place, background)
                    drafters[site].add(item)
                    if recipe.name in clip.values:  # it waits, and as a view it would hold on to its whole batch
                        clip.values[recipe.name] = value.copy()
        for drafter in drafters.values():
            drafter.close()
        background.wait()
    return Report(clips, {site: drafter.drafts for site, drafter in drafters.items() if drafter.drafts.keys})
