"""``featstore.librosa`` beside librosa, one clip at a time from NumPy, and ``featstore.nn`` beside torchaudio."""

import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from statistics import median
from typing import Any

import librosa
import numpy as np
import torch
from numpy.typing import NDArray

import featstore.librosa
import featstore.nn
from bench import report, sounds

_SR = 22_050
_LAYER_SR = 16_000
_LEAST_SECONDS = 0.02  # a quick call is repeated for this long
Clip = dict[str, Any]  # audio, and what the calls that take no audio start from


def _script(lib: Any, y: NDArray[np.float32]) -> None:
    """Each call starts from the audio, as in most people's code."""
    feature = lib.feature
    lib.power_to_db(feature.melspectrogram(y=y, sr=_SR), ref=np.max)
    feature.delta(feature.mfcc(y=y, sr=_SR))
    feature.spectral_centroid(y=y, sr=_SR)
    feature.spectral_bandwidth(y=y, sr=_SR)
    feature.rms(y=y)
    feature.zero_crossing_rate(y)
    feature.chroma_cqt(y=y, sr=_SR)


def _feature(name: str, key: str, source: str) -> tuple[str, Callable[[Any, Clip], Any]]:
    return f"{name}({key}=)", lambda lib, clip: getattr(lib.feature, name)(**{key: clip[source]})


_DESCRIPTORS = [f"spectral_{name}" for name in ("contrast", "centroid", "bandwidth", "rolloff", "flatness")] + ["rms"]
CALLS: dict[str, Callable[[Any, Clip], Any]] = {
    "script": lambda lib, clip: _script(lib, clip["y"]),
    "stft": lambda lib, clip: lib.stft(clip["y"]),
    "cqt": lambda lib, clip: lib.cqt(clip["y"]),
    "power_to_db": lambda lib, clip: lib.power_to_db(clip["mel"]),
    "amplitude_to_db": lambda lib, clip: lib.amplitude_to_db(clip["magnitude"]),
    "pcen": lambda lib, clip: lib.pcen(clip["mel"]),
    "harmonic": lambda lib, clip: lib.effects.harmonic(clip["y"]),
    "delta": lambda lib, clip: lib.feature.delta(clip["mfcc"]),
    **dict(
        _feature(name, "y", "y")
        for name in [
            "melspectrogram",
            "mfcc",
            "chroma_stft",
            "chroma_cqt",
            "tonnetz",
            *_DESCRIPTORS,
            "zero_crossing_rate",
        ]
    ),
    **dict(_feature(name, "S", "power") for name in ("melspectrogram", "chroma_stft")),
    **dict(_feature(name, "S", "magnitude") for name in _DESCRIPTORS),
    **dict([_feature("mfcc", "S", "db"), _feature("chroma_cqt", "C", "cqt"), _feature("tonnetz", "chroma", "chroma")]),
}


def _audio(tape: NDArray[np.int16], case: sounds.Case) -> NDArray[np.float32]:
    return np.concatenate([sounds.clip(tape, case, number) for number in range(case.clips)]) / np.float32(32768)


def _clip(y: NDArray[np.float32]) -> Clip:
    magnitude, cqt = np.abs(librosa.stft(y)), np.abs(librosa.cqt(y, n_bins=252, bins_per_octave=36))
    mel = librosa.feature.melspectrogram(S=(power := magnitude**2))
    db = librosa.power_to_db(mel)
    derived = {"mfcc": librosa.feature.mfcc(S=db), "chroma": librosa.feature.chroma_cqt(C=cqt)}
    return {"y": y, "magnitude": magnitude, "power": power, "mel": mel, "db": db, "cqt": cqt, **derived}


def _milliseconds(call: Callable[[], object]) -> float:
    times = [time.perf_counter()]
    while times[-1] - times[0] < _LEAST_SECONDS:
        call()
        times.append(time.perf_counter())
    return 1000 * float(np.median(np.diff(times)))


def _race(ours: Callable[[], object], theirs: Callable[[], object], rounds: int) -> list[str]:
    """Both times and their ratio. The two take turns, with a pause in which the other's threads fall asleep."""
    times: tuple[list[float], list[float]] = ([], [])
    for _ in range(rounds):
        for call, own in zip((ours, theirs), times, strict=True):
            time.sleep(0.1)
            own.append(_milliseconds(call))
    return [*map(report.spread, times), f"{median(times[1]) / median(times[0]):.1f}x"]


def calls(tape: NDArray[np.int16], seconds: float, names: Sequence[str], rounds: int) -> str:
    rows = []
    with warnings.catch_warnings(action="ignore"):  # that the lowest octaves' filters are longer than a short clip
        warm, clip = (_clip(_audio(tape, sounds.Case(1, length, _SR))[0]) for length in (1, seconds))
        for name in names:
            for lib in (featstore.librosa, librosa):
                CALLS[name](lib, warm)
            ours, theirs = (partial(CALLS[name], lib, clip) for lib in (featstore.librosa, librosa))
            rows.append([f"`{name}`", *_race(ours, theirs, rounds)])
    about = f"Milliseconds for {seconds:g} s at {_SR:,} Hz, with {torch.get_num_threads()} thread(s)."
    return f"{about}\n\n{report.table(['call', 'featstore', 'librosa', 'lead'], rows)}"


def _torchaudio(name: str) -> Callable[[torch.Tensor], torch.Tensor]:
    from torchaudio import transforms

    options = {"n_fft": 2048, "hop_length": 512, "pad_mode": "constant"}
    mel = {**options, "n_mels": 128, "norm": "slaney", "mel_scale": "slaney"}
    if name == "stft":
        return transforms.Spectrogram(power=1, **options)
    if name == "mfcc":  # a channel axis makes it clip at each clip's own peak
        mfcc = transforms.MFCC(_LAYER_SR, 40, melkwargs=mel)
        return lambda y: mfcc(y[:, None])
    if name == "mel":
        return transforms.MelSpectrogram(_LAYER_SR, **mel)
    spectrogram = transforms.MelSpectrogram(_LAYER_SR, **mel | {"n_fft": 1024, "pad_mode": "reflect"})
    return lambda y: 10 * torch.log10(spectrogram(y) + 2.22e-16)


def _forward_and_backward(layer: Callable[[torch.Tensor], torch.Tensor], y: torch.Tensor) -> None:
    torch.autograd.grad(layer(y).sum(), y)


def layers(tape: NDArray[np.int16], rounds: int) -> str:
    rows = []
    for case in (sounds.Case(1, 1), sounds.Case(32, 1), sounds.Case(32, 10)):
        y = torch.from_numpy(_audio(tape, case)).requires_grad_()
        for name in ("stft", "mel", "logmel", "mfcc"):
            pair = featstore.nn.Extract(name, _LAYER_SR), _torchaudio(name)
            ours, theirs = (partial(_forward_and_backward, layer, y) for layer in pair)
            ours(), theirs()
            rows.append([f"`{name}`", case, *_race(ours, theirs, rounds)])
    header = ["layer", "clips", "featstore", "torchaudio", "lead"]
    return f"Milliseconds for a forward and a backward pass on the CPU.\n\n{report.table(header, rows)}"


def sections(tape: NDArray[np.int16], lengths: Sequence[float], chosen: Sequence[str], rounds: int) -> Iterator[str]:
    if names := [name for name in CALLS if not chosen or name.partition("(")[0] in chosen]:
        yield from (calls(tape, seconds, names, rounds) for seconds in lengths)
    if not chosen or "layer" in chosen:
        yield layers(tape, rounds)
