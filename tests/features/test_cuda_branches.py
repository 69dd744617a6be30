"""The branches that only CUDA takes, with real values on the CPU."""

import numpy as np
import pytest
import torch

import featstore
from featstore import extract
from featstore.compute import fastest
from featstore.compute.engine import Engine
from featstore.dsp import spectrum
from featstore.dsp.framing import Framing
from featstore.features import FEATURES
from featstore.features.recipes import make_recipe
from tests.features.signals import FRONTENDS, assert_equal_to_rounding, assert_within_tolerance, deviations, signal
from tests.features.stand_in_cuda import StandInCuda
from tests.support import SR, sound, write_many

SECOND_GPU = torch.device("cuda", 1)


@pytest.fixture
def cuda(monkeypatch):
    return StandInCuda().install(monkeypatch)


def engine_for(name, device=SECOND_GPU, **params):
    return Engine([make_recipe(name, SR, params)], device, "fft")


@pytest.mark.parametrize("kind", ["silence", "tone over quiet noise", "burst"])
def test_values_match_librosa(kind, cuda):
    assert_within_tolerance(deviations(signal(kind, SR), SR, device="cuda:1", frontends=FRONTENDS))
    assert cuda.contexts == {1}


@pytest.mark.parametrize(("seconds", "chosen"), [(2, "fft"), (1.05, "nnaudio"), (0.5, "nnaudio")])
def test_a_card_gets_the_faster_front_end_and_is_timed_once(seconds, chosen, cuda, monkeypatch):
    recipes = [make_recipe("logmel", SR, {})]
    monkeypatch.setattr(fastest, "_seconds", lambda name, _: {"fft": 1, "nnaudio": seconds}[name])
    assert Engine(recipes, SECOND_GPU).frontend == chosen
    fastest._remembered.cache_clear()  # as in the next process
    monkeypatch.setattr(fastest, "_seconds", None)
    assert Engine(recipes, SECOND_GPU).frontend == chosen


def test_one_large_block_equals_the_small_blocks_of_a_cpu(monkeypatch):
    clips = torch.from_numpy(np.stack([sound(seed, 12) for seed in range(3)]))
    expected = extract(clips, SR, list(FEATURES))
    assert len(spectrum.frames(clips, None, Framing()).spans) > 1
    StandInCuda().install(monkeypatch)
    assert len(spectrum.frames(clips, None, Framing()).spans) == 1
    for name, found in extract(clips, SR, list(FEATURES), device="cuda:1", frontend="fft").items():
        assert_equal_to_rounding(found, expected[name])


def test_workers_take_clips_through_pinned_buffers_and_two_streams(monkeypatch):
    floats = [sound(seed, 1)[: 16_000 - 1500 * seed] for seed in range(8)]
    whole = [(clip * 32768).astype(np.int16) for clip in floats]
    names = ["logmel", "mixed", "tonnetz"]
    expected = {name: [extract(clip, SR, name) for clip in floats] for name in names}
    cuda = StandInCuda().install(monkeypatch)
    engine = Engine([make_recipe(name, SR, {}) for name in names], SECOND_GPU, "fft")
    for clips in engine.map(engine, [floats, whole, [*whole[:3], *floats[3:]]] * 2):
        for position, values in enumerate(clips):
            for name, found in zip(names, values, strict=True):
                assert_equal_to_rounding(torch.from_numpy(found), torch.atleast_2d(expected[name][position]))
    assert {((6, 16_000), torch.int16), ((6, 16_000), torch.float32), ((2, 7000), torch.int16)} <= set(cuda.pinned)
    assert len(cuda.used_streams) == 2
    assert cuda.recorded == cuda.used_streams
    assert cuda.contexts == {1}


def test_a_build_on_the_second_gpu_verifies_and_leaves_the_first_alone(cuda, monkeypatch):
    write_many("pump", 5)
    assert featstore.build("pump", device="cuda:1").extracted == 5
    assert cuda.pinned
    assert cuda.contexts == {1}
    assert featstore.verify("pump.zarr").ok


def test_batches_follow_the_free_memory_up_to_4_gib(cuda):
    sizes = {}
    for cuda.free in (0, 3 << 29, 3 << 30, 6 << 30, 80 << 30):
        engine = engine_for("mixed")
        batches = engine.batches([160_000] * 1040)
        assert sorted(position for batch in batches for position in batch) == list(range(1040))
        sizes[cuda.free >> 29] = max(map(len, batches))
    assert sizes == {0: 1, 3: 26, 6: 52, 12: 104, 160: 104}
    assert engine_for("mixed-hpss").batch_samples == engine.batch_samples // 2


def test_a_gpu_accepts_more_padding_than_a_cpu(cuda):
    lengths = [6000, 10_000, 4000, 9000]
    assert engine_for("logmel").batches(lengths) == [[1, 3, 0], [2]]
    assert engine_for("logmel", torch.device("cpu")).batches(lengths) == [[1, 3], [0], [2]]
