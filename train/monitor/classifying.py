"""``train.classify``: a saved ensemble's class for each file of a folder."""

import logging
import time
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import numpy as np

from featstore import ClipFeatures, Extractor, Recipe, Settings, UsageError
from train.classifier import LABELS
from train.errors import TrainError
from train.files import Location, listed
from train.models import CLASSIFIERS, classifier_class
from train.runs.folder import loading

log = logging.getLogger(__name__)
UNREADABLE = -1
_AT_ONCE = 32


@dataclass(frozen=True)
class Classified:
    path: str
    number: int  # -1 for a file that could not be read
    name: str | None
    probabilities: dict[str, float]
    seconds: float  # its share of the time taken, decoding included
    problem: str | None = None


class Classifier:
    """A classifier's run folder, loaded and kept warm."""

    def __init__(self, run: Location, *, feature: Any = None, device: str = "auto"):
        with loading(run, device) as (settings, weights):
            if settings["model"] not in CLASSIFIERS:
                raise TrainError(f"{run} holds a detector, not a classifier. Use train score.")
            self.classes: list[str] = settings["classes"]
            self.recipe, self.bins = Recipe(**settings["recipe"]), int(settings["bins"])
            self._code = feature
            self._audio, self._device = Settings(**settings["audio"]), device
            self.ensemble = classifier_class(settings["model"]).load(settings, weights, device)

    def to_onnx(self) -> bytes:
        return self.ensemble.to_onnx(self.bins, {"classes": self.classes, "recipe": asdict(self.recipe)})

    def _windows(self, paths: Iterable[Location]) -> Iterator[tuple[ClipFeatures, np.ndarray, float]]:
        """Each clip or window with its logits and its share of the time."""
        clips = Extractor([self.recipe.with_code(self._code)], self._audio, device=self._device).files(paths)
        started = time.perf_counter()
        while batch := list(islice(clips, _AT_ONCE)):
            values = [clip.values[self.recipe.name] for clip in batch if not clip.problem]
            logits = iter(self.ensemble.logits(values) if values else ())
            seconds = (time.perf_counter() - started) / len(batch)
            for clip in batch:
                yield clip._replace(values={}), np.zeros(0) if clip.problem else next(logits), seconds
            started = time.perf_counter()

    def files(self, paths: Location | Iterable[Location]) -> Iterator[Classified]:
        """One result per file; a folder's come in numeric order. A long file's windows are averaged."""
        for path, own in groupby(self._windows(listed(paths)), lambda window: window[0].path):
            clips, logits, shares = zip(*own, strict=True)
            if problem := clips[-1].problem:
                yield Classified(path, UNREADABLE, None, {}, sum(shares), problem)
                continue
            audible = [row for row, clip in zip(logits, clips, strict=True) if not clip.silent]
            mean = np.mean(audible or logits, 0, np.float64)
            # A dead microphone is never reported as normal: it gets the likeliest machine's anomaly.
            number = int(mean.argmax()) if audible else int(mean.argmax()) // len(LABELS) * len(LABELS) + 1
            chances = dict(zip(self.classes, np.exp(mean - np.logaddexp.reduce(mean)).tolist(), strict=True))
            problem = None if audible else "is silent, and counts as an anomaly"
            yield Classified(path, number, self.classes[number], chances, sum(shares), problem)


def classify(
    run: Location,
    data_dir: Location,
    *,
    results: Location | None = None,
    times: Location | None = None,
    feature: Any = None,
    device: str = "auto",
) -> list[Classified]:
    """Classify a folder's recordings. ``results`` gets a line per file with its class, and ``times`` its seconds.

    Raises:
        FeatstoreError: The run cannot be loaded, or the folder holds no audio.
    """
    outputs = [Path(path) for path in (results, times) if path is not None]
    if len({path.resolve() for path in outputs}) < len(outputs):
        raise UsageError("--results and --times name the same file.")
    if not Path(data_dir).exists():
        raise TrainError(f"{data_dir} does not exist. Give --data_dir a folder of recordings.")
    for path in outputs:
        if path.is_file():
            with path.open("rb") as file:
                if b"\0" in file.read(1024):
                    raise UsageError(f"{path} exists and is not text, so it will not be overwritten.")
        path.parent.mkdir(parents=True, exist_ok=True)
    classified = list(Classifier(run, feature=feature, device=device).files(data_dir))
    if Path(classified[0].path) == Path(data_dir) and Path(data_dir).is_dir():
        raise TrainError(f"{data_dir} {classified[0].problem}. Give --data_dir a folder of recordings.")
    for each in classified:
        if each.problem:
            log.warning("%s %s.", each.path, each.problem)
    if results is not None:
        Path(results).write_text("".join(f"{each.number}\n" for each in classified))
    if times is not None:
        Path(times).write_text("".join(f"{each.seconds:.6f}\n" for each in classified))
    return classified
