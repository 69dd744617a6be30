"""A build on workers, here or on Dask: dividing the recordings into shares, and taking in what the workers wrote."""

import json
import os
import pickle
import secrets
import sys
from collections.abc import Callable, Generator, Sequence
from contextlib import closing

import cloudpickle

from featstore.datasets.recording import Recording
from featstore.errors import UsageError
from featstore.features.definition import Called
from featstore.internal.parallel import runs
from featstore.internal.paths import is_url
from featstore.pipeline.execution import Extracted, Job
from featstore.pipeline.worker import Order, Report
from featstore.store.table import DRAFTS
from featstore.store.writer import Writer

# Each share with its report. They come in order, so that the store is the same whichever worker is quicker.
Reports = Generator[tuple[list[Recording], Report], None, None]
SHARES_PER_WORKER = 4  # at least, so that a small build is spread too
RESUMES = "What was committed is safe, and the next build resumes."
# A share is about half a second's work for a core: this many bytes, or this many tiny files.
_SHARE_BYTES, _SHARE_FILES = 32 << 20, 512
_MANY_SHARES, _LARGEST_WEIGHT = 32, 4  # with so many shares per worker, few workers idle at the end


def weight(recording: Recording) -> float:
    """The work that a recording takes, in shares."""
    return 1 / _SHARE_FILES + sum([file.size for file in recording.files]) / _SHARE_BYTES


def divide(recordings: Sequence[Recording], workers: int) -> list[list[Recording]]:
    """Shares of weight 1 or less. A large build takes larger ones, whose values fill the chunks better."""
    each = sum(map(weight, recordings)) / workers
    size = max(min(each / SHARES_PER_WORKER, 1), min(each / _MANY_SHARES, _LARGEST_WEIGHT))
    return list(runs(recordings, weight, size))


def _pickled(job: Job) -> bytes:
    """The job with the user's code itself in it, so that workers need no copy, and cannot run a stale one."""
    names = {name for r in job.arrays.values() if isinstance(r.feature, Called) for name in r.feature.modules}
    modules = [sys.modules[name] for name in (names & sys.modules.keys()) - cloudpickle.list_registry_pickle_by_value()]
    try:
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        return cloudpickle.dumps(job)
    except (TypeError, pickle.PicklingError) as error:
        raise UsageError(f"Your feature cannot be sent to workers: {error}. Make that object inside it.") from error
    except NameError as error:  # cloudpickle evaluates annotations, also those that only a type checker can
        raise UsageError(
            f"Your feature cannot be sent to workers: {error}. Start its file with: from __future__ import annotations"
        ) from error
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def extract(
    reports: Callable[[Order, Sequence[Recording]], Reports], writer: Writer, job: Job, recordings: Sequence[Recording]
) -> Generator[Extracted, None, None]:
    """The clips that workers have computed. Most values are in the store already, and come as their extents."""
    store = writer.path if is_url(writer.path) else os.path.abspath(writer.path)  # noqa: PTH100
    order = Order(store, f"{DRAFTS}/{secrets.token_hex(8)}.json", _pickled(job._replace(stored={})))
    writer.create()
    writer.place.write(order.stored, json.dumps({name: list(held) for name, held in job.stored.items()}).encode())
    with closing(reports(order, recordings)) as finished:
        for share, report in finished:
            first = {site: writer.adopt(*site, drafts.shape, drafts.keys) for site, drafts in report.drafts.items()}
            position = 0
            for clip, extents in report.clips:
                recording = share[position]
                placed = {array: (first[recording.id, array] + at[0], *at[1:]) for array, at in extents.items()}
                yield Extracted(recording, clip, placed)
                position += clip.last
