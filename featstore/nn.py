"""Features as a layer of a network."""

import logging
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, Self

import torch
from torch import Tensor

from featstore.dsp import gradients, spectrum
from featstore.dsp.blocks import clip_groups
from featstore.dsp.layout import join
from featstore.errors import AudioError, UsageError
from featstore.features.mel import MelBands
from featstore.features.mfcc import Mfcc
from featstore.features.recipes import make_recipe
from featstore.features.stft import Spectral
from featstore.internal.devices import full_precision

__all__ = ["Extract"]
_DIFFERENTIABLE = ("stft", "mel", "logmel", "mfcc", "pcen")


class Extract(torch.nn.Module):
    """``featstore.extract`` with gradients: from float audio (..., samples) to (..., frames, bins).

    The layer has no weights and adds nothing to a ``state_dict``. It computes in float32 under autocast and in a model
    of half precision too, and in float64 for float64 audio.

    Args:
        feature: ``stft``, ``mel``, ``logmel``, ``mfcc`` or ``pcen``.
        sr: The audio's sample rate.
        params: The feature's parameters, such as ``n_mels=64``.

    Raises:
        UsageError: Another feature, or an unknown parameter.

    Example:
        >>> Extract("logmel", sr=16000, n_mels=64)(torch.zeros(3, 16000)).shape
        torch.Size([3, 32, 64])
    """

    window: Tensor
    filters: Tensor | None
    cosines: Tensor | None

    def __init__(self, feature: str, sr: int, **params: Any):
        super().__init__()
        if feature not in _DIFFERENTIABLE:
            raise UsageError(f"'{feature}' has no gradient. Choose from {', '.join(_DIFFERENTIABLE)}.")
        self.recipe = make_recipe(feature, sr, params)
        assert isinstance(self.recipe.feature, Spectral)
        self._feature, self._framing = self.recipe.feature, self.recipe.feature.framing
        if warning := self._feature.warning:
            logging.getLogger(__name__).warning("%s: %s.", feature, warning)
        self._make_tables(torch.get_default_device(), torch.float32)

    def _make_tables(self, device: torch.device, dtype: torch.dtype) -> None:
        feature = self._feature
        tables = {
            "window": self._framing.weights(),
            "filters": feature.scale.filters() if isinstance(feature, MelBands) else None,
            "cosines": feature.cepstrum.matrix() if isinstance(feature, Mfcc) else None,
        }
        for name, values in tables.items():
            buffer = None if values is None else torch.tensor(values, dtype=dtype, device=device)
            self.register_buffer(name, buffer, persistent=False)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """``to``, ``half`` and the like. The tables are made anew, so that none is rounded or left empty."""
        moved = fn(self.window)
        self._make_tables(moved.device, torch.promote_types(moved.dtype, torch.float32))
        return self

    def extra_repr(self) -> str:
        params = "".join(f", {key}={value!r}" for key, value in self.recipe.params.items())
        return f"{self.recipe.name!r}, sr={self.recipe.sr}{params}"

    def _compute(self, y: Tensor) -> Tensor:
        feature, power = self._feature, gradients.stft(y, self._framing, self.window.to(y))[1]
        if not isinstance(feature, MelBands) or self.filters is None:
            return spectrum.raised(power, 1)
        values = feature.compress(spectrum.raised(power, feature.exponent) @ self.filters.to(y))
        return values if self.cosines is None else values @ self.cosines.to(y)

    def forward(self, audio: Tensor) -> Tensor:
        if not isinstance(audio, Tensor):
            raise AudioError(f"The layer takes a tensor, not {type(audio).__name__}. Convert it with torch.as_tensor.")
        if not audio.is_floating_point():
            raise AudioError(
                f"The layer takes a tensor of floats, not {audio.dtype}. Scale integer samples to [-1, 1)."
            )
        if not audio.ndim or not audio.numel():
            raise AudioError(f"Audio of shape {tuple(audio.shape)} has no samples.")
        y = audio.reshape(-1, audio.shape[-1]).to(torch.promote_types(audio.dtype, torch.float32))
        compiling, kind = torch.compiler.is_compiling(), y.device.type
        groups = [y] if compiling else clip_groups(y, self._feature.cost(y.shape[1]))
        no_autocast = nullcontext() if y.is_meta else torch.autocast(kind, enabled=False)
        with no_autocast, nullcontext() if compiling else full_precision(kind):
            values = join([self._compute(group) for group in groups], 0)
        return values.reshape(*audio.shape[:-1], *values.shape[1:])
