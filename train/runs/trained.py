"""A fitted detector with all that it needs to judge a new clip: what a run folder keeps."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from itertools import islice, repeat
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from featstore import Clip, Recipe, Settings
from train.baseline.baseline import Baseline, Prepared
from train.baseline.lengths import Lengths
from train.baseline.recorder import GAIN_TOLERANCE_DB, TRIED_GAINS_DB
from train.baseline.thresholds import Threshold
from train.baseline.usual import UsualLevels
from train.clips.ids import UNKNOWN, Ids
from train.clips.levels import Values
from train.clips.provenance import Stretches
from train.clips.source import Source
from train.detectors import Detector, Explanation, regions
from train.errors import TrainError
from train.files import Location, Weights
from train.models import CLASSIFIERS, Model, choose, saved_detector_class
from train.options import Options
from train.runs import probes
from train.runs.folder import loading

_USUAL, _SHIFTS, _MARGINS = "usual_levels", "state_shifts", "state_margins"
_UNKNOWN_MARGIN = 0.25  # for runs of format 1: small, so that a healthy machine's level is not overstated
_PLAIN = ("machine", "store", "bins", "recordings")
_AT_ONCE = 64
_RAISED = 0.5  # a level
_BEYOND_GAINS = 3  # a level without the measured gain, at which no other gain is worth trying
Status = Literal["normal", "anomalous", "off", "recorder-changed"]


class Assessment(NamedTuple):
    status: Status
    score: float  # on the scale of the ID's threshold
    prepared: Prepared
    level: float | None = None  # of the machine's own sound: 0 is a typical healthy clip, and 1 the threshold

    @property
    def remark(self) -> str | None:
        """What there is to say about the machine's state or the recorder."""
        gain, cutoff = self.prepared.gain, self.prepared.cutoff
        if self.status == "off":
            return "the machine is not running"
        changes = []
        if self.prepared.gain_changed:
            changes.append(f"everything is {abs(gain):.0f} dB {'louder' if gain > 0 else 'quieter'} than usual")
        if cutoff is not None:
            changes.append(f"there is nothing above {cutoff / 1000:.2g} kHz")
        return ", and ".join(changes) + ". Check the recorder" * (self.status == "recorder-changed") or None


class Confirmation(NamedTuple):
    """Clips that a user has confirmed as healthy. They can only lower a score, and only of their own ID's clips."""

    state: int  # counted among the ID's states: the nearest, whose threshold they share
    cut_off: bool  # they lack the highest bands, so that is no longer a change of recorder
    learnt: Weights  # by the detector


