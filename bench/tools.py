"""Ours and the peers, each as a function from a batch of audio to a feature (..., frames, bins)."""

import warnings
from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import torch

import featstore
from featstore.features import FEATURES
from featstore.features.recipes import Recipe, make_recipe

Extract = Callable[[Any], Any]
OURS, FLOOR = "featstore", "bare FFTs"


def _librosa(recipe: Recipe, device: str) -> Extract:
    return lambda batch: [recipe.feature.reference(y) for y in batch]


def _careful_librosa(recipe: Recipe, device: str) -> Extract:
    """``mixed`` with one STFT and one mel spectrogram for all of its parts, as a careful user would write it."""
    import librosa
    from librosa import feature

    def extract(y: Any, sr: int = recipe.sr) -> Any:
        magnitude = np.abs(librosa.stft(y))
        power = magnitude**2
        mel = feature.melspectrogram(S=power, sr=sr)
        parts = [
            feature.mfcc(S=librosa.power_to_db(mel), n_mfcc=40),
            feature.chroma_stft(S=power, sr=sr),
            mel,
            feature.spectral_contrast(S=magnitude, sr=sr),
            feature.tonnetz(y=y, sr=sr, tuning=librosa.estimate_tuning(S=magnitude, sr=sr, bins_per_octave=36)),
        ]
        return np.concatenate([part.mean(1) for part in parts])

    return lambda batch: [extract(y) for y in batch]


def _from_layer(layer: torch.nn.Module, recipe: Recipe, device: str) -> Extract:
    layer = layer.to(device)

    @torch.inference_mode()
    def extract(batch: Any) -> torch.Tensor:
        values = layer(torch.as_tensor(batch))
        return (values.add_(2.22e-16).log10_().mul_(10) if recipe.name == "logmel" else values).mT

    return extract


def _stft_options(recipe: Recipe) -> dict[str, Any]:
    pad_mode = "reflect" if recipe.name == "logmel" else "constant"
    return {"n_fft": recipe.params["n_fft"], "hop_length": recipe.params["hop_length"], "pad_mode": pad_mode}


def _mel_options(recipe: Recipe) -> dict[str, Any]:
    return {**_stft_options(recipe), "n_mels": 128, "norm": "slaney", "mel_scale": "slaney"}


def _torchaudio(recipe: Recipe, device: str) -> Extract:
    from torchaudio import transforms

    mel = _mel_options(recipe)
    if recipe.name == "stft":
        return _from_layer(transforms.Spectrogram(power=1, **_stft_options(recipe)), recipe, device)
    if recipe.name == "mfcc":  # a channel axis makes it clip at each clip's own peak
        mfcc = _from_layer(transforms.MFCC(recipe.sr, 40, melkwargs=mel), recipe, device)
        return lambda batch: mfcc(batch[:, None])[:, 0]
    return _from_layer(transforms.MelSpectrogram(recipe.sr, **mel), recipe, device)


def _flashmel(recipe: Recipe, device: str) -> Extract:
    from flashmel import MelSpectrogram

    return _from_layer(MelSpectrogram(recipe.sr, **_mel_options(recipe)), recipe, device)


def _nnaudio(recipe: Recipe, device: str) -> Extract:
    from nnAudio import features

    options = {**_stft_options(recipe), "sr": recipe.sr, "verbose": False}
    if recipe.name == "stft":
        return _from_layer(features.STFT(output_format="Magnitude", **options), recipe, device)
    layer = features.MFCC(n_mfcc=40, **options) if recipe.name == "mfcc" else features.MelSpectrogram(**options)
    return _from_layer(layer, recipe, device)


