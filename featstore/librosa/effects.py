"""``librosa.effects``, with our ``harmonic``."""

from typing import Any

import librosa
import librosa.effects as _theirs
import numpy as np
import torch
from torch import Tensor

from featstore.dsp import harmonic as separation
from featstore.dsp import median, spectrum
from featstore.dsp.blocks import clip_groups
from featstore.dsp.framing import Framing
from featstore.dsp.layout import join
from featstore.librosa._handover import need, plain, replaces
from featstore.librosa._spectra import same_kind, stft_input, transformed


def __getattr__(name: str) -> Any:
    return getattr(_theirs, name)


def __dir__() -> list[str]:
    return dir(_theirs)


def _as_in_hpss(stft: Tensor, size: int, framing: Framing, margin: float) -> Tensor:
    """Our medians, which are nearly all the work, between librosa's steps. So it rounds as ``effects.hpss`` does."""
    values = stft.numpy()
    for first, steady, broad in separation.medians(torch.from_numpy(np.abs(values)), None):
        block = values[:, first : first + steady.shape[1]]
        magnitude, phase = librosa.magphase(block)
        mask = librosa.util.softmask(steady.numpy(), broad.numpy() * margin, power=2.0, split_zeros=margin == 1)
        block[:] = magnitude * mask * phase
    sizes: dict[str, Any] = {name: getattr(framing, name) for name in ("n_fft", "hop_length", "win_length")}
    return torch.from_numpy(librosa.istft(values.mT, length=size, **sizes))


@replaces(_theirs)
def harmonic(
    y: Any,
    *,
    margin: float = 1.0,
    n_fft: int = 2048,
    hop_length: int | None = None,
    win_length: int | None = None,
    pad_mode: str = "constant",
) -> Any:
    audio, framing = stft_input(y, n_fft, hop_length, win_length, "hann", True, pad_mode)
    n_frames, margin = framing.count(audio.shape[1]), plain(margin, 1, 1000)
    need(framing.center)
    # Windows that barely overlap amplify rounding, and SciPy mirrors a very short axis in its own way.
    need(2 * framing.hop_length <= (framing.win_length or 0) and min(n_frames, framing.n_fft // 2) >= median.GROUP)
    parts, size = [], audio.shape[1]
    for group in clip_groups(audio, n_frames * framing.n_fft):
        stft = transformed(group, framing, exact=True).joined()
        if stft.is_cpu:
            parts.append(_as_in_hpss(stft, size, framing, margin))
        else:
            parts.append(separation.harmonic(stft, spectrum.power(stft), size, None, framing, margin))
    return same_kind(join(parts, 0).reshape(y.shape), y)
