"""A fitted detector with all that it needs to judge a new clip: what a run folder keeps."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import islice
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from featstore import Clip, Recipe, Settings
from train.baseline.baseline import Baseline, Prepared
from train.baseline.lengths import Lengths
from train.baseline.thresholds import Threshold
from train.baseline.usual import UsualLevels
from train.clips.ids import UNKNOWN, Ids
from train.clips.levels import Values
from train.clips.provenance import Stretches
from train.clips.source import Source
from train.detectors import Detector, Explanation, regions
from train.errors import TrainError
from train.files import Location, Weights
from train.models import CLASSIFIERS, detector_class
from train.options import Options
from train.runs.folder import loading

_USUAL, _SHIFTS = "usual_levels", "state_shifts"
_PLAIN = ("machine", "store", "bins", "recordings")
_NOTICED_DB = 0.5  # of gain beyond the tolerance
_AT_ONCE = 64


class Assessment(NamedTuple):
    status: Literal["normal", "anomalous", "off", "recorder-changed"]
    score: float  # on the scale of the ID's threshold
    prepared: Prepared

    @property
    def remark(self) -> str | None:
        """What there is to say about the machine's state or the recorder."""
        gain, cutoff = self.prepared.gain, self.prepared.cutoff
        if self.status == "off":
            return "the machine is not running"
        changes = []
        if abs(self.prepared.excess) > _NOTICED_DB:
            changes.append(f"everything is {abs(gain):.0f} dB {'louder' if gain > 0 else 'quieter'} than usual")
        if cutoff is not None:
            changes.append(f"there is nothing above {cutoff / 1000:.2g} kHz")
        return ", and ".join(changes) + ". Check the recorder" * (self.status == "recorder-changed") or None


@dataclass(frozen=True)
class TrainedDetector:
    name: str
    options: Options
    detector: Detector
    baseline: Baseline
    ids: Ids
    machine: str
    store: str
    bins: int
    audio: Settings
    lengths: Lengths
    thresholds: dict[str, Threshold]  # by ID
    shifts: NDArray[np.float64]  # per state, what brings its scores to its ID's threshold, on the detector's even scale
    correlations: dict[str, float]  # by ID, between neighbouring healthy scores
    usual: Values  # from train.baseline.usual.measure
    fitted: frozenset[str]  # fingerprints of the training clips
    recordings: Stretches

    @property
    def recipe(self) -> Recipe:
        return self.detector.recipe

    def _scores(self, values: Sequence[Values], states: Sequence[int]) -> NDArray[np.float64]:
        scores, shifts = self.detector.score(values, states), np.append(self.shifts, 0)[states]
        return np.where(shifts, self.detector.from_even_scale(self.detector.to_even_scale(scores) + shifts), scores)

    def _without_gain(self, clip: Prepared) -> Values:
        return self.baseline.spectrum.amplified(clip.value, -clip.excess) if self.baseline.spectrum else clip.value

    def assess(self, values: Sequence[Values], ids: Sequence[int]) -> list[Assessment]:
        """A change is put down to the recorder only if the clip is normal once that change is undone."""
        clips = list(map(self.baseline.prepare, values, ids))
        scores = self._scores([clip.value for clip in clips], [clip.state for clip in clips]) if clips else np.zeros(0)
        assessments = []
        for clip, id_, score in zip(clips, ids, map(float, scores), strict=True):
            limit = -np.inf if id_ == UNKNOWN else self.thresholds[self.ids.names[id_]].score
            undone = self._scores([self._without_gain(clip)], [clip.state])[0] if clip.excess else score
            changed = abs(clip.excess) > _NOTICED_DB or clip.cutoff is not None
            if clip.off or (clip.quiet and undone > limit):
                assessments.append(Assessment("off", score, clip))
            elif changed:
                assessments.append(Assessment("recorder-changed" if undone <= limit else "anomalous", score, clip))
            else:
                assessments.append(Assessment("normal" if undone <= limit else "anomalous", float(undone), clip))
        return assessments

    def assess_clips(self, source: Source, clips: Sequence[Clip]) -> Iterator[tuple[Clip, float, str]]:
        """Each stored clip with its score and status."""
        values = source.read(clips)
        for start in range(0, len(clips), _AT_ONCE):
            batch = clips[start : start + _AT_ONCE]
            assessments = self.assess(list(islice(values, len(batch))), self.ids.indices(batch))
            yield from ((clip, each.score, each.status) for clip, each in zip(batch, assessments, strict=True))

    def explain(self, value: Values, id_: int) -> Explanation:
        """The levels are the clip's own, gain included, unless that is beyond the tolerance."""
        clip, spectrum = self.baseline.prepare(value, id_), self.baseline.spectrum
        explanation = self.detector.explain(self._without_gain(clip), clip.state, UsualLevels(*self.usual[clip.state]))
        if not spectrum or abs(clip.excess) > _NOTICED_DB:
            return explanation
        gain = np.float32(clip.gain) * spectrum.response
        return explanation._replace(actual=explanation.actual + gain, expected=explanation.expected + gain)

    def where(self, explanation: Explanation, id_: int, start: float, end: float) -> list[regions.Region]:
        state = UNKNOWN if id_ == UNKNOWN else self.baseline.place(explanation.actual.mean(0), id_)[0]
        return regions.find(explanation, UsualLevels(*self.usual[state]), self.recipe, start, end)

    def to_onnx(self) -> bytes | None:
        limits = [self.thresholds[name].score for name in self.ids.names]
        about = {"ids": self.ids.names, "thresholds": limits, "seconds": self.lengths.usual}
        return self.detector.to_onnx(self.baseline, self.shifts, limits, about | {"recipe": asdict(self.recipe)})

    def saved(self) -> tuple[dict[str, Any], Weights]:
        settings = {name: getattr(self, name) for name in _PLAIN} | {
            "false_alarm": self.options.false_alarm,
            "audio": asdict(self.audio),
            "lengths": self.lengths._asdict(),
            "ids": self.ids.keys,
            "thresholds": {name: limit._asdict() for name, limit in self.thresholds.items()},
            "correlations": self.correlations,
            "fitted": sorted(self.fitted),
        }
        return settings, {
            **self.detector.weights(),
            **self.baseline.weights(),
            _USUAL: self.usual,
            _SHIFTS: self.shifts,
        }

    @classmethod
    def load(cls, run: Location, device: str) -> Self:
        with loading(run, device) as (settings, weights):
            if settings["model"] in CLASSIFIERS:
                raise TrainError(f"{run} holds a classifier, not a detector. Use train classify.")
            options = Options(**settings["options"], false_alarm=settings["false_alarm"], device=device)
            recipe, ids = Recipe(**settings["recipe"]), Ids(settings["ids"])
            return cls(
                usual=weights.pop(_USUAL),
                shifts=weights.pop(_SHIFTS, np.zeros(len(ids))),
                correlations=settings.get("correlations", {}),
                baseline=Baseline.load(weights, recipe, len(ids), settings["bins"]),
                name=settings["model"],
                options=options,
                detector=detector_class(settings["model"]).load(weights, recipe, options),
                audio=Settings(**settings["audio"]),
                lengths=Lengths(**settings["lengths"]),
                ids=ids,
                thresholds={name: Threshold(**limit) for name, limit in settings["thresholds"].items()},
                fitted=frozenset(settings["fitted"]),
                **{name: settings[name] for name in _PLAIN},
            )
