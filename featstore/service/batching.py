"""Batches made of whichever requests are waiting when a worker comes free. A lone request waits for nothing."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import lru_cache
from typing import NamedTuple

import torch

from featstore.audio.convert import Samples
from featstore.compute.engine import Engine
from featstore.compute.selfcheck import check_once
from featstore.features.recipes import Recipe
from featstore.store.chunks import Rows


class _Job(NamedTuple):
    engine: Engine
    signal: Samples
    finish: Callable[[Rows], bytes]
    result: Future[bytes]


class Batcher:
    """``observe`` is told the size of each batch."""

    def __init__(self, device: torch.device, observe: Callable[[int], object]):
        self._device, self._observe = device, observe
        self._lock = threading.Lock()
        self._waiting: list[_Job] = []
        self._engine = lru_cache(maxsize=64)(self._new_engine)

    def _new_engine(self, recipe: Recipe) -> Engine:
        engine = Engine([recipe], self._device)
        if self._device.type == "cuda":
            check_once(engine)
        return engine

    def submit(self, recipe: Recipe, signal: Samples, finish: Callable[[Rows], bytes]) -> Future[bytes]:
        """``finish`` of the (frames, bins) of a mono signal at the recipe's rate."""
        job = _Job(self._engine(recipe), signal, finish, Future())
        with self._lock:
            self._waiting.append(job)
        job.engine.pool.submit(self._work)
        return job.result

    def _work(self) -> None:
        """Compute the oldest job, with those that share its recipe and fit beside it."""
        batch: list[_Job] = []
        with self._lock:
            others, samples = [], 0
            for job in self._waiting:
                if not batch or (
                    job.engine is batch[0].engine and samples + len(job.signal) <= job.engine.batch_samples
                ):
                    batch.append(job)
                    samples += len(job.signal)
                else:
                    others.append(job)
            self._waiting = others
        if batch := [job for job in batch if job.result.set_running_or_notify_cancel()]:
            self._observe(len(batch))
            self._compute(batch)

    def _compute(self, batch: list[_Job]) -> None:
        try:
            for job, (rows,) in zip(batch, batch[0].engine([job.signal for job in batch]), strict=True):
                job.result.set_result(job.finish(rows))
        except Exception as error:
            if len(batch) == 1:
                batch[0].result.set_exception(error)
        for job in batch:
            if not job.result.done():  # alone this time, so that only the one at fault fails
                self._compute([job])
