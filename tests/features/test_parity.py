"""Every feature against plain librosa calls."""

import os
from collections import Counter

import librosa
import numpy as np
import pytest
import soundfile
import torch

from featstore import extract
from featstore.audio.convert import resample
from featstore.dsp import blocks, chroma, constantq
from featstore.dsp.pitchscale import C1, PitchScale
from featstore.dsp.tuning import TUNINGS
from featstore.features import FEATURES, reference
from featstore.features.recipes import make_recipe, parameters_of
from tests.features.signals import FRONTENDS, RATES, assert_within_tolerance, deviations, signal
from tests.support import sound

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
ROUNDING_NOISE = ("contrast", "chroma", "tonnetz")
CHOICES = {
    "n_fft": [512, 1000],
    "frame_length": [401, 1024],
    "hop_length": [256, 1024],
    "win_length": [400, 255],
    "window": ["hamming", "boxcar", "blackman"],
    "center": [False, True],
    "pad_mode": ["constant", "reflect", "edge"],
    "n_mels": [40, 64],
    "htk": [True],
    "power": [1, 1.5],
    "norm": [None],
    "mel_norm": [None],
    "dct_type": [1, 3],
    "lifter": [22],
    "width": [3, 15],
    "order": [2],
    "eps": [1],
    "b": [0.025],
    "tuning": [None, 0.2],
    "n_bins": [40, 77],
    "n_octaves": [4, 6],
    "bins_per_octave": [12, 24],
    "linear": [True],
    "p": [1, 3],
    "roll_percent": [0.1],
    "amin": [1e-4],
    "threshold": [1e-4],
}
OWN_CHOICES = {
    "bandwidth": {"norm": [False]},
    "chroma": {"norm": [None, 1, 2]},
    "chroma-cqt": {"norm": [None, 1, 2], "fmin": [55]},
    "cqt": {"fmin": [55]},
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("sr", RATES)
@pytest.mark.parametrize("kind", ["silence", "tone over quiet noise", "clicks over quiet noise", "burst", "short"])
def test_synthetic_signals(kind, sr, device):
    assert_within_tolerance(deviations(signal(kind, sr, 0.7), sr, frontends=FRONTENDS, device=device))


@pytest.mark.parametrize("sr", RATES)
@pytest.mark.parametrize("kind", ["pure tone", "pure clicks"])
def test_noiseless_signals_match_where_librosa_is_not_measuring_rounding(kind, sr):
    y = signal(kind, sr, 0.7)
    found = deviations(y, sr, ["logmel", "mel", "mfcc", "mixed", "stft", "pcen"], frontends=FRONTENDS)
    assert_within_tolerance({key: value for key, value in found.items() if key[1] not in ROUNDING_NOISE})
    for frontend in FRONTENDS:
        values = extract(y, sr, ROUNDING_NOISE, frontend=frontend)
        assert 0 <= values["chroma"].min() <= values["chroma"].max() <= 1
        assert values["tonnetz"].abs().max() <= 1
        assert values["contrast"].isfinite().all()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("step", "names"), [(70, tuple(FEATURES)), (4, ("chroma", "tonnetz"))], ids=["values", "tunings"]
)
def test_real_recordings(real, step, names, device):
    """A few clips for every feature, and enough for the rate of tuning flips. FEATSTORE_TEST_ALL=1 takes every clip."""
    paths = sorted(path for path in real.rglob("*") if path.suffix in (".wav", ".flac"))
    paths = paths if os.environ.get("FEATSTORE_TEST_ALL") else paths[::step]
    worst, flipped = {}, Counter()
    for path in paths:
        y, sr = soundfile.read(path, dtype="float32", always_2d=True)
        found = deviations(np.ascontiguousarray(y[:, 0]), sr, names, frontends=FRONTENDS, device=device)
        flipped.update({frontend for (*_, frontend), deviation in found.items() if deviation.flipped})
        worst = {key: max(deviation, worst.get(key, deviation)) for key, deviation in found.items()}
    print(f"{len(paths)} clips; with a tuning flip: {dict(flipped)}")
    print(*(f"{key}: {deviation.error:.1e}" for key, deviation in worst.items()), sep="\n")
    assert_within_tolerance(worst)
    if len(paths) >= 50:  # fewer cannot show a rate of 2 in 100
        assert max(flipped.values(), default=0) <= 0.02 * len(paths)


