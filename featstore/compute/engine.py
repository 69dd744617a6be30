"""Running recipes on a device: batch sizes, worker threads, transfers and running out of memory."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import cache, cached_property
from queue import SimpleQueue
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from featstore.audio.convert import as_float
from featstore.compute.fastest import default_frontend
from featstore.dsp import workers
from featstore.dsp.batch import Batch
from featstore.dsp.frontends import FRONTENDS, Frontend
from featstore.dsp.layout import Frames
from featstore.errors import FeatstoreError
from featstore.features.recipes import Recipe
from featstore.internal.devices import check_frontend, full_precision, no_autocast, on_device
from featstore.internal.memory import recycle_small_blocks
from featstore.internal.parallel import ordered_map

_CPU_BATCH = 6 << 20  # values in a batch's frames
_MIN_SAMPLES_PER_WORKER = 100_000  # fewer are not worth handing to another thread
_LONG_CLIP = 1 << 20  # samples, for working out a feature's cost per sample
_CUDA_STREAMS = 2  # one computes while the other copies
_CUDA_MEMORY = 4 << 30  # for all streams; with the context and the tables, under 6 GiB
_BYTES_PER_VALUE = 32  # peak memory per value in a batch's frames, with room to spare; twice that with needs_phase


@cache
def _idle_streams(device: torch.device) -> "SimpleQueue[torch.cuda.Stream]":
    streams: SimpleQueue[torch.cuda.Stream] = SimpleQueue()
    for _ in range(_CUDA_STREAMS):
        streams.put(torch.cuda.Stream(device))
    return streams


@contextmanager
def _own_stream(device: torch.device) -> Iterator[None]:
    """Run on one of the device's few streams, and wait for it. Having few also bounds the memory in use."""
    stream = _idle_streams(device).get()
    try:
        with torch.cuda.stream(stream):
            yield
        stream.synchronize()
    finally:
        _idle_streams(device).put(stream)


def _padded(clips: Sequence[NDArray[Any]], *, pinned: bool) -> Tensor:
    """Clips, the longest first, as one zero-padded batch. If all are int16 they stay so, which halves the transfer."""
    int16 = all(clip.dtype == np.int16 for clip in clips)
    dtype = torch.int16 if int16 else torch.float32
    samples = torch.empty(len(clips), len(clips[0]), dtype=dtype, device="cpu", pin_memory=pinned)
    for row, clip in zip(samples.numpy(), clips, strict=True):
        row[: len(clip)] = clip if int16 else as_float(clip)
        row[len(clip) :] = 0
    return samples


def to_float(samples: Tensor) -> Tensor:
    """Integer samples scaled to [-1, 1), as librosa loads them."""
    if samples.is_floating_point():
        return samples.float()
    return samples.float().mul_(1 / (torch.iinfo(samples.dtype).max + 1))


def analyse(y: Tensor, lengths: Tensor | None, recipes: Sequence[Recipe], frontend: Frontend) -> list[Frames]:
    """Each recipe's values for a batch at the recipes' common rate."""
    batch = Batch(y, lengths, recipes[0].sr, frontend, keep_phase=any(r.feature.needs_phase for r in recipes))
    return batch.values([recipe.feature for recipe in recipes])


