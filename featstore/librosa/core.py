"""``librosa.core``, with our transforms and level scales. Each has the signature and documentation of librosa's."""

from typing import Any

import librosa.core as _theirs
import numpy as np

from featstore import dsp
from featstore.librosa._handover import need, number, plain, replaces, whole
from featstore.librosa._spectra import floats, result, single_precision, stft_input, transformed
from featstore.librosa._tuned import constant_q


def __getattr__(name: str) -> Any:
    return getattr(_theirs, name)


def __dir__() -> list[str]:
    return dir(_theirs)


@replaces(_theirs, gradient=True)
def stft(
    y: Any,
    *,
    n_fft: int = 2048,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Any = "hann",
    center: bool = True,
    pad_mode: str = "constant",
) -> Any:
    audio, framing = stft_input(y, n_fft, hop_length, win_length, window, center, pad_mode)
    return result(transformed(audio, framing, exact=True).joined(), y)


@replaces(_theirs)
def cqt(
    y: Any,
    *,
    sr: float = 22050,
    hop_length: int = 512,
    fmin: float | str | None = None,
    n_bins: int = 84,
    bins_per_octave: int = 12,
    tuning: float | None = 0.0,
) -> Any:
    with single_precision(y):
        return result(constant_q(y, sr, hop_length, fmin, n_bins, bins_per_octave, tuning, phase=True), y)


def _decibels(x: Any, factor: int, ref: Any, amin: float, top_db: float | None) -> Any:
    return dsp.mel.decibels(
        x,
        (-2, -1)[-x.ndim :],
        factor=factor,
        ref=None if ref is np.max or ref is np.amax else number(ref, 0),
        amin=amin,
        top_db=None if top_db is None else plain(top_db, 0),
    )


@replaces(_theirs, gradient=True)
def power_to_db(S: Any, *, ref: Any = 1.0, amin: float = 1e-10, top_db: float | None = 80.0) -> Any:
    return _decibels(floats(S, 1), 10, ref, plain(amin), top_db)


@replaces(_theirs, gradient=True)
def amplitude_to_db(S: Any, *, ref: Any = 1.0, amin: float = 1e-5, top_db: float | None = 80.0) -> Any:
    return _decibels(abs(floats(S, 1)), 20, ref, plain(amin, 1e-15), top_db)


@replaces(_theirs, gradient=True)
def pcen(
    S: Any,
    *,
    sr: float = 22050,
    hop_length: int = 512,
    gain: float = 0.98,
    bias: float = 2,
    power: float = 0.5,
    time_constant: float = 0.4,
    eps: float = 1e-6,
    b: float | None = None,
    axis: int = -1,
) -> Any:
    energy = floats(S, 1)
    energy = energy.swapaxes(whole(axis, -energy.ndim, energy.ndim - 1), -1)
    frames = number(time_constant) * number(sr) / number(hop_length)
    need(frames > 1e-3)
    # The limits keep single precision from overflowing.
    values = dsp.pcen.pcen(
        energy.reshape(1, -1, energy.shape[-1]).mT,
        b=dsp.pcen.smoothing_weight(frames) if b is None else number(b, 1e-9, 1),
        gain=number(gain, 0, 1.5),
        bias=number(bias, 1e-6, 1e9),
        power=number(power, 1e-6, 1),
        eps=number(eps, 1e-12),
    )
    return values.mT.reshape(energy.shape).swapaxes(axis, -1)
