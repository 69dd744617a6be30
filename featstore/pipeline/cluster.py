"""The coordinator of a build on Dask: it hands out shares of the recordings, and takes in what the workers wrote."""

import json
import logging
import os
import pickle
import pkgutil
import secrets
import sys
import time
import warnings
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import cloudpickle
from distributed import Client, Future, KilledWorker

from featstore.datasets.recording import Recording
from featstore.errors import FeatstoreError, UsageError
from featstore.features.definition import Called
from featstore.internal.parallel import runs
from featstore.internal.paths import is_url
from featstore.pipeline import worker
from featstore.pipeline.execution import Extracted, Job
from featstore.store.table import DRAFTS, FORMAT_VERSION
from featstore.store.writer import Writer

log = logging.getLogger(__name__)
_CONNECT_SECONDS, _RECOUNT_SECONDS = 10, 2
_VERSION = "featstore.store.table:FORMAT_VERSION"
# A share is about a second's work for a core: this many bytes, or this many tiny files.
_SHARE_BYTES, _SHARE_FILES = 32 << 20, 512
_SHARES_PER_THREAD = 4  # at least, so that a small build is spread too; and at most that many are under way


def _absolute(recording: Recording) -> Recording:
    files = (file._replace(location=os.path.abspath(file.location)) for file in recording.files)  # noqa: PTH100
    return recording._replace(files=tuple(files))


def _divide(recordings: Sequence[Recording], least: int) -> Iterator[list[Recording]]:
    weights = [1 / _SHARE_FILES + sum(file.size for file in r.files) / _SHARE_BYTES for r in recordings]
    for run in runs(range(len(recordings)), weights.__getitem__, min(sum(weights) / least, 1)):
        yield [recordings[position] for position in run]


def _pickled(job: Job) -> bytes:
    """The job with the user's code itself in it, so that workers need no copy, and cannot run a stale one."""
    names = {name for r in job.arrays.values() if isinstance(r.feature, Called) for name in r.feature.modules}
    modules = [sys.modules[name] for name in (names & sys.modules.keys()) - cloudpickle.list_registry_pickle_by_value()]
    try:
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        return cloudpickle.dumps(job)
    except (TypeError, pickle.PicklingError) as error:
        raise UsageError(f"Your feature cannot be sent to Dask: {error}. Make that object inside it.") from error
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


class _Task(NamedTuple):
    recordings: list[Recording]
    future: "Future[worker.Report]"


class _Client(Client):
    def start(self, **options: Any) -> None:
        """Dask's own timeout does not cover a port that accepts and then says nothing, as the dashboard's does."""
        super().start(callback_timeout=_CONNECT_SECONDS + 1, **options)


