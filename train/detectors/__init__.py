"""Detectors: each is fitted on normal clips, and scores a clip higher the less normal it sounds."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from featstore import Clip, Recipe, Store
from train.baseline.baseline import Baseline
from train.baseline.selection import States
from train.baseline.thresholds import Scored
from train.baseline.usual import UsualLevels
from train.clips.levels import Values, in_decibels
from train.clips.source import Source, only_feature
from train.control import Control
from train.files import Weights
from train.options import COMMON, Options

HIGHEST = float(np.finfo(np.float32).max)  # the score of a clip so far from normal that the arithmetic overflows


class Job(NamedTuple):
    source: Source
    clips: Sequence[Clip]  # all normal; the detector holds some out for its thresholds
    states: States
    options: Options
    control: Control


class Fit(NamedTuple):
    detector: "Detector"
    held_out: list[Scored]  # each scored by a fit that had not seen it
    history: list[Any]  # a row of losses per epoch


def one_by_one(options: Options, control: Control) -> Iterator[tuple[Options, str]]:
    """For trials that are not fitted together: each one's options, and a suffix for its files. A stop ends them."""
    for trial in range(options.trials):
        if trial and control.should_stop():
            return
        yield replace(options, seed=options.seed + trial, trials=1), f"-trial{trial + 1}" * bool(trial)


class Explanation(NamedTuple):
    """Each is (frames, bins), where a vector is one frame. Powers and magnitudes are in dB."""

    actual: Values
    expected: Values
    error: Values  # how much each cell adds to the score, on any scale


class Detector(ABC):
    """A subclass defines the four abstract methods. The rest is optional."""

    options: ClassVar[frozenset[str]] = COMMON | {"trials", "false_alarm", "trust"}  # any other is a usage error
    takes_vectors: ClassVar[bool] = True
    updatable: ClassVar[bool] = False  # it fits in seconds, and has ``confirm`` and ``score_confirmed``
    joint: ClassVar[bool] = False  # in a comparison, it learns from all the stores at once
    recipe: Recipe

    @classmethod
    @abstractmethod
    def fit(cls, job: Job) -> list[Fit]:
        """One fit per trial; or only one, if the detector is deterministic."""

    @abstractmethod
    def score(self, values: Iterable[Values], ids: Sequence[int]) -> NDArray[np.float64]:
        """``values`` are shaped as a store gives them, and ``ids`` are the clips' states."""

    @abstractmethod
    def weights(self) -> Weights: ...

    @classmethod
    @abstractmethod
    def load(cls, weights: Weights, recipe: Recipe, options: Options) -> Self: ...

    @classmethod
    def fit_jointly(
        cls, training: Sequence[tuple[Source, Sequence[Clip]]], options: Options, control: Control, part: str
    ) -> type[Self]:
        """Learn what several stores' training clips share, and return the class whose ``fit`` builds on that."""
        return cls

    @classmethod
    def choose_feature(cls, store: Store, *, paper: bool) -> tuple[str, str]:
        """The feature to use if the user names none, and the reason."""
        if "logmel" in store.features:
            return "logmel", "its usual feature"
        return only_feature(store), "the one that the store has"

    def explain(self, value: Values, id_: int, usual: UsualLevels) -> Explanation:
        """By default, the clip is compared with its ID's usual levels."""
        actual = in_decibels(value, self.recipe)
        expected = usual.clip_to_normal_range(actual)
        return Explanation(actual, expected, np.square(actual - expected))

    def explain_all(
        self, values: Sequence[Values], ids: Sequence[int], usual: Sequence[UsualLevels]
    ) -> Iterator[Explanation]:
        """``explain`` for each clip. A detector overrides it if that is faster for many at once."""
        return map(self.explain, values, ids, usual)

    def confirm(self, values: Iterable[Values], state: int, margin: float) -> Weights:
        """Learn further healthy clips near a state, whose typical score lies ``margin`` below its threshold."""
        raise NotImplementedError

    def score_confirmed(self, values: Iterable[Values], state: int, learnt: Weights) -> NDArray[np.float64]:
        """As ``score``, but against the clips that ``confirm`` has learnt."""
        raise NotImplementedError

    def to_even_scale(self, scores: NDArray[np.float64]) -> NDArray[np.float64]:
        """Scores on a scale where those of normal clips lie about evenly around their mean."""
        return scores

    def from_even_scale(self, scores: NDArray[np.float64]) -> NDArray[np.float64]:
        return scores

    def to_onnx(
        self, baseline: Baseline, shifts: NDArray[np.float64], thresholds: Sequence[float], about: Mapping[str, Any]
    ) -> bytes | None:
        """The detector with a shift per state, a threshold per ID and ``about`` as metadata, if it has such a form."""
        return None

    def score_clips(self, source: Source, clips: Sequence[Clip], states: States) -> list[Scored]:
        return list(map(Scored, clips, self.score(source.read(clips), states.indices(clips)).tolist())) if clips else []
