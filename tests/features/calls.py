"""Random calls of each function that ``featstore.librosa`` computes, and how far the result may lie from librosa's."""

import numpy as np

from tests.support import sound

_LEADING = [(), (), (), (1,), (2,), (2, 3)]
_STFT = {
    "n_fft": [256, 400, 512, 1024, 1025, 4096],
    "hop_length": [64, 128, 160, 256, 441, 1024],
    "win_length": [None, 200, 255],
    "window": ["hamming", "blackmanharris", "ones", ("kaiser", 4.0)],
    "center": [False, True],
    "pad_mode": ["reflect", "edge", "constant"],
}
_RATE = {"sr": [16_000, 22_050, 32_000.0, 44_100, np.int64(48_000)]}
_MEL = {"n_mels": [23, 40, 80], "fmin": [20, 133.3], "fmax": [None, 4000, 7600], "htk": [True], "power": [1, 2.0, 1.5]}
_DB = {"ref": [np.max, 0.01, np.float32(3), 0], "amin": [1e-3, 1e-12], "top_db": [None, 0, 30.0]}
_NORM = {"norm": [None, 1, 2, 3.5]}
_PITCH = {"hop_length": [128, 256, 1024], "fmin": [27.5, 41.0], "tuning": [None, 0.0, 0.25, -0.37]}
_CHROMA_CQT = _PITCH | {"n_octaves": [3, 6], "bins_per_octave": [12, 24, None], "threshold": [None, 1e-3]}
_FRAMES = {"frame_length": [255, 400, 1024], "hop_length": [100, 128, 1000], "center": [False]}

# By function: the arguments that can hold its input, and values for its options.
CALLS = {
    "stft": (["y"], _STFT),
    "cqt": (["y"], _RATE | _PITCH | {"n_bins": [7, 60, 76], "bins_per_octave": [12, 19, 24]}),
    "power_to_db": (["S"], _DB),
    "amplitude_to_db": (["S"], _DB),
    "pcen": (
        ["S"],
        _RATE
        | {"hop_length": [160], "gain": [0, 0.8], "bias": [0.1, 10], "power": [0.25, 1], "time_constant": [0.06, 5]}
        | {"eps": [1e-3], "b": [0.025, 1], "axis": [0, -2]},
    ),
    "effects.harmonic": (
        ["y"],
        {"margin": [3, 8.0], "n_fft": [1024, 1001], "hop_length": [100, 256], "pad_mode": ["reflect"]},
    ),
    "feature.melspectrogram": (["y", "S"], _RATE | _STFT | _MEL | {"norm": [None]}),
    "feature.mfcc": (
        ["y", "S"],
        _RATE
        | _STFT
        | _MEL
        | {"n_mfcc": [1, 13], "dct_type": [1, 3], "norm": [None], "lifter": [22], "mel_norm": [None]},
    ),
    "feature.delta": (["data"], {"width": [3, 5, 11], "order": [1, 2], "axis": [-2]}),
    "feature.chroma_stft": (["y", "S"], _RATE | _STFT | _NORM | {"n_fft": [1024, 4000], "tuning": [0.0, -0.21]}),
    "feature.chroma_cqt": (["y", "y", "C"], _RATE | _CHROMA_CQT | _NORM),
    "feature.tonnetz": (["y", "chroma"], _RATE | _CHROMA_CQT),
    "feature.spectral_contrast": (
        ["y", "S"],
        _RATE | _STFT | {"fmin": [220, 250.5], "n_bands": [1, 4], "quantile": [0.1, 0.5], "linear": [True]},
    ),
    "feature.spectral_centroid": (["y", "S"], _RATE | _STFT),
    "feature.spectral_bandwidth": (["y", "S"], _RATE | _STFT | {"norm": [False], "p": [1, 3]}),
    "feature.spectral_rolloff": (["y", "S"], _RATE | _STFT | {"roll_percent": [0.01, 0.5, 0.99]}),
    "feature.spectral_flatness": (["y", "S"], _STFT | {"amin": [1e-3], "power": [1, 3.0]}),
    "feature.rms": (["y", "S"], _FRAMES | {"pad_mode": ["reflect", "edge"]}),
    "feature.zero_crossing_rate": (["y"], _FRAMES | {"threshold": [0.01]}),
}


def _pick(rng, choices):
    return choices[rng.integers(len(choices))]


def _audio(rng, leading, size):
    """Channels at very different levels, so that it matters what they share. Some have a silent stretch."""
    channels = [sound(int(rng.integers(1000)), 1)[:size] * 10 ** rng.uniform(-4, 0) for _ in np.ndindex(leading)]
    y = np.reshape(channels, (*leading, size))
    y[..., size // 2 :] *= rng.random() < 0.8
    return y


def draw(name, seed):
    """The keywords of one call."""
    rng = np.random.default_rng([seed, *name.encode()])
    sources, options = CALLS[name]
    source, leading = _pick(rng, sources), _pick(rng, _LEADING)
    call = {key: _pick(rng, values) for key, values in options.items() if rng.random() < 0.4}
    if source == "y":
        # librosa's harmonic is slow, and SciPy's median reads beyond an axis of very few frames.
        sizes = [8192, 9001] if name == "effects.harmonic" else [700, 4096, 9001, 12_288, 16_000]
        data = _audio(rng, leading[:1] if name == "effects.harmonic" else leading, _pick(rng, sizes))
    else:
        n_fft = call.get("frame_length", call.get("n_fft", 2048))
        bins = _pick(rng, [12, 36]) if source == "chroma" else 100 if source != "S" else n_fft // 2 + 1
        data = rng.random((*leading, bins, _pick(rng, [1, 12, 40]))) ** 6 * 10 ** rng.uniform(-6, 2, (*leading, 1, 1))
    data = data.astype(_pick(rng, [np.float32] * 7 + [np.float64]), _pick(rng, "CF"))
    return {source: data[..., ::-1] if rng.random() < 0.1 else data, **call}


def assert_close(name, call, ours, theirs):
    assert (type(ours), ours.shape, ours.dtype) == (type(theirs), theirs.shape, theirs.dtype)
    per_channel = (-1,) if name == "effects.harmonic" else (-2, -1)
    peak, error = np.abs(theirs).max(per_channel, keepdims=True), np.abs(ours - theirs)
    if name == "feature.spectral_rolloff":  # where the running sum all but equals the share, rounding decides
        assert np.count_nonzero(error > 1e-6 * peak) <= 1 + 0.02 * error.size
        assert error.max() <= 1.01 * call.get("sr", 22_050) / call.get("n_fft", 2048)
    elif name == "stft":
        np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-12)
    elif name == "feature.melspectrogram":  # 0.02 dB, within 80 dB of the peak
        assert (error <= 0.0046 * np.maximum(theirs, 1e-8 * peak)).all()
    elif name.endswith("_db"):
        assert error.max() <= 1e-4
    elif name == "feature.zero_crossing_rate":
        assert error.max() == 0
    elif name == "feature.spectral_flatness":  # librosa adds up to 2,049 logarithms one by one, in single precision
        assert (error <= 1e-3 * theirs).all()
    else:
        assert (error <= 1e-4 * peak).all(), error.max()