class Engine:
    """Computes ``recipes``, which share a rate, on ``device``."""

    def __init__(self, recipes: Sequence[Recipe], device: torch.device, frontend: str | None = None):
        check_frontend(frontend)
        recycle_small_blocks()
        self.recipes, self.device = recipes, device
        self.thread_safe = all(recipe.feature.thread_safe for recipe in recipes)
        self._cuda = device.type == "cuda"
        self.frontend = frontend or default_frontend(device)
        if self._cuda:
            with on_device(device):
                _idle_streams(device)  # made here, before the workers could each make their own

    @cached_property
    def _budget(self) -> int:
        """How many values a batch's frames may hold. Asking a GPU takes longer than computing one clip."""
        if not self._cuda:
            return _CPU_BATCH
        with on_device(self.device):
            free = torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
        memory = min(free * 2 // 3, _CUDA_MEMORY) // _CUDA_STREAMS
        return memory // (_BYTES_PER_VALUE * (1 + any(recipe.feature.needs_phase for recipe in self.recipes)))

    @cached_property
    def batch_samples(self) -> int:
        """The most samples in a batch. Running out of memory lowers it."""
        values_per_sample = max(recipe.feature.cost(_LONG_CLIP) for recipe in self.recipes) / _LONG_CLIP
        return int(self._budget / max(values_per_sample, 2))

    @property
    def workers(self) -> int:
        if not self.thread_safe:
            return 1  # the caller's own thread, where torch uses every core
        return _CUDA_STREAMS + 1 if self._cuda else workers.available()

    @property
    def pool(self) -> ThreadPoolExecutor:
        """The workers, which all engines share."""
        return workers.pool(self.workers)

    def map[T, R](self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """``function`` over ``items`` on the workers, in order."""
        count = self.workers
        return ordered_map(self.pool, function, items, 2 * count) if count > 1 else map(function, items)

    def batches(self, lengths: Sequence[int], shares: int = 1) -> list[list[int]]:
        """The positions of clips, grouped so that each batch fits and little of it is padding.

        Equally long clips make batches of equal size, and their number is a multiple of ``shares``, the worker count.
        """
        total = sum(lengths)
        size = max(lengths, default=1)
        count = -(-total // (max(self.batch_samples // size, 1) * size))
        if total >= shares * _MIN_SAMPLES_PER_WORKER:
            count = -(-count // shares) * shares
        shortest = 0.5 if self._cuda else 0.85  # of the batch's longest clip
        if not all(recipe.feature.takes_padding for recipe in self.recipes):
            shortest = 1
        most_clips = self._budget // max(recipe.feature.cost(1) for recipe in self.recipes)  # however short they are
        batches: list[list[int]] = []
        longest = filled = share = room = 0
        for position in sorted(range(len(lengths)), key=lambda i: -lengths[i]):
            length = lengths[position]
            if room > 0 and length >= shortest * longest and filled * count // total == share:
                batches[-1].append(position)
                room -= 1
            else:
                batches.append([position])
                longest, share = length, filled * count // total
                room = min(self.batch_samples // longest, most_clips) - 1
            filled += length
        return batches

    def _sent(self, x: Tensor) -> Tensor:
        return x.to(self.device, non_blocking=self._cuda)

    def compute(self, samples: Tensor, lengths: Sequence[int] | None = None) -> list[Frames]:
        """Each recipe's values, on the device, for one zero-padded batch (clips, samples)."""
        kind = self.device.type
        try:
            with on_device(self.device), torch.no_grad(), no_autocast(kind), full_precision(kind):
                ragged = lengths is not None and min(lengths) < samples.shape[1]
                sizes = self._sent(torch.tensor(lengths, device="cpu")) if ragged else None
                y = to_float(self._sent(samples)).contiguous()
                return analyse(y, sizes, self.recipes, FRONTENDS[self.frontend])
        except torch.OutOfMemoryError:
            if len(samples) == 1:
                raise FeatstoreError(
                    f"A clip of {samples.shape[1]:,} samples does not fit in the free memory of {self.device}. "
                    "Use a shorter --window, or --device cpu."
                ) from None
        # Outside the handler, whose traceback holds the failed attempt's memory.
        y = sizes = None  # type: ignore[assignment]
        half = len(samples) // 2
        self.batch_samples = min(self.batch_samples, half * samples.shape[1])
        first = self.compute(samples[:half], lengths and lengths[:half])
        second = self.compute(samples[half:], lengths and lengths[half:])
        return [Frames.concatenate(pair) for pair in zip(first, second, strict=True)]

    def __call__(self, clips: Sequence[NDArray[Any]]) -> list[list[NDArray[np.float32]]]:
        """From mono clips on the host (int16 or float32) to each clip's (frames, bins) per recipe, on the host."""
        results: list[list[NDArray[np.float32]]] = [[] for _ in clips]
        for batch in self.batches([len(clip) for clip in clips]):
            members = [clips[position] for position in batch]
            with on_device(self.device):
                samples = _padded(members, pinned=self._cuda)
                with _own_stream(self.device) if self._cuda else nullcontext():
                    computed = [frames.to_host() for frames in self.compute(samples, list(map(len, members)))]
            for frames in computed:
                for position, values in zip(batch, frames.per_clip(), strict=True):
                    results[position].append(values.numpy())
        return results
