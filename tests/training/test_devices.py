"""The branches that only CUDA takes, with real values on the CPU and stand-ins for CUDA's own calls."""

import gc
import threading
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import featstore
import train
from train.neural import graphs, stream
from train.neural.devices import on_device
from train.neural.trials import Trials

pytestmark = pytest.mark.usefixtures("no_report")


def test_on_device_names_the_gpu_and_leaves_cuda_alone_for_the_cpu(monkeypatch):
    selected = []
    monkeypatch.setattr(torch.cuda, "device", lambda device: nullcontext(selected.append(device)))
    with on_device(torch.device("cuda:1")), on_device(torch.device("cpu")):
        assert selected == [torch.device("cuda:1")]


def test_every_thread_selects_its_device_before_it_computes(monkeypatch):
    state, seen = threading.local(), set()

    @contextmanager
    def selecting(_):
        state.depth = getattr(state, "depth", 0) + 1
        yield
        state.depth -= 1

    def note(*_):
        seen.add((threading.current_thread() is threading.main_thread(), getattr(state, "depth", 0) > 0))

    class Noting(stream.Buffer):
        __init__ = note

    values = np.random.default_rng(0).standard_normal((60, 8, 16))
    values[50:, :, :4] += 5
    featstore.from_arrays("fan.zarr", "own", values, labels=[0] * 50 + [1] * 10)
    monkeypatch.setattr("featstore.internal.devices.on_device", selecting)
    monkeypatch.setattr(stream, "Buffer", Noting)
    monkeypatch.setattr(Trials, "close", note)
    options = {"feature": "own", "epochs": 1, "memory": 0.02, "device": "cpu"}
    with torch.nn.modules.module.register_module_forward_pre_hook(note):
        train.run_classifier("fan.zarr", **options)
        scores = train.score(train.run("fan.zarr", **options).folder, "fan.zarr", device="cpu")
    assert any(verdict.where for verdict in scores.verdicts)
    assert seen == {(True, True), (False, True)}


def test_a_graphed_step_takes_each_batch_once_on_its_own_devices_streams(monkeypatch):
    total, capturing, devices, replays = torch.zeros(()), [], [], []

    def step(rows, tags):
        def kernels():
            total.add_((rows * tags).sum())

        if capturing:  # a capture records the kernels with their tensors, and does not run them
            assert not gc.isenabled()
            capturing[0].replay = lambda: (replays.append(len(rows)), kernels())
        else:
            kernels()

    @contextmanager
    def capture(graph, **_):
        capturing.append(graph)
        yield
        capturing.clear()

    def stream_on(device=None):
        devices.append(device)
        return SimpleNamespace(wait_stream=lambda _: None)

    stand_ins = {"Stream": stream_on, "current_stream": stream_on, "stream": nullcontext}
    for name, stand_in in (stand_ins | {"graph": capture, "CUDAGraph": SimpleNamespace}).items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    graphed = graphs.Graphed(step, torch.device("cpu"))
    batches = [(torch.arange(size) + float(n), torch.full((size,), n)) for n, size in enumerate([4, 4, 3] * 5)]
    for batch in batches:
        graphed(*batch)
    assert total == sum((rows * tags).sum() for rows, tags in batches)
    assert (sorted(replays), set(devices), gc.isenabled()) == ([3] * 2 + [4] * 7, {torch.device("cpu")}, True)
