"""Ours and the peers, each as a function from a batch of audio to a feature (..., frames, bins)."""

import warnings
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np
import torch

import featstore
from featstore.features import FEATURES
from featstore.features.recipes import Recipe, make_recipe

Extract = Callable[[Any], Any]
OURS = "featstore"


def _librosa(recipe: Recipe, device: str) -> Extract:
    return lambda batch: [recipe.feature.reference(y) for y in batch]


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


def _torchaudio(recipe: Recipe, device: str) -> Extract:
    from torchaudio import transforms

    mel = {**_stft_options(recipe), "n_mels": 128, "norm": "slaney", "mel_scale": "slaney"}
    if recipe.name == "stft":
        return _from_layer(transforms.Spectrogram(power=1, **_stft_options(recipe)), recipe, device)
    if recipe.name == "mfcc":  # a channel axis makes it clip at each clip's own peak
        mfcc = _from_layer(transforms.MFCC(recipe.sr, 40, melkwargs=mel), recipe, device)
        return lambda batch: mfcc(batch[:, None])[:, 0]
    return _from_layer(transforms.MelSpectrogram(recipe.sr, **mel), recipe, device)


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


def _ours(frontend: str) -> Callable[[Recipe, str], Extract]:
    return lambda recipe, device: lambda audio: featstore.extract(audio, recipe.sr, recipe.name, frontend=frontend)


_SPECTRAL = ("logmel", "mel", "mfcc", "stft")
# Each tool's maker, the features that it has, and the module that it needs.
TOOLS: dict[str, tuple[Callable[[Recipe, str], Extract], tuple[str, ...], str]] = {
    OURS: (_ours("fft"), tuple(FEATURES), "featstore.compute.tensors"),
    f"{OURS} (nnaudio)": (_ours("nnaudio"), tuple(FEATURES), "nnAudio.features"),
    "librosa": (_librosa, tuple(FEATURES), "librosa"),
    "torchaudio": (_torchaudio, _SPECTRAL, "torchaudio.transforms"),
    "nnAudio": (_nnaudio, _SPECTRAL, "nnAudio.features"),
    "audioFlux": (_audioflux, ("logmel", "mel"), "audioflux"),
}

# Workers are forked from a process that has run this, so that none pays for imports or librosa's compilation.
INSTALLED = []
LEFT_OUT = {}  # each peer that is missing or refuses to load, and its error
with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    for _name, _tool in TOOLS.items():
        try:
            import_module(_tool[2])
            INSTALLED.append(_name)
        except Exception as _error:  # torchaudio raises RuntimeError beside a torch for another CUDA version
            if _name.startswith(OURS):
                raise
            LEFT_OUT[_name] = f"{type(_error).__name__}: {_error}".splitlines()[0]
    make_recipe("mixed", 16_000, {}).feature.reference(np.random.default_rng(0).random(4096, np.float32))
