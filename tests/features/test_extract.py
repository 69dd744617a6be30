"""``featstore.extract``: shapes, batches and bad input."""

import numpy as np
import pytest
import torch
from scipy.ndimage import median_filter

from featstore import AudioError, FeatstoreError, UsageError, extract
from featstore.compute import engine
from featstore.dsp import frontends, median
from featstore.features import FEATURES
from tests.features.signals import FRONTENDS, assert_equal_to_rounding, signal
from tests.support import SR, sound

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("frontend", FRONTENDS)
@pytest.mark.parametrize("sr", [16_000, 96_000])
def test_a_batch_equals_its_clips_one_at_a_time(sr, frontend, device):
    sizes = [16_000, 15_871, 15_360, 14_001, 13_825, 300, 280]
    clips = [sound(size, 1)[:size] * 10.0 ** -(i % 3) for i, size in enumerate(sizes)]
    clips += [signal("silence", SR, 0.9), signal("burst", SR, 0.95)]
    options = {"frontend": frontend, "device": device}
    ragged = extract(clips, sr, list(FEATURES), **options)
    stacked = extract(np.stack([clip[:13_000] for clip in clips[:4]]), sr, list(FEATURES), **options)
    for name in FEATURES:
        for clip, found in zip(clips, ragged[name], strict=True):
            assert_equal_to_rounding(found, extract(clip, sr, name, **options))
        for clip, found in zip(clips[:4], stacked[name], strict=True):
            assert_equal_to_rounding(found, extract(clip[:13_000], sr, name, **options))


def test_many_batches_keep_their_order_and_the_thread_count():
    clips, threads = np.stack([sound(seed, 3) for seed in range(60)]).reshape(3, 20, -1), torch.get_num_threads()
    found = extract(clips, SR, "logmel")
    assert found.shape == (3, 20, 94, 128)
    assert_equal_to_rounding(
        found, torch.stack([torch.stack([extract(y, SR, "logmel") for y in row]) for row in clips])
    )
    assert torch.get_num_threads() == threads


def test_shapes():
    shapes = {name: tuple(value.shape) for name, value in extract(sound(0, 10), SR, list(FEATURES)).items()}
    bins = {"logmel": 128, "mel": 128, "mfcc": 40, "chroma": 12, "contrast": 7, "tonnetz": 6, "pcen": 128, "stft": 1025}
    bins |= {"mfcc-delta": 40, "cqt": 84, "chroma-cqt": 12}
    bins |= dict.fromkeys(["centroid", "bandwidth", "rolloff", "flatness", "rms", "zcr"], 1)
    expected = {name: (313, width) for name, width in bins.items()}
    assert shapes == {**expected, "mixed": (193,), "mixed-hpss": (193,), "pcen-image": (128, 128)}


def test_any_sample_type_gives_the_same_float32():
    y = sound(0)
    frozen = y.copy()
    frozen.flags.writeable = False
    whole = (y * 32768).astype(np.int16)
    for audio in (
        y.astype(float),
        whole,
        whole.astype(np.int32) << 16,
        y.astype(">f4"),
        frozen,
        y[::-1].copy()[::-1],
        torch.tensor(y),
    ):
        assert torch.equal(extract(audio, SR), extract(y, SR))
    assert torch.equal(extract([whole, y], SR)[0], extract([y, y], SR)[0])
    np.testing.assert_array_equal(y, sound(0))


def test_one_channel_of_interleaved_audio_gives_what_its_copy_gives():
    channel = torch.from_numpy(np.stack([sound(0, 1), sound(1, 1)], 1))[:, 0]
    options = {"feature": ["zcr", "rms", "stft"], "center": False}
    torch.testing.assert_close(extract(channel, SR, **options), extract(channel.contiguous(), SR, **options))


def test_a_gradient_is_never_cut_in_silence():
    tracked = torch.tensor(sound(0), requires_grad=True)
    for audio in (tracked, [tracked]):
        with pytest.raises(UsageError, match=r"nn\.Extract"):
            extract(audio, SR, "logmel")
    with torch.no_grad():
        assert torch.equal(extract(tracked, SR), extract(sound(0), SR))


