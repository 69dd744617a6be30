"""A Dask worker's part of a build: extracting a share of the recordings, and writing their chunks as drafts.

Drafts have names that no other attempt uses, and only the coordinator moves them into the arrays. So a worker that is
late, or wrongly given up for dead, cannot overwrite anything.
"""

import json
import os
import pickle
import secrets
import threading
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
from distributed import get_worker
from filelock import BaseFileLock, FileLock, Timeout
from xxhash import xxh3_64_hexdigest

from featstore.audio.files import loose_file
from featstore.datasets.recording import Recording
from featstore.errors import FeatstoreError
from featstore.internal.devices import resolve_device
from featstore.internal.memory import keep_freed_memory
from featstore.internal.parallel import Background
from featstore.pipeline.execution import Extracted, Job, extract_here
from featstore.store import chunks
from featstore.store.chunks import Packer, Rows
from featstore.store.places import Place, place_at
from featstore.store.table import DRAFTS, check_shape

_PROBED = 1 << 14
_claims: list[BaseFileLock] = []  # held for as long as this process lives
_setting_up = threading.Lock()


@dataclass(frozen=True)
class Common:
    """What all shares of one build have in common."""

    store: str
    stored: str  # the key of a draft that holds the job's ``stored``, which is too large to send with each share


@dataclass
class Drafts:
    """Consecutive chunks of one ID's array."""

    shape: tuple[int, ...]  # of the first value
    keys: list[str] = field(default_factory=list)


@dataclass
class Report:
    """Each clip has its values, or their extents within the drafts."""

    worker: str
    clips: list[Extracted] = field(default_factory=list)
    drafts: dict[tuple[str, str], Drafts] = field(default_factory=dict)  # by ID and array
    copies: dict[str, str | None] = field(default_factory=dict)  # probes of files that may not be the coordinator's


class _Drafter:
    """Packs one ID's values of one array. If too few to fill chunks well, they go to the coordinator."""

    def __init__(self, array: str, feature: str, shape: tuple[int, ...], place: Place, background: Background):
        self.drafts, self._array, self._place, self._background = Drafts(shape), array, place, background
        self._feature, self._name, self._size = feature, secrets.token_hex(8), chunks.rows_per_chunk(shape[-1])
        self._packer = Packer((self._size, shape[-1]), self._write)
        self._waiting: list[Extracted] = []
        self._rows = 0

    def _write(self, index: int, chunk: Rows) -> None:
        self.drafts.keys.append(key := f"{DRAFTS}/{self._name}.{index}")
        self._background.submit(lambda: self._place.write(key, chunks.encode(chunk)))

    def _pack(self, unused: int) -> None:
        if unused <= chunks.MOST_UNUSED * self._rows:
            for item in self._waiting:
                item.extents[self._array] = self._packer.add(np.atleast_2d(item.clip.values.pop(self._feature)))
            self._waiting.clear()

    def add(self, item: Extracted) -> None:
        check_shape(self._feature, item.clip.values[self._feature].shape, self.drafts.shape)
        self._waiting.append(item)
        self._rows += len(np.atleast_2d(item.clip.values[self._feature]))
        self._pack(self._size)

    def close(self) -> None:
        self._pack(-self._rows % self._size)
        self._packer.close()


def claim(folder: Path, cards: Sequence[str]) -> int:
    """The position of the card that the fewest processes with this ``folder`` have claimed."""
    turn = 0
    while True:
        for position, card in enumerate(cards):
            with suppress(Timeout):
                lock = FileLock(folder / f"featstore-{card}.{turn}.lock", thread_local=False)
                lock.acquire(timeout=0)
                _claims.append(lock)
                return position
        turn += 1


@cache
def _own_device(name: str) -> str:
    """Of several GPUs, each worker on a machine takes another."""
    import torch

    if name not in ("auto", "cuda") or torch.cuda.device_count() < 2 or resolve_device(name).type != "cuda":
        return name
    cards = [str(torch.cuda.get_device_properties(index).uuid) for index in range(torch.cuda.device_count())]
    return f"cuda:{claim(Path(get_worker().local_directory).parent, cards)}"


@lru_cache(maxsize=2)
def _stored(store: str, key: str) -> dict[str, frozenset[str]]:
    try:
        return {name: frozenset(contents) for name, contents in json.loads(place_at(store).read(key)).items()}
    except FileNotFoundError:
        raise FeatstoreError(
            f"The worker {get_worker().address} does not see {store}. "
            "--out must be on S3, or in a folder that every worker has under the same path."
        ) from None


@lru_cache(maxsize=2)
def _job(pickled: bytes) -> Job:
    """The job as the coordinator sent it. It may hold a user's code and weights, so its shares use one copy."""
    job: Job = pickle.loads(pickled)
    if not all(recipe.computable for recipe in job.arrays.values()):
        raise FeatstoreError(
            f"The worker {get_worker().address} has another version of featstore. Install the same one."
        )
    return job._replace(device=_own_device(job.device))


def probe(location: str) -> str | None:
    """A file's size and a hash of its middle, which tell a stale or partial copy. None if it cannot be read."""
    with suppress(OSError), Path(location).open("rb") as file:
        file.seek((size := file.seek(0, os.SEEK_END)) // 2)
        return f"{size} {xxh3_64_hexdigest(file.read(_PROBED))}"
    return None


def extract(common: Common, recordings: Sequence[Recording], pickled_job: bytes) -> Report:
    report, place = Report(get_worker().address), place_at(common.store)
    with _setting_up:
        keep_freed_memory()
        job = _job(pickled_job)._replace(stored=_stored(common.store, common.stored))
    for file in (file for recording in recordings for file in recording.files if file.location not in report.copies):
        if loose_file(file.path, file.location).stamp != file.stamp:  # on a shared file system they are equal
            report.copies[file.location] = probe(file.location)
    drafters: dict[tuple[str, str], _Drafter] = {}
    with closing(Background(place.threads)) as background:
        for item in extract_here(job, recordings):
            report.clips.append(item)
            if item.clip.problem:
                report.copies |= {file.location: probe(file.location) for file in item.recording.files}
            for array, recipe in job.arrays.items():
                if (value := item.clip.values.get(recipe.name)) is not None:
                    item.clip.values[recipe.name] = value.copy()  # a view would hold on to its whole batch
                    if (site := (item.recording.id, array)) not in drafters:
                        drafters[site] = _Drafter(array, recipe.name, value.shape, place, background)
                    drafters[site].add(item)
        for drafter in drafters.values():
            drafter.close()
        background.wait()
    report.drafts = {site: drafter.drafts for site, drafter in drafters.items() if drafter.drafts.keys}
    return report
