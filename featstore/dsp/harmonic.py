"""``librosa.effects.harmonic``: keep what is smoother along time than along frequency."""

from collections.abc import Iterator

import torch
from torch import Tensor

from featstore.dsp import median
from featstore.dsp.blocks import block_values
from featstore.dsp.framing import Framing
from featstore.dsp.layout import TINY, fill_padding, lengths_of, overlap_add, take_frames
from featstore.dsp.spectrum import frame_counts, window


def _medians(power: Tensor, counts: Tensor | None, first: int, count: int) -> tuple[Tensor, Tensor]:
    n_bins = power.shape[2]
    frames = median.window_positions(first, count, lengths_of(power, counts))
    along_time = median.sliding_median(take_frames(power, frames))[:, :count]
    bins = median.window_positions(0, n_bins, torch.full((), n_bins, device=power.device))
    across = power[:, first : first + count].flatten(0, 1).T.contiguous().index_select(0, bins)
    along_frequency = median.sliding_median(across[None])[0, :n_bins].T.contiguous().view_as(along_time)
    return along_time, along_frequency


def medians(x: Tensor, counts: Tensor | None) -> Iterator[tuple[int, Tensor, Tensor]]:
    """For each block of a spectrogram: its first frame, and its sliding medians along time and along frequency."""
    step = max(block_values(x) // (x.shape[0] * 2 * x.shape[2] * median.GROUP), 1) * median.GROUP
    for first in range(0, x.shape[1], step):
        yield first, *_medians(x, counts, first, min(step, x.shape[1] - first))


def harmonic(
    spectrum: Tensor, power: Tensor, n_samples: int, lengths: Tensor | None, framing: Framing, margin: float = 1
) -> Tensor:
    """The harmonic part (clips, n_samples) of audio, from its centred complex spectrum and that spectrum's power."""
    (n_clips, n_frames, _), n_fft, hop_length = power.shape, framing.n_fft, framing.hop_length
    counts, weights = frame_counts(lengths, framing), window(power.device, framing)
    audio, total = power.new_zeros(2, n_clips, n_frames + -(-n_fft // hop_length), hop_length)
    for first, steady, broad in medians(power, counts):  # the median of squares is the square of the median
        if margin == 1:
            steady += TINY  # where both are zero, each gets half
        mask = steady.div_(torch.add(steady, broad, alpha=margin**2).add_(TINY))
        mask = fill_padding(mask, None if counts is None else counts - first)
        overlap_add(audio, torch.fft.irfft(spectrum.narrow(1, first, mask.shape[1]) * mask, n_fft).mul_(weights), first)
    present = fill_padding(power.new_ones(n_clips, n_frames, 1), counts)
    for offset, part in enumerate(weights.square().split(hop_length)):
        total[:, offset : offset + n_frames, : len(part)].addcmul_(present, part)
    audio /= total.clamp_(min=TINY)
    return fill_padding(audio.flatten(1).narrow(1, framing.margin, n_samples), lengths)
