"""``librosa.effects.harmonic``: keep what is smoother along time than along frequency."""

import torch
from torch import Tensor

from featstore.dsp import median
from featstore.dsp.layout import block_frames, fill_padding, lengths_of, take_frames
from featstore.dsp.spectrum import frame_counts, hann
from featstore.dsp.tables import table

N_FFT, HOP_LENGTH = 2048, 512
_OVERLAP = N_FFT // HOP_LENGTH
_TINY = torch.finfo(torch.float32).tiny


def _mask(power: Tensor, counts: Tensor | None, first: int, count: int) -> Tensor:
    """The harmonic share of ``count`` frames from ``first``. The median of squares is the square of the median."""
    n_bins = power.shape[2]
    frames = median.window_positions(first, count, lengths_of(power, counts))
    along_time = median.sliding_median(take_frames(power, frames))[:, :count]
    bins = median.window_positions(0, n_bins, torch.full((), n_bins, device=power.device))
    across = power[:, first : first + count].flatten(0, 1).T.contiguous().index_select(0, bins)
    along_frequency = median.sliding_median(across[None])[0, :n_bins].T.contiguous().view_as(along_time)
    along_time += _TINY  # where both are zero, each gets half
    return along_time.div_(along_frequency.add_(_TINY).add_(along_time))


def _overlap_add(out: Tensor, frames: Tensor, first: int) -> None:
    for offset, part in enumerate(frames.chunk(_OVERLAP, 2)):
        out.narrow(1, first + offset, frames.shape[1]).add_(part)


def harmonic(spectrum: Tensor, power: Tensor, n_samples: int, lengths: Tensor | None) -> Tensor:
    """The harmonic part (clips, n_samples) of audio, from its complex spectrum and that spectrum's power."""
    n_clips, n_frames = power.shape[:2]
    counts = frame_counts(lengths, HOP_LENGTH)
    window = table(power.device, hann, N_FFT)
    audio, weight = power.new_zeros(2, n_clips, n_frames + _OVERLAP - 1, HOP_LENGTH)
    step = block_frames(power, N_FFT) // median.GROUP * median.GROUP
    for first in range(0, n_frames, step):
        block = spectrum[:, first : first + step]
        mask = fill_padding(_mask(power, counts, first, block.shape[1]), None if counts is None else counts - first)
        _overlap_add(audio, torch.fft.irfft(block * mask).mul_(window), first)
    present = fill_padding(power.new_ones(n_clips, n_frames, 1), counts)
    for offset, part in enumerate(window.square().chunk(_OVERLAP)):
        weight.narrow(1, offset, n_frames).addcmul_(present, part)
    audio /= weight.clamp_(min=_TINY)
    return fill_padding(audio.flatten(1).narrow(1, N_FFT // 2, n_samples), lengths)
