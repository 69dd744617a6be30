"""``featstore.extract``: features of audio that is already in memory."""

import logging
import math
import threading
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, overload

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from featstore.audio.convert import resample
from featstore.compute.engine import Engine, to_float
from featstore.dsp.layout import Frames, new_values
from featstore.errors import AudioError, UsageError
from featstore.features.recipes import make_recipe, parameters_of
from featstore.internal.devices import resolve_device

Audio = NDArray[Any] | Tensor
_MOST_CHANNELS = 8
_warn_once = lru_cache(maxsize=64)(logging.getLogger(__name__).warning)


@overload
def extract(audio: Audio, sr: int, feature: str = ..., **options: Any) -> Tensor: ...
@overload
def extract(audio: list[Any], sr: int, feature: str = ..., **options: Any) -> list[Tensor]: ...
@overload
def extract(audio: Any, sr: int, feature: list[str] | tuple[str, ...], **options: Any) -> dict[str, Any]: ...
def extract(
    audio: Audio | list[Any],
    sr: int,
    feature: str | Sequence[str] = "mixed",
    *,
    device: str | torch.device | None = None,
    frontend: str | None = None,
    **params: Any,
) -> Any:
    """Compute a feature, equal to what librosa gives for each clip on its own.

    Args:
        audio: An array or tensor (..., samples), or a list of 1-D clips of any lengths. Floats are taken as they
            are; int16 and int32 are scaled to [-1, 1).
        sr: The audio's sample rate.
        feature: A feature's name, or several names, which then share their intermediates.
        device: Where to compute and leave the result: ``auto``, ``cpu`` or ``cuda[:N]``. Default: where the audio is.
        frontend: ``fft`` or ``nnaudio``. Default: ``fft`` on a CPU, and on a GPU whichever is faster there.
        params: Parameters, such as ``n_mels=64``. Each applies to the features that have it.

    Returns:
        A float32 tensor (..., frames, bins), or (..., values) for ``mixed`` and ``mixed-hpss``, with no gradient.
        For a list of clips, a list of those. For several features, a dict by name.

    Raises:
        UsageError: An unknown feature or parameter, or audio that requires a gradient: ``nn.Extract`` carries one.
        AudioError: The audio is empty, not finite, not made of samples, or at a rate too low for the feature.

    Example:
        >>> extract(np.zeros((3, 16000)), sr=16000, feature="logmel", n_mels=64).shape
        torch.Size([3, 32, 64])
    """
    names = [feature] if isinstance(feature, str) else list(feature)
    recipes = [make_recipe(name, sr, {k: v for k, v in params.items() if name in _takers(k, names)}) for name in names]
    for recipe in recipes:
        if warning := recipe.feature.warning:
            _warn_once("%s: %s.", recipe.name, warning)
    listed = isinstance(audio, list | tuple)
    clips = [_as_tensor(clip, single=True) for clip in audio] if listed else [_as_tensor(audio, single=False)]
    target = resolve_device(device) if device is not None else clips[0].device if clips else torch.device("cpu")

    results: dict[str, Any] = {}
    for rate in {recipe.sr for recipe in recipes}:
        group = [recipe for recipe in recipes if recipe.sr == rate]
        engine = Engine(group, target, frontend)
        at_rate = clips if rate == sr else [_resample(clip, sr, rate) for clip in clips]
        values = _extract_list(engine, at_rate) if listed else _extract_stack(engine, at_rate[0])
        results.update(zip((recipe.name for recipe in group), values, strict=True))
    return results[feature] if isinstance(feature, str) else {name: results[name] for name in names}


def _takers(key: str, names: list[str]) -> list[str]:
    """The features that a parameter goes to. Where none has it, all get it, and the first one refuses it.

    A main parameter hides optional ones of its name, which mean something else: ``power`` in ``pcen`` and in ``mel``.
    """
    have = [name for name in names if key in parameters_of(name)]
    return [name for name in have if "optional" not in parameters_of(name)[key].metadata] or have or names


def _as_tensor(audio: Any, *, single: bool) -> Tensor:
    if isinstance(audio, np.ndarray) and audio.dtype.kind in "fi":
        shareable = audio.flags.carray and audio.dtype.isnative
        audio = torch.from_numpy(audio if shareable else np.array(audio, audio.dtype.newbyteorder("="), order="C"))
    if not isinstance(audio, Tensor) or not (audio.is_floating_point() or audio.dtype in (torch.int16, torch.int32)):
        found = getattr(audio, "dtype", f"a Python {type(audio).__name__}")
        raise AudioError(f"Audio must be an array or tensor of floats, int16 or int32, not {found}.")
    shape = tuple(audio.shape)
    if not shape or not audio.numel():
        raise AudioError(f"Audio of shape {shape} has no samples.")
    if single and len(shape) > 1:
        raise AudioError(f"A clip in a list has shape {shape}, but must be 1-D. Pick or average its channels.")
    if len(shape) > 1 and shape[-1] <= _MOST_CHANNELS < shape[-2]:
        raise AudioError(f"Audio of shape {shape} looks like (samples, channels). Transpose it: samples come last.")
    if audio.requires_grad and torch.is_grad_enabled():
        raise UsageError(
            "The audio requires a gradient, but extract computes none. Use featstore.nn.Extract, or audio.detach()."
        )
    return audio.detach() if audio.requires_grad else audio


