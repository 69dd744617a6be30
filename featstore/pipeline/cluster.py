"""A build on a Dask cluster: connecting, handing out shares, and explaining what goes wrong."""

import logging
import os
import pkgutil
import secrets
import time
import warnings
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from distributed import Client, Future, KilledWorker

from featstore.datasets.recording import Recording
from featstore.errors import FeatstoreError, UsageError
from featstore.pipeline import cluster_worker, coordinator
from featstore.pipeline.execution import Extracted, Job
from featstore.pipeline.worker import Order, Report
from featstore.store.table import FORMAT_VERSION
from featstore.store.writer import Writer

log = logging.getLogger(__name__)
_CONNECT_SECONDS, _RECOUNT_SECONDS = 10, 2
_VERSION = f"{cluster_worker.__name__}:FORMAT_VERSION"


def _absolute(recording: Recording) -> Recording:
    files = (file._replace(location=os.path.abspath(file.location)) for file in recording.files)  # noqa: PTH100
    return recording._replace(files=tuple(files))


def _check_copies(worker: str, probes: cluster_worker.Probes) -> None:
    for location, found in probes.items():
        if found != cluster_worker.probe(location):
            raise FeatstoreError(
                f"The worker {worker} {'has another file at' if found else 'cannot read'} {location}. "
                "Every worker needs the same recordings under the same path."
            )


class _Task(NamedTuple):
    recordings: list[Recording]
    future: "Future[tuple[Report, str, cluster_worker.Probes]]"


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
        raise FeatstoreError(f"{cause}. {coordinator.RESUMES}")

    def _reports(self, order: Order, recordings: Sequence[Recording]) -> coordinator.Reports:
        name, tasks = f"featstore-{secrets.token_hex(8)}", deque[_Task]()
        with self._explained(recordings):
            waiting = deque(enumerate(coordinator.divide(recordings, self._threads())))
            # As a task, and not scattered, the order outlives the workers that hold it.
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                sent = self._client.submit(partial(Order, *order), key=f"{name}-job")
        try:
            while waiting or tasks:
                with self._explained(tasks[0].recordings if tasks else recordings):
                    while waiting and len(tasks) < coordinator.SHARES_PER_WORKER * self._threads():
                        number, share = waiting.popleft()
                        # As one object, which Dask does not search for futures.
                        work = partial(cluster_worker.extract, list(map(_absolute, share)))
                        future = self._client.submit(work, sent, key=(name, number), priority=-number)
                        tasks.append(_Task(share, future))
                    try:
                        tasks[0].future.exception(timeout=_RECOUNT_SECONDS)
                    except TimeoutError:
                        self._threads()  # which says so if the last worker has gone
                        continue
                    report, worker, probes = tasks[0].future.result()
                _check_copies(worker, probes)
                yield tasks.popleft().recordings, report
        finally:
            for task in tasks:
                task.future.release()

    def extract(self, writer: Writer, job: Job, recordings: Sequence[Recording]) -> Generator[Extracted, None, None]:
        return coordinator.extract(self._reports, writer, job, recordings)
