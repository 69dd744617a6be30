"""What researchers do with a store: shuffled crops for their own loops, and features and detectors of their own."""

import shutil
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import soundfile
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

import featstore
from bench import report, sounds
from bench.sounds import Case
from bench.training import in_turns

_FRAMES, _BATCH = 64, 64
_PLAIN = "`.npy` files, `np.load`"
_CALL_BATCHES = (1, 2, 8)  # the plain call gets the best of these


class _Files(Dataset[tuple[Tensor, int, int]]):
    """The usual Dataset over a file per clip."""

    def __init__(self, paths: Sequence[Path], mmap_mode: Any):
        self._paths, self._mmap_mode = list(map(str, paths)), mmap_mode

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: int) -> tuple[Tensor, int, int]:
        frames = np.load(self._paths[index], self._mmap_mode)
        start = np.random.randint(len(frames) - _FRAMES + 1)
        crop = frames[start : start + _FRAMES]
        return torch.from_numpy(np.array(crop) if self._mmap_mode else crop), 0, index % 4


def crops(tape: NDArray[np.int16], case: Case, work: Path, rounds: int) -> str:
    sounds.write_files(tape, case, work / "data")
    store = featstore.open(featstore.build(work / "data", work, features="logmel", device="cpu").stores[0].path)
    paths = [work / f"{number}.npy" for number in range(case.clips)]
    for path, value in zip(paths, store.read_many(store.clips(), "logmel"), strict=True):
        np.save(path, value)
    made = partial(store.dataset, "logmel", frames=_FRAMES)
    datasets: dict[str, Any] = {
        _PLAIN: _Files(paths, None),
        "`.npy` files, memory-mapped": _Files(paths, "r"),
        "`store.dataset`": made(),
        "`store.dataset`, `unpack=False`": made(unpack=False),
        "the DataLoader alone, on items that are ready": [made()[0]] * case.clips,
    }
    cells: dict[str, list[str]] = {name: [] for name in datasets}
    for workers in (0, 2):
        loaders = {
            name: DataLoader(dataset, _BATCH, shuffle=True, num_workers=workers, persistent_workers=workers > 0)
            for name, dataset in datasets.items()
        }
        times = in_turns({name: partial(deque, loader, 0) for name, loader in loaders.items()}, 2 * rounds + 1)
        for name, found in times.items():
            rates = [case.clips / seconds for seconds in found]
            cells[name] += [report.spread(rates), f"{median(times[_PLAIN]) / median(found):.1f}x"]
    header = [f"{_FRAMES} frames from {case}", "crops/s, no workers", "vs `np.load`", "2 workers", "vs `np.load`"]
    unpacking = 1000 * median(in_turns({"": made}, rounds)[""]) / case.clips
    table = report.table(header, ([name, *row] for name, row in cells.items()))
    return f"{table}\n\nMaking the dataset takes {report.figure(unpacking)} ms per clip, once."


def _spectrum(y: Tensor) -> Tensor:
    return torch.stft(y, 1024, 512, window=torch.hann_window(1024), return_complex=True).abs().square()


def octaves(y: Tensor, sr: int) -> Tensor:
    power = _spectrum(y)
    return torch.stack([power[:, 2**band : 2 ** (band + 1)].sum(1) for band in range(1, 9)], 2).add(1e-10).log10()


class Network(nn.Module):
    """A convolutional encoder, with random weights."""

    def __init__(self, width: int):
        super().__init__()
        sizes = pairwise((1, width, 2 * width, 4 * width, 8 * width))
        self.layers = nn.Sequential(*(each for size in sizes for each in (nn.Conv2d(*size, 3, 2, 1), nn.ReLU())))

    def forward(self, y: Tensor, sr: int) -> Tensor:
        return self.layers(_spectrum(y).add(1e-10).log10()[:, None]).mean(2).mT


@torch.inference_mode()
def _call(code: Any, load: Callable[[range], Tensor], case: Case, size: int) -> None:
    for start in range(0, case.clips, size):
        code(load(range(start, min(start + size, case.clips))), case.sr)