class Cluster:
    """Connected until closed."""

    def __init__(self, address: str):
        self._address = address
        self._counted = (0, 0.0)  # the workers' threads, and when they were counted
        self._checked: set[str] = set()
        try:
            self._client = _Client(address, timeout=_CONNECT_SECONDS, set_as_default=False, name="featstore")
        except (ValueError, TypeError) as error:
            raise UsageError(f"--scheduler {address} is not an address such as tcp://host:8786: {error}.") from None
        except (OSError, RuntimeError):
            raise FeatstoreError(f"No Dask scheduler answers at {address}. Start one with: dask scheduler") from None

    def close(self) -> None:
        noisy = logging.getLogger("distributed.client")  # logs a traceback if the scheduler has gone
        was, noisy.disabled = noisy.disabled, True
        try:
            self._client.close()
        finally:
            noisy.disabled = was

    def _check_installed(self, workers: list[str]) -> None:
        """A task that a worker cannot unpickle would kill it, so this asks through the standard library."""
        if not workers:
            return
        found = self._client.run(pkgutil.resolve_name, _VERSION, workers=workers, on_error="return")
        try:
            found[self._address] = self._client.run_on_scheduler(pkgutil.resolve_name, _VERSION)
        except ImportError as error:
            found[self._address] = error
        for address, version in found.items():
            if isinstance(version, ImportError | int) and version != FORMAT_VERSION:
                role = "scheduler" if address == self._address else "worker"
                raise FeatstoreError(f"The {role} {address} lacks this version of featstore. Install it there.")
        self._checked.update(workers)

    def _threads(self) -> int:
        """Of all workers, which may come and go. With none, it waits."""
        threads, when = self._counted
        if not threads or time.monotonic() - when >= _RECOUNT_SECONDS:
            workers = self._client.nthreads()
            if not (threads := sum(workers.values())):
                log.warning("Waiting for a worker. Start one with: dask worker %s", self._address)
                self._client.wait_for_workers(1)
                return self._threads()
            self._check_installed(list(workers.keys() - self._checked))
            self._counted = (threads, time.monotonic())
        return threads

    @contextmanager
    def _explained(self, recordings: Sequence[Recording]) -> Iterator[None]:
        share = f"the {len(recordings)} recording(s) from {recordings[0].files[0]} on"
        try:
            yield
            return
        except FeatstoreError:
            raise
        except KilledWorker as error:
            cause = f"{error.allowed_failures + 1} workers died on {share}. They may need more memory"
        except Exception as error:
            if isinstance(error, CancelledError) or self._client.status != "running":
                cause = f"The scheduler at {self._address} has gone, or has cancelled the build"
            else:
                cause = f"A worker failed on {share}: {type(error).__name__}: {str(error).rstrip('.')}"
        raise FeatstoreError(f"{cause}. What was committed is safe, and the next build resumes.")

    def _reports(
        self, common: worker.Common, job: bytes, recordings: Sequence[Recording]
    ) -> Iterator[tuple[list[Recording], worker.Report]]:
        """In order, so that the store comes out the same whichever worker is quicker."""
        name, tasks = f"featstore-{secrets.token_hex(8)}", deque[_Task]()
        with self._explained(recordings):
            waiting = deque(enumerate(_divide(recordings, _SHARES_PER_THREAD * self._threads())))
            # As a task, and not scattered, the job outlives the workers that hold it.
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                sent = self._client.submit(partial(bytes, job), key=f"{name}-job")
        try:
            while waiting or tasks:
                with self._explained(tasks[0].recordings if tasks else recordings):
                    while waiting and len(tasks) < _SHARES_PER_THREAD * self._threads():
                        number, share = waiting.popleft()
                        # As one object, which Dask does not search for futures.
                        work = partial(worker.extract, common, list(map(_absolute, share)))
                        future = self._client.submit(work, sent, key=(name, number), priority=-number)
                        tasks.append(_Task(share, future))
                    try:
                        tasks[0].future.exception(timeout=_RECOUNT_SECONDS)
                    except TimeoutError:
                        self._threads()  # which says so if the last worker has gone
                        continue
                    report = tasks[0].future.result()
                yield tasks.popleft().recordings, report
        finally:
            for task in tasks:
                task.future.release()

    def extract(self, writer: Writer, job: Job, recordings: Sequence[Recording]) -> Generator[Extracted, None, None]:
        """The executor on Dask. Most values are in the store already, and the clips come with their extents."""
        store = writer.path if is_url(writer.path) else os.path.abspath(writer.path)  # noqa: PTH100
        key, pickled = f"{DRAFTS}/{secrets.token_hex(8)}.json", _pickled(job._replace(stored={}))
        writer.create()
        writer.place.write(key, json.dumps({name: list(contents) for name, contents in job.stored.items()}).encode())
        for share, report in self._reports(worker.Common(store, key), pickled, recordings):
            for location, found in report.copies.items():
                if found != worker.probe(location):
                    raise FeatstoreError(
                        f"The worker {report.worker} {'has another file at' if found else 'cannot read'} {location}. "
                        "Every worker needs the same recordings under the same path."
                    )
            first = {site: writer.adopt(*site, drafts.shape, drafts.keys) for site, drafts in report.drafts.items()}
            original = {_absolute(recording): recording for recording in share}
            for recording, clip, extents in report.clips:
                placed = {array: (first[recording.id, array] + at[0], *at[1:]) for array, at in extents.items()}
                yield Extracted(original[recording], clip, placed)
