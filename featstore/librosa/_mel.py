"""The mel spectrogram, MFCCs and their deltas."""

import warnings
from functools import lru_cache
from typing import Any

import librosa.feature as theirs
import numpy as np

from featstore import dsp
from featstore.dsp.mel import Cepstrum, cepstrum
from featstore.dsp.melscale import MelScale
from featstore.librosa._handover import hertz, need, number, plain, replaces, whole
from featstore.librosa._spectra import finite, floats, result, same_kind, single_precision, spectrogram, tensor
from featstore.librosa.core import power_to_db

_FEW_VALUES = 1 << 15  # for more, NumPy would start threads that go on spinning beside torch's


@lru_cache(maxsize=64)
def _has_empty_filters(scale: MelScale) -> bool:
    return not scale.filters(int(scale.fmin == 0)).any(0).all()  # librosa excuses one that starts at 0 Hz


@replaces(theirs, gradient=True)
def melspectrogram(
    *,
    y: Any = None,
    sr: float = 22050,
    S: Any = None,
    n_fft: int = 2048,
    hop_length: int = 512,
    win_length: int | None = None,
    window: Any = "hann",
    center: bool = True,
    pad_mode: str = "constant",
    power: float = 2.0,
    n_mels: int = 128,
    fmin: float | str = 0.0,
    fmax: float | str | None = None,
    htk: bool = False,
    norm: str | None = "slaney",
) -> Any:
    sr, power = number(sr), plain(power, 0.1, 4)
    limits = hertz(fmin, 0), sr / 2 if fmax is None else hertz(fmax)
    need(limits[0] < limits[1] and norm in ("slaney", None))
    blocks, n_fft = spectrogram(y, S, (n_fft, hop_length, win_length, window, center, pad_mode), power, exact=power < 2)
    scale = MelScale(sr, n_fft, whole(n_mels), *limits, bool(htk), norm)
    if _has_empty_filters(scale):  # it starts with librosa's words, which people filter by
        warnings.warn(
            "Empty filters detected in mel frequency basis. Lower n_mels or fmax, or raise n_fft.", stacklevel=3
        )
    with single_precision(y, S):
        return result(blocks.map(lambda block: dsp.mel.mel(block, scale)).joined(time_last=True), y, S)


@replaces(theirs, gradient=True)
def mfcc(
    *,
    y: Any = None,
    sr: float = 22050,
    S: Any = None,
    n_mfcc: int = 20,
    dct_type: int = 2,
    norm: str | None = "ortho",
    lifter: float = 0,
    mel_norm: str | None = "slaney",
    ref: Any = 1.0,
    top_db: float | None = 80.0,
    **kwargs: Any,
) -> Any:
    need(dct_type in (1, 2, 3) and norm in ("ortho", None))
    if S is None:
        S = power_to_db(melspectrogram(y=floats(y, 1), sr=sr, norm=mel_norm, **kwargs), ref=ref, top_db=top_db)
    levels = floats(S, 2).mT
    n_mels = whole(levels.shape[-1], 2, 2048)
    kind = Cepstrum(n_mels, whole(n_mfcc, 1, n_mels), dct_type, norm, number(lifter, 0))
    if isinstance(levels, np.ndarray) and levels.size < _FEW_VALUES:
        return cepstrum(levels, kind).mT
    with single_precision(levels):
        return same_kind(cepstrum(tensor(levels), kind).mT.contiguous(), levels)


@replaces(theirs, gradient=True)
def delta(data: Any, *, width: int = 9, order: int = 1, axis: int = -1) -> Any:
    x = finite(tensor(floats(data, 1)))
    axis = whole(axis, -x.ndim, x.ndim - 1)
    width = whole(width, 3, x.shape[axis])
    need(width % 2)
    return same_kind(dsp.delta.delta(x, width, whole(order, 1, min(width - 1, 4)), axis), data)