def _resample(audio: Tensor, sr: int, rate: int) -> Tensor:
    rows = to_float(audio).reshape(-1, audio.shape[-1]).cpu().numpy()
    return torch.from_numpy(np.stack([resample(row, sr, rate) for row in rows])).view(*audio.shape[:-1], -1)


def _check_finite(sums: list[Tensor]) -> None:
    """Raise if the audio was not finite. That shows in the sums of the values, which are fewer than the samples."""
    if sums and not math.isfinite(sums[0] if len(sums) == 1 else torch.stack(sums).sum()):
        raise AudioError("The audio holds NaN, infinite or absurdly large samples.")


def _for_each_batch(engine: Engine, function: Callable[[list[int]], None], lengths: Sequence[int]) -> None:
    """Call ``function`` with the positions of each batch's clips: on the workers, if the CPU has several batches."""
    # On CUDA the work stays on the caller's stream, in order with whatever made the audio.
    shares = engine.workers if engine.device.type == "cpu" and len(lengths) > 1 else 1
    batches = engine.batches(lengths, shares)
    list(engine.map(function, batches) if min(shares, len(batches)) > 1 else map(function, batches))


def _compute(engine: Engine, samples: Tensor, lengths: Sequence[int] | None = None) -> list[Frames]:
    """One batch's values as contiguous copies, which autograd accepts because they are made outside inference mode."""
    computed = engine.compute(samples, lengths)
    return [Frames(values.clone(memory_format=torch.contiguous_format), counts) for values, counts in computed]


def _extract_stack(engine: Engine, audio: Tensor) -> list[Tensor]:
    """For each recipe, one tensor with the values of equally long clips (..., samples)."""
    rows = audio.reshape(-1, audio.shape[-1])
    outputs: list[Tensor] = []
    sums: list[Tensor] = []
    lock = threading.Lock()

    def fill(batch: list[int]) -> None:
        span = slice(batch[0], batch[-1] + 1)
        computed = [frames.values for frames in engine.compute(rows[span])]
        with lock, torch.inference_mode(False):
            if not outputs:
                outputs.extend(new_values(values, len(rows), *values.shape[1:]) for values in computed)
        for output, values in zip(outputs, computed, strict=True):
            output[span] = values
            sums.append(values.sum())

    if rows.shape[0] == 1:  # a single clip skips the batching, for latency
        outputs = [frames.values for frames in _compute(engine, rows)]
        sums = [output.sum() for output in outputs]
    else:
        _for_each_batch(engine, fill, [rows.shape[1]] * len(rows))
    _check_finite(sums)
    return [
        output.view(*audio.shape[:-1], *output.shape[1 + recipe.vector :])
        for output, recipe in zip(outputs, engine.recipes, strict=True)
    ]


def _extract_list(engine: Engine, clips: list[Tensor]) -> list[list[Tensor]]:
    """For each recipe, a list with the values of clips of any lengths."""
    done: list[tuple[list[int], list[Frames]]] = []
    sums: list[Tensor] = []

    def fill(batch: list[int]) -> None:
        members = [clips[position] for position in batch]
        if len({(clip.dtype, clip.device) for clip in members}) > 1:
            members = [to_float(clip).to(engine.device) for clip in members]
        samples = torch.nn.utils.rnn.pad_sequence(members, batch_first=True)
        computed = _compute(engine, samples, [len(clip) for clip in members])
        done.append((batch, computed))
        sums.extend(frames.values.sum() for frames in computed)

    _for_each_batch(engine, fill, [len(clip) for clip in clips])
    _check_finite(sums)  # the first wait for a GPU, once all of its work is queued
    outputs: list[dict[int, Tensor]] = [{} for _ in engine.recipes]
    for batch, computed in done:
        for output, recipe, frames in zip(outputs, engine.recipes, computed, strict=True):
            output.update(zip(batch, frames.values[:, 0].unbind() if recipe.vector else frames.per_clip(), strict=True))
    return [[output[position] for position in range(len(clips))] for output in outputs]