def caching(tape: NDArray[np.int16], case: Case, work: Path, rounds: int) -> str:
    sounds.write_files(tape, case, work / "data")
    paths = sorted((work / "data").rglob("*.wav"))

    def from_files(numbers: range) -> Tensor:
        return torch.from_numpy(np.stack([soundfile.read(paths[i], dtype="float32")[0] for i in numbers]))

    def build(own: Any) -> None:
        featstore.build(work / "data", work / f"out/{time.monotonic_ns()}", features=own, device="cpu")

    audio, rows = from_files(range(case.clips)), []
    loads = {"memory": lambda numbers: audio[numbers.start : numbers.stop], "files": from_files}
    codes: dict[str, Any] = {
        "octave bands": octaves,
        "a small CNN": Network(16).eval(),
        "a wider CNN": Network(48).eval(),
    }
    for name, code in codes.items():
        ways = {f"{at} {n}": partial(_call, code, load, case, n) for at, load in loads.items() for n in _CALL_BATCHES}
        ways["build"] = partial(build, code)
        times = {way: [1000 * each / case.clips for each in found] for way, found in in_turns(ways, rounds).items()}
        shutil.rmtree(work / "out")
        plain = [min((times[f"{at} {n}"] for n in _CALL_BATCHES), key=median) for at in loads]
        added = (f"{median(times['build']) / median(found) - 1:+.0%}" for found in plain)
        rows.append([name, *map(report.spread, (*plain, times["build"])), *added])
    header = [
        f"ms per clip, {case}",
        "called on audio in memory",
        "called on files",
        "`build`",
        "vs memory",
        "vs files",
    ]
    return report.table(header, rows)


class Peaks:
    """The least that an own detector can be."""

    def fit(self, clips: Sequence[Any]) -> None:
        self.usual = np.mean([clip.max(0) for clip in clips], 0)

    def anomaly_score(self, clips: Sequence[Any]) -> list[float]:
        return [np.abs(clip.max(0) - self.usual).mean() for clip in clips]


def autoencoder() -> nn.Module:
    return nn.Sequential(nn.Linear(640, 16), nn.ReLU(), nn.Linear(16, 640))


def _save_encoder(folder: Path) -> None:
    """The default architecture with one narrow layer and random weights, so that the work around it shows."""
    import transformers

    config = transformers.ASTConfig(hidden_size=32, num_hidden_layers=1, num_attention_heads=1, intermediate_size=32)
    transformers.ASTModel(config).save_pretrained(folder)
    transformers.ASTFeatureExtractor().save_pretrained(folder)


def commands(work: Path) -> Iterator[tuple[str, tuple[Any, ...]]]:
    """For the sweep, whose ``work`` folder holds data/ and fan.zarr: each command's name and arguments."""
    store, building = work / "fan.zarr", ("featstore", "build", "--root", work / "data", "--out", work / "own")
    yield "`featstore build`, an own feature", (*building, "--features", f"{__name__}:octaves")
    _save_encoder(work / "encoder")
    encoder = "--features", "embedding", "--set", f"embedding.model={work / 'encoder'}"
    yield "`featstore build`, a tiny `embedding`", (*building, *encoder)
    models = {
        "an estimator": ("sklearn.ensemble:IsolationForest",),
        "a module, 1 epoch": (f"{__name__}:autoencoder", "--epochs", 1),
        "`ae-mahalanobis`, 1 epoch": ("ae-mahalanobis", "--epochs", 1),
        "`arcface`, 1 epoch": ("arcface", "--epochs", 1),
        "an own class": (f"{__name__}:Peaks",),
    }
    for number, (name, model) in enumerate(models.items()):
        yield (
            f"`train run`, {name}",
            ("train", "run", "--store", store, "--out", work / f"own{number}", "--model", *model),
        )
    scoring = "train", "score", work / "own0", store, "--model", *models["an estimator"]
    yield "`train score`, an estimator on the store", scoring
    yield (
        "`train eval --scores`",
        ("train", "eval", "--scores", work / "own0", "--store", store, "--out", work / "own-eval"),
    )


def sections(tape: NDArray[np.int16], work: Path, rounds: int) -> Iterator[str]:
    yield crops(tape, Case(2000, 10), work / "crops", rounds)
    yield caching(tape, Case(300, 10), work / "caching", rounds)