def test_results_feed_a_model_under_autocast_and_other_defaults():
    expected = extract(sound(0), SR, "logmel")
    torch.set_default_dtype(torch.float64)
    try:
        with torch.autocast("cpu"):
            found = [extract(sound(0), SR, "logmel"), extract([sound(0)], SR, "logmel")[0]]
    finally:
        torch.set_default_dtype(torch.float32)
    for values in found:
        assert torch.equal(values, expected)
        torch.nn.Linear(128, 1)(values).sum().backward()


def test_features_asked_for_together_share_one_stft(monkeypatch):
    sizes, fft = [], frontends.FRONTENDS["fft"]
    counted = fft._replace(transform=lambda *given: sizes.append(given[-1].n_fft) or fft.transform(*given))
    monkeypatch.setitem(frontends.FRONTENDS, "fft", counted)
    extract(sound(0), SR, ["mixed", "mel", "mfcc", "chroma", "contrast", "tonnetz", "pcen", "stft"])
    assert sizes == [2048]


@pytest.mark.parametrize("size", [16, 17, 31, 100])
def test_sliding_median(size):
    x = np.random.default_rng(size).integers(0, 50, (2, size, 3)).astype(np.float32)
    padded = torch.from_numpy(x)[:, median.window_positions(0, size, torch.tensor(size))]
    np.testing.assert_array_equal(median.sliding_median(padded)[:, :size], median_filter(x, (1, 31, 1), mode="reflect"))


def test_a_batch_is_halved_until_it_fits(monkeypatch):
    clips = [sound(seed)[: 8000 - 200 * seed] for seed in range(7)]
    expected = extract(clips, SR, ["logmel", "mixed"])
    analyse, room = engine.analyse, 2

    def cramped(y, *rest):
        if len(y) > room:
            raise torch.OutOfMemoryError
        return analyse(y, *rest)

    monkeypatch.setattr(engine, "analyse", cramped)
    for name, values in extract(clips, SR, ["logmel", "mixed"]).items():
        for found, wanted in zip(values, expected[name], strict=True):
            assert_equal_to_rounding(found, wanted)
    room = 0
    with pytest.raises(FeatstoreError, match="does not fit"):
        extract(clips, SR)


@pytest.mark.parametrize("name", FEATURES)
@pytest.mark.parametrize("value", [np.nan, -np.nan, np.inf, 1e30])
def test_one_bad_sample_is_noticed(name, value):
    clips = np.stack([sound(seed, 6) for seed in range(2)])
    clips[0, 777] = value
    with pytest.raises(AudioError, match="NaN"):
        extract(clips, SR, name)


@pytest.mark.parametrize(
    ("audio", "options", "error", "message"),
    [
        (np.zeros(0), {}, AudioError, "no samples"),
        (np.full(999, np.nan), {}, AudioError, "NaN"),
        ([np.zeros(999), np.full(999, np.inf)], {}, AudioError, "NaN"),
        (np.zeros((999, 2)), {}, AudioError, "Transpose"),
        (np.zeros(999, np.uint8), {}, AudioError, "uint8"),
        ("a.wav", {}, AudioError, "array or tensor"),
        (np.zeros(999), {"sr": 8000}, AudioError, "8000 Hz, but 'mixed' needs more than 12800 Hz"),
        (np.zeros(999), {"sr": 0}, UsageError, "sr is 0"),
        (np.zeros(999), {"feature": "mfc"}, UsageError, "Choose from logmel"),
        (np.zeros(999), {"mels": 3}, UsageError, "no parameter 'mels'"),
        (np.zeros(999), {"n_mels": 64.5}, UsageError, "whole number"),
        (np.zeros(999), {"n_mels": 20}, UsageError, "cannot exceed n_mels"),
        (np.zeros(999), {"hop_length": 160}, UsageError, "multiple of 64"),
        (np.zeros(999), {"win_length": 4096}, UsageError, "cannot exceed n_fft"),
        (np.zeros(999), {"feature": "cqt", "fmin": 1, "n_bins": 2}, UsageError, "fmin is 1, too low"),
        (np.zeros(999), {"window": np.hanning(2048)}, UsageError, "must be one of hann"),
        (np.zeros(999), {"frontend": "x"}, UsageError, "front end"),
        (np.zeros(999), {"device": "tpu"}, UsageError, "no device"),
    ],
)
def test_bad_input(audio, options, error, message):
    with pytest.raises(error, match=message):
        extract(audio, **{"sr": SR, **options})
