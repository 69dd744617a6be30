"""Adding a machine that was fitted on its own to a detector, so that the others' scores stay exactly as they were."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from train.baseline.usual import UsualLevels
from train.clips.ids import UNKNOWN, Ids
from train.clips.levels import Values
from train.detectors import Detector, Explanation
from train.files import Weights
from train.runs.trained import TrainedDetector

_NOBODY = -2  # owns the states of a machine that was started afresh


class _Part(NamedTuple):
    detector: Detector
    state: int  # as that detector counts them


class _Joined:
    """Stands in for a detector, and hands each clip to the one that knows its state."""

    def __init__(self, parts: list[_Part]):
        self.parts = parts  # per state, and then for an unknown one

    def __getattr__(self, name: str) -> Any:
        return getattr(self.parts[UNKNOWN].detector, name)

    def _by_detector(self, ids: Sequence[int]) -> Iterator[tuple[Detector, list[int], list[int]]]:
        """Each detector, with the positions of its clips, and their states as it counts them."""
        parts = [self.parts[state] for state in ids]
        for detector in {part.detector for part in parts}:
            own = [i for i, part in enumerate(parts) if part.detector is detector]
            yield detector, own, [parts[i].state for i in own]

    def score(self, values: Iterable[Values], ids: Sequence[int]) -> NDArray[np.float64]:
        clips, scores = list(values), np.empty(len(ids))
        for detector, own, states in self._by_detector(ids):
            scores[own] = detector.score([clips[i] for i in own], states)
        return scores

    def explain_all(
        self, values: Sequence[Values], ids: Sequence[int], usual: Sequence[UsualLevels]
    ) -> Iterator[Explanation]:
        found: dict[int, Explanation] = {}
        for detector, own, states in self._by_detector(ids):
            explanations = detector.explain_all([values[i] for i in own], states, [usual[i] for i in own])
            found.update(zip(own, explanations, strict=True))
        return (found[i] for i in range(len(ids)))

    def confirm(self, values: Iterable[Values], state: int, margin: float) -> Weights:
        return self.parts[state].detector.confirm(values, self.parts[state].state, margin)

    def score_confirmed(self, values: Iterable[Values], state: int, learnt: Weights) -> NDArray[np.float64]:
        return self.parts[state].detector.score_confirmed(values, self.parts[state].state, learnt)


def copy_of(model: TrainedDetector, original: str, name: str) -> TrainedDetector:
    """A detector of one ID, ``name``, which judges exactly as ``model`` judges ``original``."""
    index, old = model.ids.names.index(original), model.baseline
    states = old.states_of(index).tolist()
    baseline = replace(old, owners=np.zeros(len(states), np.intp), centres=old.centres[states])
    if old.spectrum:
        baseline.off_levels = cast(Values, old.off_levels)[[index]]
        baseline.level_ranges = cast(Values, old.level_ranges)[states]
        baseline.examples = cast(Values, old.examples)[states]
    return replace(
        model,
        detector=cast(Detector, _Joined([_Part(model.detector, state) for state in (*states, UNKNOWN)])),
        baseline=baseline,
        ids=Ids([(name, model.ids.keys[index][1])]),
        thresholds={name: model.thresholds[original]},
        correlations={name: model.correlations.get(original, 0)},
        shifts=model.shifts[states],
        margins=model.margins[states],
        usual=model.usual[[*states, UNKNOWN]],
        confirmed={name: model.confirmed.get(original, ())},
    )


def with_machine(model: TrainedDetector, new: TrainedDetector) -> TrainedDetector:
    """``model`` with the only ID of ``new``, which takes the place of an ID of that name."""
    (key,), old, own = new.ids.keys, model.baseline, new.baseline
    ids = Ids([*model.ids.keys, key])
    index = ids.keys.index(key)
    moved = {i: ids.keys.index(each) for i, each in enumerate(model.ids.keys) if each != key}
    owners = np.array([moved.get(owner, _NOBODY) for owner in old.owners.tolist()] + [index] * len(own.owners))
    baseline = replace(old, owners=owners, centres=np.vstack([old.centres, own.centres]))
    if old.spectrum:
        off_levels = np.empty(len(ids), np.float32)
        off_levels[list(moved.values())] = cast(Values, old.off_levels)[list(moved)]
        off_levels[index] = cast(Values, own.off_levels)[0]
        examples, added = cast(Values, old.examples), cast(Values, own.examples)
        baseline.off_levels, baseline.level_ranges = off_levels, np.hstack([old.level_ranges, own.level_ranges])  # type: ignore[list-item]
        baseline.examples = np.vstack([examples, added.take(np.arange(examples.shape[1]), 1, mode="wrap")])
    first, name = model.detector, ids.names[index]
    parts = first.parts if isinstance(first, _Joined) else [_Part(first, s) for s in (*range(len(old.owners)), UNKNOWN)]
    parts = [*parts[:-1], *(_Part(new.detector, state) for state in range(len(own.owners))), parts[-1]]
    return replace(
        model,
        detector=cast(Detector, _Joined(parts)),
        baseline=baseline,
        ids=ids,
        thresholds={**model.thresholds, name: new.thresholds[key[0]]},
        correlations={**model.correlations, name: new.correlations[key[0]]},
        shifts=np.append(model.shifts, new.shifts),
        margins=np.append(model.margins, new.margins),
        usual=np.vstack([model.usual[:-1], new.usual[:-1], model.usual[-1:]]),
        confirmed={**model.confirmed, name: new.confirmed.get(key[0], ())},
    )