@pytest.mark.parametrize("sr", [16_000, 48_000])
def test_contrast_in_valleys_too_deep_for_single_precision(sr):
    time = np.arange(round(0.7 * sr)) / sr
    loud = 0.9 * np.sin(2 * np.pi * 3000 * time) + 1e-4 * np.random.default_rng(0).standard_normal(len(time))
    for y in (loud.astype(np.float32), resample(sound(6, 1, 8000), 8000, sr)):
        assert_within_tolerance(deviations(y, sr, ["contrast"], frontends=FRONTENDS))


@pytest.mark.parametrize("sr", [13_000, 25_600, 33_400, 40_960, 96_000, 192_000])
def test_unusual_rates(sr):
    assert_within_tolerance(deviations(sound(sr, 0.61, sr), sr, ["logmel", "mixed", "tonnetz"]))


@pytest.mark.parametrize("samples", [10, 100, 511, 512, 513, 1023, 2047, 2048, 7679])
@pytest.mark.parametrize("sr", [16_000, 44_100])
def test_lengths_about_a_frame(sr, samples):
    names = ["logmel", "mfcc", "chroma", "tonnetz", "pcen", "pcen-image", "stft"]
    assert_within_tolerance(deviations(sound(1)[:samples], sr, names))


def test_a_clip_of_many_blocks():
    assert_within_tolerance(deviations(sound(2, 36) * np.linspace(0.1, 1, 36 * 16_000, dtype=np.float32), 16_000))


@pytest.mark.parametrize(
    "params",
    [
        {"n_mels": 64},
        {"n_fft": 512, "hop_length": 192, "n_mels": 40, "n_mfcc": 13, "n_bands": 4, "n_frames": 50},
        {"n_fft": 4000, "hop_length": 1024, "fmin": 100, "fmax": 6000, "quantile": 0.1, "top_db": 10},
        {"gain": 0.8, "bias": 10, "power": 0.25, "time_constant": 0.06},
    ],
)
def test_parameters(params):
    assert_within_tolerance(deviations(sound(3, 1.3, 44_100), 44_100, frontends=FRONTENDS, **params))


@pytest.mark.parametrize("name", [name for name in FEATURES if name != "mixed-hpss"])
def test_random_parameters_on_clips_of_several_lengths(name):
    rng, y = np.random.default_rng(list(name.encode())), sound(7, 1, 32_000)
    clips, known = [y[:12_288], y[5000:16_001] / 50, y[:300]], parameters_of(name)
    choices = {key: values for key, values in (CHOICES | OWN_CHOICES.get(name, {})).items() if key in known}
    for turn in range(3):
        params = {key: values[rng.integers(len(values))] for key, values in choices.items() if rng.random() < 0.6}
        recipe = make_recipe(name, 32_000, params)
        for clip, ours in zip(clips, extract(clips, 32_000, name, frontend=FRONTENDS[turn % 2], **params), strict=True):
            found = reference.Reference(resample(clip, 32_000, recipe.sr)).compare(ours.numpy(), recipe)
            assert found
            assert [each for each in found if not each.ok] == [], (params, len(clip))


@pytest.mark.filterwarnings("ignore:n_fft=")
@pytest.mark.parametrize("sr", [16_000, 40_960])
def test_the_banks_at_other_tunings(sr):
    y, indices = sound(4, 0.5, sr), list(range(0, 100, 9))
    tunings, batch = torch.tensor(indices), torch.from_numpy(y).expand(len(indices), -1)
    magnitudes = constantq.constant_q(batch, None, PitchScale(sr, 512, C1, 252, 36), tunings).values
    centroids = chroma.tonal_centroid(chroma.of_constant_q(magnitudes, 36, C1, 12, 0))
    power = blocks.of_values(extract(batch, sr, "stft") ** 2)
    pitches = chroma.normalised(chroma.of_spectrum(power, sr, 2048, tunings).joined(), np.inf)
    for index, centroid, pitch in zip(indices, centroids, pitches, strict=True):
        np.testing.assert_allclose(centroid.T, librosa.feature.tonnetz(y=y, sr=sr, tuning=TUNINGS[index]), atol=1e-4)
        np.testing.assert_allclose(pitch.T, librosa.feature.chroma_stft(y=y, sr=sr, tuning=TUNINGS[index]), atol=1e-4)


@pytest.mark.parametrize("name", FEATURES)
def test_the_comparison_notices_a_wrong_value(name):
    y = sound(5)
    wrong = extract(y, 16_000, name).numpy() * 1.02
    found = reference.Reference(y).compare(wrong, make_recipe(name, 16_000, {}))
    assert not any(deviation.ok or deviation.noiseless for deviation in found)
