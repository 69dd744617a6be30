"""Pitch classes and their tonal centroid."""

import math
from typing import Any

import librosa.feature as theirs

from featstore.dsp import blocks
from featstore.dsp import chroma as classes
from featstore.dsp.tuning import Tuning
from featstore.librosa._handover import need, number, replaces, whole
from featstore.librosa._spectra import finite, floats, not_negative, result, rows, single_precision, spectrogram
from featstore.librosa._tuned import constant_q, estimate, lowest_hz


def _norm(norm: Any) -> float | None:
    return None if norm is None else number(norm, 1, math.inf)


@replaces(theirs)
def chroma_stft(
    *,
    y: Any = None,
    sr: float = 22050,
    S: Any = None,
    norm: float | None = math.inf,
    n_fft: int = 2048,
    hop_length: int = 512,
    win_length: int | None = None,
    window: Any = "hann",
    center: bool = True,
    pad_mode: str = "constant",
    tuning: float | None = None,
) -> Any:
    sr, norm = number(sr), _norm(norm)
    not_negative(S)
    power, n_fft = spectrogram(y, S, (n_fft, hop_length, win_length, window, center, pad_mode), 2, exact=False)
    need(n_fft % 2 == 0)
    chosen: Tuning
    if tuning is None:
        power = blocks.of_values(joined := power.joined())
        chosen = estimate(joined, sr, n_fft, 12, squared=True)
    else:
        chosen = number(tuning, -12, 12)
    with single_precision(y, S):
        energy = finite(classes.of_spectrum(power, sr, n_fft, chosen).joined())
    return result(classes.normalised(energy, norm), y, S)


@replaces(theirs)
def chroma_cqt(
    *,
    y: Any = None,
    sr: float = 22050,
    C: Any = None,
    hop_length: int = 512,
    fmin: float | str | None = None,
    norm: float | None = math.inf,
    threshold: float | None = 0.0,
    tuning: float | None = None,
    n_chroma: int = 12,
    n_octaves: int = 7,
    bins_per_octave: int | None = 36,
) -> Any:
    norm, n_chroma = _norm(norm), whole(n_chroma)
    per_octave = n_chroma if bins_per_octave is None else whole(bins_per_octave)
    floor = -math.inf if threshold is None else number(threshold, -math.inf)
    need(per_octave % n_chroma == 0)
    with single_precision(y, C):
        if C is None:
            magnitude = constant_q(
                y, sr, hop_length, fmin, whole(n_octaves) * per_octave, per_octave, tuning, phase=False
            )
        else:
            magnitude = rows(C)
        energy = finite(classes.of_constant_q(magnitude, per_octave, lowest_hz(fmin), n_chroma, floor))
    return result(classes.normalised(energy, norm), y, C)


@replaces(theirs)
def tonnetz(*, y: Any = None, sr: float = 22050, chroma: Any = None, **kwargs: Any) -> Any:
    if chroma is None:
        chroma = chroma_cqt(y=floats(y, 1), sr=sr, **kwargs)
    with single_precision(chroma):
        return result(classes.tonal_centroid(finite(rows(chroma))), None, chroma)
