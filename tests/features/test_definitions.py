"""What it takes to add a feature, and defaults and warnings that come from a feature's own class."""

import logging
import sys
from pathlib import Path

import librosa
import numpy as np
import pytest

import featstore
from featstore import UsageError, extract
from featstore.compute import tensors
from featstore.dsp.layout import Frames, lengths_of
from featstore.features import FEATURES
from featstore.features.feature import Feature
from featstore.features.recipes import make_recipe
from tests.support import SR, sound, write


class Level(Feature):
    """It has no hop length, no numeric parameter and no reference."""

    statistic: str = "rms"
    decibels: bool = False
    vector = True

    def compute(self, batch):
        rms = (batch.y.square().sum(1, keepdim=True) / lengths_of(batch.y, batch.lengths)).sqrt()
        level = rms if self.statistic == "rms" else batch.y.abs().amax(1, keepdim=True)
        return Frames((20 * level.log10() if self.decibels else level)[:, None], None)


@pytest.fixture
def level(monkeypatch):
    monkeypatch.setitem(sys.modules, "featstore.features.level", sys.modules[__name__])
    monkeypatch.setitem(FEATURES, "level", "level:Level")


def test_a_new_feature_is_extracted(level):
    clips = [sound(0), sound(1, 0.45)]
    np.testing.assert_allclose(np.concatenate(extract(clips, SR, "level")), [np.std(y) for y in clips], 1e-3)
    peak = extract(clips[0], SR, "level", statistic="peak", decibels=True)
    np.testing.assert_allclose(peak, [20 * np.log10(abs(clips[0]).max())], 1e-5)
    with pytest.raises(UsageError, match="must be true or false"):
        extract(clips[0], SR, "level", decibels="perhaps")


def test_a_new_feature_is_built_verified_and_plotted(level, shell):
    clips = {f"{seed}.wav": sound(seed) for seed in range(3)}
    for name, y in clips.items():
        write(f"pump/{name}", y)
    settings = "--set level.statistic=peak --set level.decibels=true"
    ran = shell(f"featstore build --root pump --features level --device cpu {settings}")
    assert ran.code == 0, ran.err
    store = featstore.open("pump.zarr")
    assert store.recipe("level").params == {"statistic": "peak", "decibels": True}
    found = {Path(clip.path).name: store.read(clip, "level").item() for clip in store.clips()}
    assert found == pytest.approx({name: 20 * np.log10(abs(y).max()) for name, y in clips.items()}, 1e-5)
    assert featstore.build("pump", device="cpu").cached == 3
    verified = featstore.verify("pump.zarr")
    assert (verified.ok, verified.values, verified.checks) == (True, 3, [])
    assert shell("featstore verify pump.zarr").code == 0
    assert featstore.plot("pump.zarr").read_bytes().startswith(b"\x89PNG")


def test_a_recipe_holds_an_optional_parameter_only_where_it_is_set():
    released = {"n_fft": 1024, "hop_length": 512, "n_mels": 128, "fmin": 0.0, "fmax": None}
    assert make_recipe("logmel", SR, {"center": "true", "pad_mode": "reflect"}).params == released
    assert make_recipe("logmel", SR, {"htk": "true", "norm": "none"}).params == released | {"htk": True, "norm": None}
    assert make_recipe("tonnetz", SR, {}).params == {"hop_length": 512}
    with pytest.raises(UsageError, match="window is 'han', but must be one of hann, hamming"):
        make_recipe("logmel", SR, {"window": "han"})


def test_optional_parameters_are_built_kept_and_reset(shell):
    for seed in range(2):
        write(f"pump/{seed}.wav", sound(seed))
    build = "featstore build --root pump --features centroid --device cpu"
    assert shell(build).code == 0
    usual = featstore.open("pump.zarr").recipe("centroid")
    assert shell(f"{build} --set centroid.center=false --set centroid.window=hamming").code == 0
    assert featstore.build("pump", device="cpu").cached == 2
    store = featstore.open("pump.zarr")
    expected = librosa.feature.spectral_centroid(y=sound(0), sr=SR, center=False, window="hamming")
    np.testing.assert_allclose(store.read(store.clips()[0], "centroid"), expected.T, 1e-4)
    assert featstore.verify("pump.zarr").ok
    assert featstore.plot("pump.zarr").read_bytes().startswith(b"\x89PNG")
    assert shell(f"{build} --set centroid.center=true --set centroid.window=hann").code == 0
    assert featstore.open("pump.zarr").recipe("centroid") == usual


def test_a_main_parameter_hides_an_optional_one_of_its_name():
    found = extract(sound(0), SR, ["mel", "pcen"], power=0.25)
    np.testing.assert_array_equal(found["mel"], extract(sound(0), SR, "mel"))
    np.testing.assert_array_equal(found["pcen"], extract(sound(0), SR, "pcen", power=0.25))


def test_stft_hops_a_quarter_of_n_fft_as_librosa_does():
    y = sound(0, 10)
    found, expected = extract(y, SR, feature="stft", n_fft=1024), abs(librosa.stft(y, n_fft=1024)).T
    assert found.shape == (626, 513)
    np.testing.assert_allclose(found, expected, atol=1e-4 * expected.max())


def test_empty_mel_bands_are_warned_of_once(caplog):
    tensors._warn_once.cache_clear()
    for sr in (SR, 96_000, 96_000):
        extract(sound(0), sr, "logmel")
    (record,) = caplog.records
    assert record.levelno == logging.WARNING
    assert "logmel: 7 of its 128 mel bands are empty at 96000 Hz" in record.getMessage()


@pytest.mark.filterwarnings("ignore:Empty filters")
@pytest.mark.parametrize("sr", [16_000, 44_100, 96_000, 192_000])
@pytest.mark.parametrize(
    "params",
    [
        {"n_fft": 1024, "n_mels": 128},
        {"n_fft": 256, "n_mels": 128},
        {"n_fft": 2048, "n_mels": 600},
        {"n_fft": 400, "n_mels": 80, "fmin": 50, "fmax": 4000},
    ],
)
def test_the_count_of_empty_bands_is_librosas(sr, params):
    empty = np.count_nonzero(~librosa.filters.mel(sr=sr, **params).any(1))
    warning = make_recipe("logmel", sr, params).feature.warning
    assert (int(warning.split()[0]) if warning else 0) == empty
