"""No parameters, and no run of requests, can take memory without limit."""

import tracemalloc

import pytest
import torch

from featstore import extract
from featstore.compute.engine import Engine
from featstore.compute.selfcheck import check_once
from featstore.dsp import frontends, tables
from featstore.features.recipes import make_recipe
from tests.features.signals import FRONTENDS, assert_within_tolerance, deviations
from tests.support import SR, sound

LARGEST = {"n_fft": 65_536, "hop_length": 1024}


@pytest.fixture(autouse=True)
def _empty_cache(monkeypatch):
    monkeypatch.setattr(tables, "_cache", {})


def cached_bytes():
    return sum(tensor.nbytes for _, tensors in tables._cache.values() for tensor in tensors)


@pytest.mark.parametrize("n_fft", [4098, 65_536])
def test_long_transforms_match_librosa_without_nnaudios_kernels(n_fft, monkeypatch):
    monkeypatch.setattr(frontends, "_stft_layer", None)
    names = ["logmel", "stft", "chroma", "contrast"]
    assert_within_tolerance(deviations(sound(0, 5), SR, names, frontends=["nnaudio"], n_fft=n_fft, hop_length=16_384))


@pytest.mark.parametrize("frontend", FRONTENDS)
@pytest.mark.parametrize(
    ("name", "sr", "params"),
    [("mel", SR, {**LARGEST, "n_mels": 2048}), ("chroma", SR, LARGEST), ("tonnetz", 768_000, {"hop_length": 64})],
)
def test_the_largest_tables_are_made_within_the_size_of_the_cache(name, sr, params, frontend):
    extract(sound(0), SR, name, frontend=frontend)  # imports are slow under tracemalloc
    tracemalloc.start()
    try:
        extract(sound(0, 0.01), sr, name, frontend=frontend, **params)
        assert tracemalloc.get_traced_memory()[1] < tables.MAX_BYTES
    finally:
        tracemalloc.stop()


def test_requests_with_ever_new_parameters_do_not_fill_the_memory(monkeypatch):
    monkeypatch.setattr(tables, "MAX_BYTES", 16 << 20)
    y, sizes = sound(0), []
    first = extract(y, SR, "chroma", frontend="nnaudio", n_fft=1024)
    for step in range(6):
        extract(y, SR + step, "chroma", frontend="nnaudio", n_fft=1024, hop_length=256 + step)
        sizes.append(cached_bytes())
    assert 8 << 20 < max(sizes) <= 16 << 20
    assert torch.equal(extract(y, SR, "chroma", frontend="nnaudio", n_fft=1024), first)
    for step in range(tables.MAX_ENTRIES + 1):
        extract(y[:100], SR, "stft", n_fft=16 + 2 * step)
    assert len(tables._cache) <= tables.MAX_ENTRIES


@pytest.mark.parametrize(
    ("name", "params", "most"), [("stft", LARGEST, 96), ("chroma", LARGEST, 16), ("mixed", {}, 192)]
)
def test_very_short_clips_count_for_a_whole_frame_and_their_filters(name, params, most):
    engine = Engine([make_recipe(name, SR, params)], torch.device("cpu"))
    assert max(map(len, engine.batches([10] * 5000))) == most


def test_the_first_use_check_keeps_to_one_batch(monkeypatch):
    sizes, compute = [], Engine.compute
    monkeypatch.setattr(Engine, "compute", lambda self, y, *rest: sizes.append(y.numel()) or compute(self, y, *rest))
    engine = Engine([make_recipe("mel", SR, {"n_fft": 256, "hop_length": 4, "n_mels": 2048})], torch.device("cpu"))
    check_once(engine)
    assert sizes == [engine.batch_samples]
