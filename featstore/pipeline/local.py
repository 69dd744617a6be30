"""A build on this machine: on threads while it is small, and on worker processes once one GIL would hold it back."""

import gc
import os
import sys
from collections.abc import Generator, Sequence
from contextlib import suppress
from functools import partial
from itertools import cycle, islice
from pathlib import Path

from featstore.datasets.recording import Recording
from featstore.errors import FeatstoreError
from featstore.internal.devices import resolve_device
from featstore.internal.parallel import cores
from featstore.internal.processes import Processes, WorkerDiedError
from featstore.pipeline import coordinator, worker
from featstore.pipeline.execution import Extracted, Job, extract_here
from featstore.store.writer import Writer

_LEAST_SHARES = 16  # a smaller build is done on threads before processes have made up for their start
_LEAST_PROCESSES = 3
_PROCESS_MEMORY = 1 << 30
_CONTAINER_MEMORY = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_GPU_MEMORY, _MOST_PER_GPU = 6 << 30, 8  # what a process may take of a card, and how many processes share one
_taken: tuple[str, Job]  # in a worker process: the store, and the job


def _take(order: worker.Order, device: str) -> None:
    global _taken
    _taken = order.store, worker.job_of(order)._replace(device=device)
    if device != "cpu":
        _taken[1].pipeline().start()
    gc.freeze()  # otherwise each full collection would scan all of torch's objects


def _extract(recordings: Sequence[Recording]) -> worker.Report:
    return worker.extract(*_taken, recordings)


def gpu_slots(device: str) -> list[str]:
    """A GPU's name for each process that fits on it, with the cards in turn. Empty if ``device`` means the CPU."""
    import torch

    if (resolved := resolve_device(device)).type != "cuda":
        return []
    cards = [resolved.index] if ":" in device else range(torch.cuda.device_count())
    room = {card: max(torch.cuda.mem_get_info(card)[0] // _GPU_MEMORY, 1) for card in cards}
    return [f"cuda:{card}" for turn in range(_MOST_PER_GPU) for card in cards if turn < room[card]]


def _allowed_cores() -> int:
    """The cores, unless the user has limited the threads of torch."""
    if "torch" in sys.modules:
        return min(cores(), sys.modules["torch"].get_num_threads())
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(cores(), int(limit) or 1) if limit.isdecimal() else cores()


def _free_memory() -> int:
    import psutil

    free = psutil.virtual_memory().available
    for limit in _CONTAINER_MEMORY:
        with suppress(OSError, ValueError):  # there is no such file, or it says "max"
            free = min(free, int(Path(limit).read_text()))
    return free


def default_processes(recordings: Sequence[Recording]) -> int:
    """How many processes pay for these recordings. 1 stands for the threads of this one."""
    shares = sum(map(coordinator.weight, recordings))
    count = min(_allowed_cores(), len(recordings), int(shares / 2))
    if shares < _LEAST_SHARES or count < _LEAST_PROCESSES:
        return 1
    return max(min(count, _free_memory() // _PROCESS_MEMORY - 1), 1)  # this process needs memory too


def _on_threads(count: int, job: Job, recordings: Sequence[Recording]) -> Generator[Extracted, None, None]:
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield from extract_here(job, recordings)
    finally:
        torch.set_num_threads(before)


class LocalWorkers:
    """Extracts on ``workers`` cores, or by default as suits the work. Its processes serve one store after another."""

    def __init__(self, workers: int | None):
        self._workers = workers
        self._processes: Processes | None = None
        self._devices = ["cpu"]  # which the processes take in turn

    def close(self) -> None:
        if self._processes:
            self._processes.close()
        self._processes = None

    def _spawn(self, count: int) -> None:
        """Where there are fewer processes than cores, their threads fill the rest."""
        self.close()
        if count > 1:
            threads = -(-(self._workers or _allowed_cores()) // count)
            self._processes = Processes(count, threads, "featstore.compute.engine")

    def _start(self, device: str, recordings: Sequence[Recording]) -> None:
        self._spawn(min(self._workers, len(recordings)) if self._workers else default_processes(recordings))
        # A worker is asked about GPUs, so that this process need not import torch.
        if self._processes and device != "cpu" and (slots := self._processes.call(gpu_slots, device)):
            self._devices = slots
            if not self._workers and len(slots) < self._processes.count:
                self._spawn(len(slots))

    def _reports(self, order: worker.Order, recordings: Sequence[Recording]) -> coordinator.Reports:
        processes = self._processes
        assert processes
        takes = [partial(_take, order, device) for device in islice(cycle(self._devices), processes.count)]
        if self._devices != ["cpu"]:
            processes.call_each(takes[:1])  # a card's first use checks and times it, which one worker must do alone
        processes.call_each(takes)
        shares = coordinator.divide(recordings, processes.count)
        yield from zip(shares, processes.map(_extract, shares), strict=True)

    def extract(self, writer: Writer, job: Job, recordings: Sequence[Recording]) -> Generator[Extracted, None, None]:
        # A user's code and weights may be large, or may not survive pickling, so they are sent only on request.
        may_send = self._workers or not any(recipe.code for recipe in job.arrays.values())
        try:
            if may_send and not self._processes:
                self._start(job.device, recordings)
            if may_send and self._processes:
                yield from coordinator.extract(self._reports, writer, job, recordings)
            elif self._workers:
                yield from _on_threads(self._workers, job, recordings)
            else:
                yield from extract_here(job, recordings)
        except WorkerDiedError as error:
            raise FeatstoreError(
                f"A worker process has ended with {error}. If memory ran out, give a lower --workers. "
                f"{coordinator.RESUMES}"
            ) from None