def _audioflux(recipe: Recipe, device: str) -> Extract:
    """It has only HTK's mel scale, so its values differ from librosa's, for the same amount of work."""
    from audioflux import BFT
    from audioflux import type as kinds

    n_fft, hop_length, pad_mode = _stft_options(recipe).values()
    bank = BFT(
        *(128, n_fft.bit_length() - 1, recipe.sr, 0, recipe.sr / 2),
        slide_length=hop_length,
        scale_type=kinds.SpectralFilterBankScaleType.MEL,
        normal_type=kinds.SpectralFilterBankNormalType.BAND_WIDTH,
        data_type=kinds.SpectralDataType.POWER,
    )

    def extract(y: Any) -> Any:
        values = bank.bft(np.pad(y, n_fft // 2, pad_mode), result_type=1).T
        return 10 * np.log10(values + np.float32(2.22e-16)) if recipe.name == "logmel" else values

    return lambda batch: [extract(y) for y in batch]


def _sonara(recipe: Recipe, device: str) -> Extract:
    """Its mel spectrogram pads only with zeros, so the ends of its ``logmel`` differ, for the same amount of work."""
    import sonara

    n_fft, hop_length, _ = _stft_options(recipe).values()
    framing = {"n_fft": n_fft, "hop_length": hop_length}

    def extract(y: Any) -> Any:
        if recipe.name == "stft":
            return np.abs(sonara.stft(y, **framing)).T
        if recipe.name == "mfcc":
            return sonara.mfcc(y=y, sr=recipe.sr, n_mfcc=40, **framing).T
        values = sonara.melspectrogram(y=y, sr=recipe.sr, **framing).T
        return 10 * np.log10(values + np.float32(2.22e-16)) if recipe.name == "logmel" else values

    return lambda batch: [extract(y) for y in batch]


def _bare_fft(recipe: Recipe, device: str) -> Extract:
    """No peer, but a floor: as many of torch's FFTs as the feature needs, of frames that are ready in the cache."""
    n_fft, hop_length, _ = _stft_options(recipe).values()
    frames = torch.randn(313, n_fft)

    def extract(batch: Any) -> list[None]:
        count = len(batch) * (batch.shape[1] // hop_length + 1)
        for first in range(0, count, len(frames)):
            torch.fft.rfft(frames[: count - first])
        return [None] * len(batch)

    return extract


def _ours(frontend: str) -> Callable[[Recipe, str], Extract]:
    return lambda recipe, device: lambda audio: featstore.extract(audio, recipe.sr, recipe.name, frontend=frontend)


class Tool(NamedTuple):
    make: Callable[[Recipe, str], Extract]
    features: tuple[str, ...]
    module: str  # that it needs
    devices: tuple[str, ...] = ("cpu",)


_SPECTRAL = ("logmel", "mel", "mfcc", "stft")
_BOTH = ("cpu", "cuda")
TOOLS = {
    OURS: Tool(_ours("fft"), tuple(FEATURES), "featstore.compute.tensors", _BOTH),
    f"{OURS} (nnaudio)": Tool(_ours("nnaudio"), tuple(FEATURES), "nnAudio.features", ("cuda",)),
    "librosa": Tool(_librosa, tuple(FEATURES), "librosa"),
    "librosa, one STFT": Tool(_careful_librosa, ("mixed",), "librosa"),
    "torchaudio": Tool(_torchaudio, _SPECTRAL, "torchaudio.transforms", _BOTH),
    "nnAudio": Tool(_nnaudio, _SPECTRAL, "nnAudio.features", _BOTH),
    "audioFlux": Tool(_audioflux, ("logmel", "mel"), "audioflux"),
    "sonara": Tool(_sonara, _SPECTRAL, "sonara"),
    "flashmel": Tool(_flashmel, ("logmel", "mel"), "flashmel", ("cuda",)),
    FLOOR: Tool(_bare_fft, _SPECTRAL, "torch"),
}

# Workers are forked from a process that has run this, so that none pays for imports or librosa's compilation.
INSTALLED = []
LEFT_OUT = {}  # each peer that is missing or refuses to load, and its error
with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    for _name, _tool in TOOLS.items():
        try:
            import_module(_tool.module)
            INSTALLED.append(_name)
        except Exception as _error:  # torchaudio raises RuntimeError beside a torch for another CUDA version
            if _name.startswith(OURS):
                raise
            LEFT_OUT[_name] = f"{type(_error).__name__}: {_error}".splitlines()[0]
    import_module("featstore.dsp.compiled.loops")
    make_recipe("mixed", 16_000, {}).feature.reference(np.random.default_rng(0).random(4096, np.float32))
