"""A user's estimator as a detector: scikit-learn's, PyOD's, or any object with ``fit`` and ``anomaly_score``."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import compress
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from featstore import Recipe
from train.baseline.selection import blocks_of, folds_of
from train.baseline.thresholds import Scored
from train.clips.ids import UNKNOWN
from train.clips.levels import Values, in_decibels
from train.detectors import HIGHEST, Detector, Fit, Job, one_by_one
from train.errors import TrainError
from train.files import Weights
from train.options import Options

# Ten folds keep each fit close to the whole, since some scores grow with the number of clips. Any first few are spread.
_FOLDS = (9, 4, 0, 7, 2, 5, 8, 1, 6, 3)
_ENOUGH_ALARMS = 10  # expected among a state's held-out clips, after which no more folds are fitted


def takes_clips(estimator: Any) -> bool:
    return hasattr(estimator, "anomaly_score")


def is_estimator(estimator: Any) -> bool:
    return hasattr(estimator, "fit") and (takes_clips(estimator) or hasattr(estimator, "get_params"))


def _anomaly_scores(estimator: Any, inputs: Any) -> Any:
    if takes_clips(estimator):
        return estimator.anomaly_score(inputs)
    # PyOD's scores rise for anomalies, and scikit-learn's fall. Only PyOD's estimators keep decision_scores_.
    last = estimator
    while hasattr(last, "steps") or hasattr(last, "best_estimator_"):  # a pipeline, or a search
        last = last.steps[-1][1] if hasattr(last, "steps") else last.best_estimator_
    if hasattr(last, "decision_scores_"):
        return estimator.decision_function(inputs)
    return -(getattr(estimator, "decision_function", None) or estimator.score_samples)(inputs)


def _attributes(estimator: Any) -> dict[str, Any]:
    return getattr(estimator, "__dict__", {})


def _below(weights: Weights, prefix: str) -> Weights:
    return {name.removeprefix(prefix): array for name, array in weights.items() if name.startswith(prefix)}


class EstimatorDetector(Detector):
    """One estimator for each state. A subclass says how to ``make`` a new one."""

    options = Detector.options | {"paper"}
    make: ClassVar[Callable[[], Any]]

    def __init__(self, recipe: Recipe, seed: int):
        self.recipe, self._seed, self._takes_clips = recipe, seed, takes_clips(type(self).make())
        self._estimators: list[Any] = []
        self._vectors: list[NDArray[np.float64]] = []  # what each was fitted on; clips are too large to keep

    @contextmanager
    def _naming_failures(self, task: str) -> Iterator[None]:
        try:
            yield
        except (ValueError, TypeError, AttributeError, IndexError, RuntimeError) as error:
            raise TrainError(f"{type(self).__name__} failed to {task}: {error}") from error

    def _inputs(self, values: Iterable[Values]) -> Any:
        """The clips as they are stored; or a row for each: its vector, or each bin's mean and spread over time."""
        if self._takes_clips:
            return list(values)
        levels = (in_decibels(value, self.recipe).astype(np.float64) for value in values)
        return np.stack([own[0] if self.recipe.vector else np.append(own.mean(0), own.std(0)) for own in levels])

    def _some(self, inputs: Any, chosen: Iterable[Any]) -> Any:
        """Copies, since an estimator may change its input."""
        rows = [row.copy() for row in compress(inputs, chosen)]
        return rows if self._takes_clips else np.stack(rows)

    def _fitted(self, inputs: Any) -> Any:
        estimator = type(self).make()
        with self._naming_failures(f"fit {len(inputs):,} clips of one ID and operating state"):
            settings = {} if self._takes_clips else estimator.get_params()
            unset = {name: self._seed for name, value in settings.items() if "random_state" in name and value is None}
            unset |= {name: True for name in settings if name.endswith("novelty")}  # or it cannot score new clips
            if unset:
                estimator.set_params(**unset)
            estimator.fit(inputs)
        return estimator

    def _scores(self, estimator: Any, inputs: Any) -> NDArray[np.float64]:
        with self._naming_failures("score"):
            scores = np.asarray(_anomaly_scores(estimator, inputs), np.float64)
            if scores.shape != (len(inputs),):
                raise ValueError(f"it gave shape {scores.shape} for {len(inputs)} clips, not one number for each")
        return scores

    def _fit(self, job: Job) -> list[Scored]:
        """Returns the scores of clips by fits that left them out."""
        folds = folds_of(job.clips, job.states, blocks_of(job.clips, job.states), len(_FOLDS))
        in_state, held_out = np.array(job.states.indices(job.clips)), list[Scored]()
        for state in range(len(job.states)):
            clips, own = list(compress(job.clips, in_state == state)), folds[in_state == state]
            inputs, before = self._inputs(job.source.read(clips)), len(held_out)
            for scored in (own == fold for fold in _FOLDS):
                if 0 < scored.sum() < len(own) and (len(held_out) - before) * job.options.false_alarm < _ENOUGH_ALARMS:
                    scores = self._scores(self._fitted(self._some(inputs, ~scored)), self._some(inputs, scored))
                    held_out += map(Scored, compress(clips, scored), scores.tolist())
            self._vectors += [] if self._takes_clips else [inputs.copy()]
            self._estimators.append(self._fitted(inputs))
        if not held_out:
            raise TrainError("No ID has two groups of training clips, so none can be held out. Add recordings.")
        if odd := [clip.path for clip, score in held_out if not np.isfinite(score)]:
            raise TrainError(f"{type(self).__name__} gave NaN or infinity for {len(odd):,} clips, such as {odd[0]}.")
        return held_out

    @classmethod
    def fit(cls, job: Job) -> list[Fit]:
        fits: list[Fit] = []
        for options, _ in one_by_one(job.options, job.control):
            held_out = (self := cls(job.source.recipe, options.seed))._fit(job)
            if fits and held_out == fits[0].held_out:  # it is deterministic
                break
            fits.append(Fit(self, held_out, []))
        return fits

    def score(self, values: Iterable[Values], ids: Sequence[int]) -> NDArray[np.float64]:
        """A clip of an unknown ID gets the lowest score that any estimator gives it."""
        inputs, scores = self._inputs(values), np.full(len(ids), HIGHEST)
        for state, estimator in enumerate(self._estimators):
            if (own := np.isin(ids, (state, UNKNOWN))).any():
                scores[own] = np.fmin(scores[own], self._scores(estimator, self._some(inputs, own)))
        return scores.clip(min=-HIGHEST)

    def weights(self) -> Weights:
        if not self._takes_clips:
            return {f"vectors.{state}": own for state, own in enumerate(self._vectors)}
        new, kept = _attributes(type(self).make()), {"states": np.array(len(self._estimators))}
        for state, estimator in enumerate(self._estimators):
            for name, value in _attributes(estimator).items():
                if isinstance(value, np.ndarray | np.generic | int | float) and np.asarray(value).dtype.kind in "biuf":
                    kept[f"attributes.{state}.{name}"] = np.asarray(value)
                elif name not in new:
                    return {f"unsaved.{name}": np.zeros(0)}
        return kept

    @classmethod
    def load(cls, weights: Weights, recipe: Recipe, options: Options) -> Self:
        """Nothing is pickled. Estimators are fitted again on the run's vectors; other objects get their arrays back."""
        self = cls(recipe, options.seed)
        if not self._takes_clips:
            self._vectors = [weights[f"vectors.{state}"] for state in range(len(_below(weights, "vectors.")) or 1)]
            self._estimators = [self._fitted(own.copy()) for own in self._vectors]
            return self
        if "states" not in weights:
            lacking = next((f"self.{name}" for name in _below(weights, "unsaved.")), "the state")
            raise TrainError(
                f"The run cannot keep {lacking} of {cls.__name__}. "
                "Keep what fit learns in NumPy arrays and numbers, or subclass Detector. Then train again."
            )
        for state in range(weights["states"].item()):
            self._estimators.append(estimator := cls.make())
            for name, array in _below(weights, f"attributes.{state}.").items():
                setattr(estimator, name, array if array.ndim else array.item())
        return self
