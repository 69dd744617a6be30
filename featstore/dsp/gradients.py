"""The STFT for autograd, with a backward pass that costs no more than the forward one.

torch's own goes through a full complex FFT, and scatters the frames' gradients one value at a time.
"""

from typing import Any

import torch
from torch import Tensor

from featstore.dsp.framing import Framing
from featstore.dsp.layout import join, overlap_add
from featstore.dsp.spectrum import extended


class _Stft(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(signal: Tensor, window: Tensor, hop_length: int) -> tuple[Tensor, Tensor]:
        spectrum = torch.fft.rfft(signal.unfold(1, window.shape[0], hop_length) * window)
        return spectrum, torch.add(*torch.view_as_real(spectrum).square().unbind(-1))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, Tensor, int], output: tuple[Tensor, Tensor]) -> None:
        signal, window, ctx.hop_length = inputs
        ctx.size = signal.shape[1]
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(output[0], window)
        ctx.save_for_forward(output[0], window)

    @staticmethod
    def jvp(ctx: Any, signal: Tensor, *_: None) -> tuple[Tensor, Tensor]:
        spectrum, window = ctx.saved_tensors
        change = _Stft.forward(signal, window, ctx.hop_length)[0]
        return change, 2 * (spectrum.conj() * change).real

    @staticmethod
    def backward(ctx: Any, of_spectrum: Tensor | None, of_power: Tensor | None) -> tuple[Tensor | None, None, None]:
        (spectrum, window), hop_length = ctx.saved_tensors, ctx.hop_length
        parts = [] if of_power is None else [spectrum * of_power]
        if not (parts := parts if of_spectrum is None else [*parts, of_spectrum / 2]):
            return None, None, None
        # The inverse transform counts every bin twice, except those at 0 Hz and at the Nyquist frequency.
        half, n_fft = sum(parts[1:], parts[0]), window.shape[0]
        half[..., :: n_fft // 2 + n_fft % 2].mul_(2)
        hops = half.new_zeros(half.shape[0], -(-ctx.size // hop_length), hop_length, dtype=window.dtype)
        overlap_add(hops, torch.fft.irfft(half, n_fft, norm="forward").mul_(window))
        return hops.flatten(1)[:, : ctx.size], None, None


def stft(y: Tensor, framing: Framing, window: Tensor) -> tuple[Tensor, Tensor]:
    """The complex spectrum (clips, frames, bins) of ``y`` (clips, samples), and its squared magnitudes."""
    # A compiler gets the plain operations, and derives its own backward pass.
    transform = _Stft.forward if torch.compiler.is_compiling() else _Stft.apply
    return transform(join(extended(y, None, framing)), window, framing.hop_length)
