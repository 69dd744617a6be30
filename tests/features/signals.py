from functools import cache

import numpy as np
import torch

from featstore import extract
from featstore.audio.convert import resample
from featstore.compute.tensors import _takers
from featstore.features import FEATURES, reference
from featstore.features.recipes import make_recipe

RATES = [16_000, 22_050, 44_100, 48_000]
FRONTENDS = ["fft", "nnaudio"]


def signal(kind, sr, seconds=1.0):
    time = np.arange(round(sr * seconds)) / sr
    noise = np.random.default_rng(sr).standard_normal(len(time))
    tone = 0.5 * np.sin(2 * np.pi * 997 * time)
    clicks = 0.9 * (np.arange(len(time)) % (sr // 3) == 700)
    made = {
        "silence": 0 * time,
        "pure tone": tone,
        "pure clicks": clicks,
        "tone over quiet noise": tone + 1e-4 * noise,
        "clicks over quiet noise": clicks + 1e-4 * noise,
        "burst": 0.1 * noise * (1e-3 + (abs(time - 0.45 * seconds) < 0.2 * seconds)),
        "short": (0.3 * tone + 0.05 * noise)[: sr // 10],
    }
    return made[kind].astype(np.float32)


def deviations(y, sr, names=tuple(FEATURES), *, device="cpu", frontends=("fft",), **params):
    """Each part of each feature against librosa, with each of the front ends."""
    found, librosa_at = {}, cache(lambda rate: reference.Reference(resample(y, sr, rate)))
    for frontend in frontends:
        for name, ours in extract(y, sr, list(names), device=device, frontend=frontend, **params).items():
            recipe = make_recipe(name, sr, {key: value for key, value in params.items() if name in _takers(key, names)})
            for deviation in librosa_at(recipe.sr).compare(ours.cpu().numpy(), recipe):
                found[name, deviation.part, frontend] = deviation
    return found


def assert_equal_to_rounding(found, expected):
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=2e-5 * max(float(expected.abs().max()), 1))


def assert_within_tolerance(found):
    assert found
    assert {key: deviation for key, deviation in found.items() if not deviation.ok} == {}
