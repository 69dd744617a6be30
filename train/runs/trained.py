"""A fitted detector with all that it needs to judge a new clip: what a run folder keeps."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from statistics import median_high
from typing import Any, NamedTuple, Self

from featstore import Clip, Recipe, Settings
from train.baseline.thresholds import Threshold
from train.baseline.usual import UsualLevels
from train.clips.ids import Ids
from train.clips.levels import Values
from train.clips.provenance import Stretches
from train.detectors import Detector, Explanation, regions
from train.errors import TrainError
from train.files import Location, Weights
from train.models import CLASSIFIERS, detector_class
from train.options import Options
from train.runs.folder import loading

LENGTH_SLACK = 1.15  # a clip this much longer or shorter than the training clips still scores like them
_USUAL = "usual_levels"
_PLAIN = ("machine", "store", "bins", "recordings")


class Lengths(NamedTuple):
    """Of the training clips, in seconds."""

    shortest: float
    usual: float
    longest: float

    @classmethod
    def of(cls, clips: Sequence[Clip]) -> "Lengths":
        """The odd windows at the ends of long recordings count as ordinary ones."""
        windows = [clip.end - clip.start for clip in clips if clip.window is not None]
        lengths = [clip.end - clip.start for clip in clips if clip.window is None]
        lengths += [median_high(windows)] * len(windows) if windows else []
        return cls(min(lengths), median_high(lengths), max(lengths))


@dataclass(frozen=True)
class TrainedDetector:
    name: str
    options: Options
    detector: Detector
    machine: str
    store: str
    bins: int
    audio: Settings
    lengths: Lengths
    ids: Ids
    thresholds: dict[str, Threshold]
    usual: Values  # from train.baseline.usual.measure
    fitted: frozenset[str]  # fingerprints of the training clips
    recordings: Stretches

    @property
    def recipe(self) -> Recipe:
        return self.detector.recipe

    def explain(self, value: Values, id_: int) -> Explanation:
        return self.detector.explain(value, id_, UsualLevels(*self.usual[id_]))

    def where(self, explanation: Explanation, id_: int, start: float, end: float) -> list[regions.Region]:
        return regions.find(explanation, UsualLevels(*self.usual[id_]), self.recipe, start, end)

    def to_onnx(self) -> bytes | None:
        limits = [self.thresholds[name].score for name in self.ids.names]
        about = {"ids": self.ids.names, "thresholds": limits, "seconds": self.lengths.usual}
        return self.detector.to_onnx(limits, about | {"recipe": asdict(self.recipe)})

    def saved(self) -> tuple[dict[str, Any], Weights]:
        settings = {name: getattr(self, name) for name in _PLAIN} | {
            "false_alarm": self.options.false_alarm,
            "audio": asdict(self.audio),
            "lengths": self.lengths._asdict(),
            "ids": self.ids.keys,
            "thresholds": {name: limit._asdict() for name, limit in self.thresholds.items()},
            "fitted": sorted(self.fitted),
        }
        return settings, {**self.detector.weights(), _USUAL: self.usual}

    @classmethod
    def load(cls, run: Location, device: str) -> Self:
        with loading(run, device) as (settings, weights):
            if settings["model"] in CLASSIFIERS:
                raise TrainError(f"{run} holds a classifier, not a detector. Use train classify.")
            options = Options(**settings["options"], false_alarm=settings["false_alarm"], device=device)
            return cls(
                usual=weights.pop(_USUAL),
                name=settings["model"],
                options=options,
                detector=detector_class(settings["model"]).load(weights, Recipe(**settings["recipe"]), options),
                audio=Settings(**settings["audio"]),
                lengths=Lengths(**settings["lengths"]),
                ids=Ids(settings["ids"]),
                thresholds={name: Threshold(**limit) for name, limit in settings["thresholds"].items()},
                fitted=frozenset(settings["fitted"]),
                **{name: settings[name] for name in _PLAIN},
            )
