"""Builds on the worker processes of this machine."""

import signal
from contextlib import closing
from pathlib import Path
from unittest.mock import Mock

import psutil
import pytest
import torch

import featstore
from featstore import UsageError
from featstore.audio.files import AudioFile
from featstore.datasets.recording import Recording
from featstore.features.own import DEFINED
from featstore.internal.processes import Processes, WorkerDiedError
from featstore.pipeline import local
from tests.support import assert_same, build, contents, counts, sound, write, write_many


def recording(size):
    return Recording((AudioFile("a.wav", "a.wav", None, "stamp", size),), "fan", "id_00", "normal")


def test_workers_give_the_same_stores_and_name_a_broken_file():
    for machine in ("fan", "pump"):
        write_many(f"data/{machine}/id_00/normal", 5)
    write("data/fan/id_02/normal/long.wav", sound("long", 130))  # enough rows for the worker to write them itself
    Path("data/pump/id_00/normal/broken.wav").write_bytes(b"RIFF")
    before = set(psutil.Process().children())

    def peaks(y, sr):
        print("a user's output must not get into the answers")
        return y.amax(1, keepdim=True)

    alone, spread = (build("data", f"on-{n}", features=["logmel", peaks], workers=n) for n in (1, 2))
    assert counts(alone) == counts(spread) == (23, 0, 0, 1)
    assert spread.stores[1].failures == alone.stores[1].failures
    for store in ("fan.zarr", "pump.zarr"):
        assert_same(contents(f"on-2/{store}"), contents(f"on-1/{store}"))
        assert not Path("on-2", store, ".drafts").exists()
    assert set(psutil.Process().children()) <= before


def test_a_worker_passes_on_errors_and_its_death_is_noticed():
    processes = Processes(1, 1, "json")
    try:
        with pytest.raises(ValueError, match="invalid literal"):
            processes.call(int, "x")
        assert list(processes.map(abs, range(-3, 0))) == [3, 2, 1]
        with pytest.raises(WorkerDiedError, match="signal 9"):
            processes.call(signal.raise_signal, signal.SIGKILL)
    finally:
        processes.close()


@pytest.mark.parametrize(
    ("files", "cores", "gigabytes", "expected"),
    [(100, 64, 256, 1), (100_000, 64, 256, 64), (100_000, 64, 9, 8), (100_000, 1, 256, 1)],
)
def test_the_default_suits_the_work_the_cores_and_the_memory(monkeypatch, files, cores, gigabytes, expected):
    monkeypatch.setattr(local, "_allowed_cores", lambda: cores)
    monkeypatch.setattr(local, "_free_memory", lambda: gigabytes << 30)
    assert local.default_processes([recording(320_000)] * files) == expected


def test_one_very_long_recording_is_not_left_to_one_core(monkeypatch):
    monkeypatch.setattr(local, "_allowed_cores", lambda: 64)
    assert local.default_processes([recording(8 << 30), *[recording(320_000)] * 2000]) == 1


def test_each_gpu_gets_as_many_processes_as_its_free_memory_holds(monkeypatch):
    monkeypatch.setattr(local, "resolve_device", lambda name: torch.device(name if ":" in name else "cuda:0"))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda card: ([13 << 30, 2 << 30][card], 80 << 30))
    assert local.gpu_slots("auto") == ["cuda:0", "cuda:1", "cuda:0"]
    assert local.gpu_slots("cuda:1") == ["cuda:1"]


@pytest.mark.parametrize(
    "options", [{"workers": 0}, {"workers": 1.5}, {"workers": 2, "scheduler": "tcp://127.0.0.1:1"}]
)
def test_a_wrong_number_of_workers_is_refused(options):
    with pytest.raises(UsageError, match="--workers"):
        featstore.build("nowhere", **options)


def test_a_file_in_the_current_folder_does_not_replace_a_workers_modules():
    Path("signal.py").write_text("def lowpass(y): ...")
    with closing(Processes(1, 1, "json")) as processes:
        assert processes.call(abs, -1) == 1


def test_an_annotation_that_only_a_type_checker_knows(monkeypatch):
    def peaks(y: Tensor, sr: int, parts: int | None = None) -> Tensor:  # noqa: F821
        return y.unflatten(1, (parts, -1)).amax(2)

    monkeypatch.setitem(DEFINED, "peaks", None)  # so that it is taken out again
    write_many("pump", 2)
    build(features=[peaks], params={"peaks": {"parts": 4}})
    assert featstore.info("pump.zarr")["features"]["peaks"]["width"] == 4
    monkeypatch.setattr(local, "Processes", lambda *_: Mock(count=2))
    with pytest.raises(UsageError, match="from __future__ import annotations"):
        build(features=[peaks], params={"peaks": {"parts": 2}}, workers=2, device="cpu")
