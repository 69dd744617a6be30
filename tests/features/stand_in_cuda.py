"""A stand-in for a machine with two GPUs, on which the branches that only CUDA takes compute real values on the CPU."""

import threading
from contextlib import contextmanager
from functools import cache

import torch
from torch.utils import _device

from featstore.compute import engine, fastest
from featstore.dsp import tables


class Stream:
    """Copies to the host arrive only when the stream is waited for."""

    def __init__(self, device):
        self.device, self.copies, self.busy = device, [], threading.Lock()

    def synchronize(self):
        while self.copies:
            target, source = self.copies.pop()
            target.numpy()[...] = source.numpy()


class Current(threading.local):
    """As in CUDA, each thread starts on GPU 0."""

    index = 0
    stream = None


class StandInCuda:
    """While it is installed, all tensors claim to be on a GPU, and those sent to one stay where they are."""

    def __init__(self):
        self.free = 8 << 30
        self.contexts = set()  # the GPUs on which torch would have opened a context
        self.pinned = []  # the shape and type of each pinned buffer
        self.used_streams = set()
        self.recorded = set()  # the streams that tensors were marked as used on
        self._current = Current()

    @contextmanager
    def device(self, device):
        before, self._current.index = self._current.index, device.index
        self.contexts.add(device.index)
        try:
            yield
        finally:
            self._current.index = before  # torch opens no context on the way back

    @contextmanager
    def stream(self, stream):
        assert stream.busy.acquire(blocking=False), "two threads share a stream"
        self.used_streams.add(stream)
        self._current.stream = stream
        try:
            yield
        finally:
            self._current.stream = None
            self.contexts.add(self._current.index)  # torch selects the thread's earlier stream, and with it its GPU
            stream.busy.release()

    def mem_get_info(self):
        self.contexts.add(self._current.index)
        return self.free, 8 << 30

    def install(self, monkeypatch):
        to, empty = torch.Tensor.to, torch.empty

        def move(x, target, non_blocking=False):
            if target == "cpu" and non_blocking:
                self._current.stream.copies.append((pending := torch.full_like(x, -1), x))
                return pending
            return x if isinstance(target, torch.device) else to(x, target)

        def allocate(*size, pin_memory=False, **options):
            if not pin_memory:
                return empty(*size, **options)
            self.contexts.add(self._current.index)
            self.pinned.append((size, options["dtype"]))
            return empty(*size, **options).fill_(99)  # pinned memory is reused as it was left

        replacements = {
            torch: {"empty": allocate},
            # torch caches its list of constructors, which would keep the replacement after the test.
            _device: {"_device_constructors": _device._device_constructors.__wrapped__},
            torch.nn.Module: {"to": lambda module, _: module},
            torch.Tensor: {
                "to": move,
                "is_cuda": True,
                "is_cpu": False,
                "record_stream": lambda _, stream: self.recorded.add(stream),
            },
            torch.cuda: {
                "device": self.device,
                "stream": self.stream,
                "Stream": Stream,
                "current_stream": lambda _: self._current.stream,
                "mem_get_info": self.mem_get_info,
                "memory_reserved": lambda: 0,
                "memory_allocated": lambda: 0,
                "is_available": lambda: True,
                "device_count": lambda: 2,
                "get_device_capability": lambda _: (6, 1),
                "get_arch_list": lambda: ["sm_60"],
                "get_device_name": lambda _: "stand-in",
            },
            engine: {"_idle_streams": cache(engine._idle_streams.__wrapped__)},
            fastest: {"_remembered": cache(fastest._remembered.__wrapped__)},
            tables: {"_cache": {}},
        }
        for owner, attributes in replacements.items():
            for name, value in attributes.items():
                monkeypatch.setattr(owner, name, value)
        return self
