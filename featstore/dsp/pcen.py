"""Per-channel energy normalisation, and the steps that turn it into a classifier's image."""

import math

import numpy as np
import torch
from torch import Tensor

from featstore.dsp import spectrum
from featstore.dsp.arrays import Values, library
from featstore.dsp.framing import Framing
from featstore.dsp.layout import Frames, fill_padding, lengths_of, take_frames

_TRIM_FRAME, _TRIM_HOP = 2048, 512


def smoothing_weight(frames_per_time_constant: float) -> float:
    squared = frames_per_time_constant**2
    return (math.sqrt(1 + 4 * squared) - 1) / (2 * squared)


def _smoothed(x: Values, weight: float) -> Values:
    """s[t] = weight * x[t] + (1 - weight) * s[t - 1] along the frames, from s[-1] = 1."""
    if isinstance(x, np.ndarray):
        from scipy.signal import lfilter

        start = np.full((len(x), 1, x.shape[2]), 1 - weight)
        return lfilter([weight], [1, weight - 1], x, 1, start)[0].astype(np.float32)
    smooth, n_frames = x * weight, x.shape[1]
    smooth[:, 0].add_(1 - weight)
    # The recursion in log2(frames) steps, each of which doubles the past taken in.
    lag, decay = 1, 1 - weight
    while decay > 1e-30:
        if not isinstance(n_frames, int):  # exported for any length
            past = torch.arange(n_frames, device=x.device) - lag
            smooth = smooth + smooth.index_select(1, past.clamp(min=0)) * (past >= 0)[:, None] * decay
        elif lag < n_frames:
            smooth[:, lag:].add_(smooth[:, :-lag] * decay)
        lag, decay = 2 * lag, decay * decay
    return smooth


def pcen(energy: Values, *, b: float, gain: float, bias: float, power: float, eps: float) -> Values:
    """``librosa.pcen`` along the frames of ``energy`` (clips, frames, bins). ``b`` is the smoothing weight."""
    xp = library(energy)
    level = xp.exp(xp.log(_smoothed(energy, b) + eps) * -gain) * energy
    return xp.expm1(xp.log1p(level / bias) * power) * bias**power


def trim(y: Tensor, lengths: Tensor | None, top_db: float) -> tuple[Tensor, Tensor]:
    """``librosa.effects.trim``: each clip moved to the start of its row, and the new lengths."""
    blocks = spectrum.frames(y, lengths, framing := Framing(_TRIM_FRAME, _TRIM_HOP))
    energy = blocks.map(lambda block: torch.linalg.vector_norm(block, dim=2, keepdim=True)).joined()[..., 0]
    energy.square_().div_(_TRIM_FRAME).clamp_(min=1e-10)
    energy = fill_padding(energy, spectrum.frame_counts(lengths, framing))
    loud = (energy > energy.amax(1, keepdim=True) * 10 ** (-top_db / 10)).byte()
    first, n_frames = loud.argmax(1), loud.shape[1]
    stop = torch.minimum((n_frames - loud.flip(1).argmax(1)) * _TRIM_HOP, lengths_of(y, lengths)[:, 0])
    index = (first[:, None] + torch.arange(n_frames, device=y.device)).clamp_(max=n_frames - 1)
    hops = torch.nn.functional.pad(y, (0, n_frames * _TRIM_HOP - y.shape[1])).unflatten(1, (n_frames, _TRIM_HOP))
    moved = take_frames(hops, index).flatten(1)[:, : y.shape[1]]
    kept = stop - first * _TRIM_HOP
    return fill_padding(moved, kept), kept


def image(frames: Frames, n_frames: int) -> Frames:
    """Each clip scaled to [0, 1], then cropped about its centre or padded at its end: (clips, n_frames, bins)."""
    low = frames.filled(math.inf).amin((1, 2), keepdim=True)
    span = frames.filled(-math.inf).amax((1, 2), keepdim=True) - low
    counts = lengths_of(*frames)
    index = (counts - n_frames).clamp_(min=0) // 2 + torch.arange(n_frames, device=low.device)
    crop = take_frames(frames.values, index.clamp_(max=frames.values.shape[1] - 1))
    return Frames(fill_padding(crop.sub_(low).div_(span.masked_fill_(span == 0, 1)), counts[:, 0]), None)
