"""Replaying a step as one CUDA graph. The networks are so small that launching kernels costs more than running them."""

import gc
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

Step = Callable[[Tensor, Tensor], None]
_WARM_UPS = 3  # real steps, run eagerly, in which cuBLAS and autograd set themselves up


@contextmanager
def _no_collection() -> Iterator[None]:
    """Freeing any other graph during a capture would spoil it."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


class Graphed:
    """``step`` must act only by changing tensors in place, and never read a value on the host.

    There is one graph per size of batch: a stream has two, the whole batch and its remainder.
    torch captures on the current device, so the caller must have made ``device`` current.
    """

    def __init__(self, step: Step, device: torch.device):
        self._step, self._stream = step, torch.cuda.Stream(device)
        self._seen: Counter[int] = Counter()
        self._graphs: dict[int, tuple[torch.cuda.CUDAGraph, Tensor, Tensor]] = {}

    def __call__(self, rows: Tensor, tags: Tensor) -> None:
        size = len(rows)
        self._seen[size] += 1
        if self._seen[size] <= _WARM_UPS:
            self._stream.wait_stream(caller := torch.cuda.current_stream(rows.device))
            with torch.cuda.stream(self._stream):
                self._step(rows, tags)
            caller.wait_stream(self._stream)
            return
        if size not in self._graphs:
            self._graphs[size] = graph, *inputs = torch.cuda.CUDAGraph(), rows.clone(), tags.clone()
            # A stream's reader may be copying to the device on another thread.
            with _no_collection(), torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
                self._step(*inputs)
        graph, static_rows, static_tags = self._graphs[size]
        static_rows.copy_(rows)
        static_tags.copy_(tags)
        graph.replay()
