"""What a Dask worker does beyond ``worker.py``: it checks that it has the coordinator's files, and picks a GPU."""

import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path

from distributed import get_worker
from filelock import BaseFileLock, FileLock, Timeout
from xxhash import xxh3_64_hexdigest

from featstore.audio.files import loose_file
from featstore.datasets.recording import Recording
from featstore.errors import FeatstoreError
from featstore.internal.devices import resolve_device
from featstore.pipeline import worker
from featstore.pipeline.execution import Job
from featstore.store.table import FORMAT_VERSION as FORMAT_VERSION  # the coordinator asks for it here

Probes = dict[str, str | None]  # by location, of the files that may differ from the coordinator's
_PROBED = 1 << 14
_claims: list[BaseFileLock] = []  # held for as long as this process lives
_setting_up = threading.Lock()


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
def _job(order: worker.Order) -> Job:
    """A job may hold a user's code and weights, so all its shares use one copy."""
    try:
        job = worker.job_of(order)
    except FileNotFoundError:
        raise FeatstoreError(
            f"The worker {get_worker().address} does not see {order.store}. "
            "--out must be on S3, or in a folder that every worker has under the same path."
        ) from None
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


def extract(recordings: Sequence[Recording], order: worker.Order) -> tuple[worker.Report, str, Probes]:
    """The share's report, this worker's address, and its probes."""
    with _setting_up:
        job = _job(order)
    files = {file.location: file for recording in recordings for file in recording.files}
    # On a shared file system the stamps are equal.
    probes = {at: probe(at) for at, file in files.items() if loose_file(file.path, at).stamp != file.stamp}
    report = worker.extract(order.store, job, recordings)
    ends = (clip for clip, _ in report.clips if clip.last)
    for recording, clip in zip(recordings, ends, strict=True):
        if clip.problem:
            probes |= {file.location: probe(file.location) for file in recording.files}
    return report, get_worker().address, probes