def _saved_detector(
    settings: dict[str, Any], weights: Weights, recipe: Recipe, options: Options, model: Model | None
) -> Detector:
    """An own model must repeat the run's probes. In a run that has none, it must describe itself as it did."""
    kind, own, saved = saved_detector_class(settings, model), settings.get("own"), probes.take(weights)
    if not (own and model):
        return kind.load(weights, recipe, options)
    other = TrainError(f"The run was fitted with {own}, not with {model.own}.")
    try:
        detector = kind.load(weights, recipe, options)
        if probes.agree(detector, saved) if saved else own == model.own:
            return detector
    except (LookupError, ValueError) as error:
        if own == model.own:
            raise TrainError(f"{model.name} cannot load what the run keeps ({error}). Has its code changed?") from error
        raise other from error
    if own != model.own:
        raise other
    raise TrainError(
        f"{model.name} gives other scores than it did in the run, so the thresholds do not hold. Its code or settings "
        "have changed, or it draws random numbers without a seed. Give the model as it was, or train a new run."
    )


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
    margins: NDArray[np.float64]  # per state, how far a typical healthy clip lies below the threshold, on that scale
    correlations: dict[str, float]  # by ID, between neighbouring healthy scores
    usual: Values  # from train.baseline.usual.measure
    fitted: frozenset[str]  # fingerprints of the training clips
    recordings: Stretches
    confirmed: dict[str, tuple[Confirmation, ...]] = field(default_factory=dict)  # by ID
    version: int = 1

    @property
    def recipe(self) -> Recipe:
        return self.detector.recipe

    def _shifted(self, scores: NDArray[np.float64], states: Sequence[int]) -> NDArray[np.float64]:
        shifts = np.append(self.shifts, 0)[states]
        return np.where(shifts, self.detector.from_even_scale(self.detector.to_even_scale(scores) + shifts), scores)

    def _confirmed_scores(
        self, values: Sequence[Values], states: Sequence[int], *, cut_off: bool = False
    ) -> NDArray[np.float64]:
        """Each clip's lowest score against its ID's confirmations, or infinity."""
        scores, owners = np.full(len(values), np.inf), np.append(self.baseline.owners, UNKNOWN)[states]
        for id_ in set(owners.tolist()) - {UNKNOWN}:
            rows = np.flatnonzero(owners == id_).tolist()
            for each in self.confirmed.get(self.ids.names[id_], ()):
                if each.cut_off or not cut_off:
                    state = int(self.baseline.states_of(id_)[each.state])
                    own = self.detector.score_confirmed([values[i] for i in rows], state, each.learnt)
                    scores[rows] = np.minimum(scores[rows], self._shifted(own, [state] * len(rows)))
        return scores

    def _scores(self, values: Sequence[Values], states: Sequence[int]) -> NDArray[np.float64]:
        scores = self._shifted(self.detector.score(values, states), states) if values else np.zeros(0)
        return np.minimum(scores, self._confirmed_scores(values, states))

    def _without(self, clip: Prepared, gain: float) -> Values:
        return self.baseline.spectrum.amplified(clip.value, -gain) if self.baseline.spectrum else clip.value

    def _level(self, score: float, state: int) -> float:
        limit = self.thresholds[self.ids.names[self.baseline.owners[state]]].score
        low, high = self.detector.to_even_scale(np.array([score, limit]))
        return 1 - float((high - low) / self.margins[state])

    def _scores_without_gain(self, clips: dict[int, Prepared]) -> dict[int, float]:
        """With each clip's measured gain taken away: all of it if the recorder has changed, else what is tolerated."""
        gains = (
            c.gain if c.gain_changed else np.clip(c.gain, -GAIN_TOLERANCE_DB, GAIN_TOLERANCE_DB) for c in clips.values()
        )
        values = list(map(self._without, clips.values(), gains))
        return dict(zip(clips, self._scores(values, [c.state for c in clips.values()]).tolist(), strict=True))

    def _may_be_gain(self, clip: Prepared, score: float) -> bool:
        """Whether a tolerated gain could bring down a score that is over the threshold."""
        plain = not (clip.gain_changed or clip.quiet or clip.state == UNKNOWN)
        return plain and self.baseline.spectrum is not None and self._level(score, clip.state) < _BEYOND_GAINS

    def _scores_at_best_gain(self, clips: dict[int, Prepared]) -> dict[int, float]:
        states = [clip.state for clip in clips.values()]
        tried = [self._scores([self._without(c, gain) for c in clips.values()], states) for gain in TRIED_GAINS_DB]
        return dict(zip(clips, np.min(tried, 0).tolist(), strict=True))

    def _assessed(self, clip: Prepared, score: float, limit: float, without_gain: float) -> Assessment:
        """A change is put down to the recorder only if the clip is normal once that change is undone."""
        if clip.off:
            return Assessment("off", score, clip)
        changed = clip.gain_changed or clip.quiet or clip.cutoff
        if changed and self._confirmed_scores([clip.value], [clip.state], cut_off=bool(clip.cutoff))[0] <= limit:
            return Assessment("normal", score, Prepared(clip.value, clip.state))
        normal: Status = "normal" if clip.cutoff is None else "recorder-changed"
        if clip.gain_changed:
            if without_gain <= limit:
                return Assessment("recorder-changed", score, clip)
        elif score <= limit and not clip.quiet:
            return Assessment(normal, score, clip)
        elif without_gain <= limit and not clip.quiet:
            return Assessment(normal, limit, clip)  # it still ranks above the clips that are normal as they are
        return Assessment("off" if clip.quiet else "anomalous", score, clip)

    def assess(self, values: Sequence[Values], ids: Sequence[int], lossy: Sequence[bool] = ()) -> list[Assessment]:
        """``lossy`` says which clips are known to have come through a codec."""
        clips = list(map(self.baseline.prepare, values, ids, lossy or repeat(False)))
        scores = self._scores([clip.value for clip in clips], [clip.state for clip in clips]).tolist()
        limits = [-np.inf if id_ == UNKNOWN else self.thresholds[self.ids.names[id_]].score for id_ in ids]
        doubted = {i: c for i, c in enumerate(clips) if c.gain and (c.gain_changed or scores[i] > limits[i])}
        again = dict(enumerate(scores)) | self._scores_without_gain(doubted)
        lowest = {i: min(score, again[i]) for i, score in enumerate(scores)}
        near = {i: c for i, c in enumerate(clips) if lowest[i] > limits[i] and self._may_be_gain(c, lowest[i])}
        again |= self._scores_at_best_gain(near) if near else {}
        return list(map(self._assessed, clips, scores, limits, again.values()))

    def with_levels(self, assessments: Sequence[Assessment]) -> list[Assessment]:
        """Add the level of each normal or anomalous clip. A tolerated gain is taken away first where it matters."""
        judged = {i: each for i, each in enumerate(assessments) if each.status in ("normal", "anomalous")}
        levels = {i: self._level(each.score, each.prepared.state) for i, each in judged.items()}
        high = {i: each.prepared for i, each in judged.items() if each.prepared.gain and _RAISED < levels[i] <= 1}
        for i, score in self._scores_without_gain({i: c._replace(gain_changed=False) for i, c in high.items()}).items():
            levels[i] = min(levels[i], self._level(score, high[i].state))
        return [each._replace(level=levels.get(i)) for i, each in enumerate(assessments)]

    def assess_clips(self, source: Source, clips: Sequence[Clip]) -> Iterator[tuple[Clip, float, str]]:
        """Each stored clip with its score and status."""
        values = source.read(clips)
        for start in range(0, len(clips), _AT_ONCE):
            batch = clips[start : start + _AT_ONCE]
            assessments = self.assess(list(islice(values, len(batch))), self.ids.indices(batch))
            yield from ((clip, each.score, each.status) for clip, each in zip(batch, assessments, strict=True))

    def _usual(self, clip: Prepared) -> UsualLevels:
        return UsualLevels(*self.usual[clip.state])

    def explain_all(self, clips: Sequence[Prepared]) -> Iterator[Explanation]:
        values = [self._without(clip, clip.gain) if clip.gain_changed else clip.value for clip in clips]
        states, usual = [clip.state for clip in clips], list(map(self._usual, clips))
        return self.detector.explain_all(values, states, usual) if clips else iter(())

    def explain(self, value: Values, id_: int) -> Explanation:
        return next(self.explain_all([self.baseline.prepare(value, id_)]))

    def where(self, clip: Prepared, explanation: Explanation, start: float, end: float) -> list[regions.Region]:
        return regions.find(explanation, self._usual(clip), self.recipe, start, end)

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
            _MARGINS: self.margins,
        }

    @classmethod
    def load(cls, run: Location, device: str, model: Any = None) -> Self:
        """``model`` is the user's own, if the run is of one."""
        model = None if model is None else choose(model)
        with loading(run, device) as (settings, weights):
            if settings["model"] in CLASSIFIERS:
                raise TrainError(f"{run} holds a classifier, not a detector. Use train classify.")
            return cls.restored(settings, weights, device, model)

    @classmethod
    def restored(cls, settings: dict[str, Any], weights: Weights, device: str, model: Any = None) -> Self:
        options = Options(**settings["options"], false_alarm=settings["false_alarm"], device=device)
        recipe, ids = Recipe(**settings["recipe"]), Ids(settings["ids"])
        return cls(
            usual=weights.pop(_USUAL),
            shifts=weights.pop(_SHIFTS, np.zeros(len(ids))),
            margins=weights.pop(_MARGINS, np.full(len(ids), _UNKNOWN_MARGIN)),
            correlations=settings.get("correlations", {}),
            baseline=Baseline.load(weights, recipe, len(ids), settings["bins"]),
            name=settings["model"],
            options=options,
            detector=_saved_detector(settings, weights, recipe, options, model),
            audio=Settings(**settings["audio"]),
            lengths=Lengths(**settings["lengths"]),
            ids=ids,
            thresholds={name: Threshold(**limit) for name, limit in settings["thresholds"].items()},
            fitted=frozenset(settings["fitted"]),
            **{name: settings[name] for name in _PLAIN},
        )
