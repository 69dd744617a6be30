"""Batches made of whichever requests are waiting when a worker comes free. A lone request waits for nothing."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import NamedTuple

from featstore.compute.clips import ClipFeatures, ClipPipeline, Pending


class _Job(NamedTuple):
    pipeline: ClipPipeline
    pending: Pending
    finish: Callable[[ClipFeatures], bytes]
    result: Future[bytes]


class Batcher:
    """``observe`` is told the size of each batch."""

    def __init__(self, observe: Callable[[int], object]):
        self._observe, self._lock = observe, threading.Lock()
        self._waiting: list[_Job] = []

    def submit(
        self, pipeline: ClipPipeline, pending: Pending, finish: Callable[[ClipFeatures], bytes]
    ) -> Future[bytes]:
        """``finish`` of the clip, once ``pipeline`` has computed it."""
        job, pool = _Job(pipeline, pending, finish, Future()), pipeline.start().pool
        with self._lock:
            self._waiting.append(job)
        pool.submit(self._work)
        return job.result

    def _work(self) -> None:
        """Compute the oldest job, with those that share its recipe and fit beside it."""
        with self._lock:
            if not self._waiting:
                return
            (first, *others), self._waiting = self._waiting, []
            batch, room = [first], first.pipeline.start().batch_samples - first.pending.size
            for job in others:
                fits = job.pipeline is first.pipeline and job.pending.size <= room
                (batch if fits else self._waiting).append(job)
                room -= job.pending.size if fits else 0
        if batch := [job for job in batch if job.result.set_running_or_notify_cancel()]:
            self._observe(len(batch))
            self._compute(batch)

    def _compute(self, batch: list[_Job]) -> None:
        try:
            for job, clip in zip(batch, batch[0].pipeline.compute([job.pending for job in batch]), strict=True):
                job.result.set_result(job.finish(clip))
        except Exception as error:
            if len(batch) == 1:
                batch[0].result.set_exception(error)
        for job in batch:
            if not job.result.done():  # alone this time, so that only the one at fault fails
                self._compute([job])
