"""Which clips a detector is fitted, validated and tested on."""

import logging
import math
import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from featstore import Clip
from train.clips.source import Source
from train.errors import TrainError

log = logging.getLogger(__name__)
_VALIDATION_SHARE = 0.1
_FEWEST_CLIPS = 3  # batch normalisation needs two to fit, and one validates
_FOLD_ORDER = (4, 1, 3, 0, 2)  # so that the first few are spread over time
_SPARE = 2  # times the fewest held-out clips whose ranks can set a threshold
_FEW_GROUPS, _LONG_GROUP, _BLOCKS = 5, 10, 10
_MOST_OF = 2 / 3  # a state's clips: too few are left when a group that large is held out


class States:
    """The operating state of each training clip. States are numbered through all IDs."""

    def __init__(self, of: Mapping[Clip, int], count: int):
        self._of, self._count = of, count

    def __len__(self) -> int:
        return self._count

    def indices(self, clips: Sequence[Clip]) -> list[int]:
        return [self._of[clip] for clip in clips]


def spread_sample(clips: Sequence[Clip], states: States, most: int) -> list[Clip]:
    """Up to ``most`` clips of each state, spread evenly through it."""
    by_state = defaultdict(list)
    for clip, state in zip(clips, states.indices(clips), strict=True):
        by_state[state].append(clip)
    return [clip for own in by_state.values() for clip in own[:: -(-len(own) // most)]]


def _validation(clips: Sequence[Clip], states: States, seed: int) -> set[Clip]:
    """A tenth of each state's groups. A state that is one long recording gives up the end of it."""
    by_state = defaultdict(list)
    for clip, state in zip(clips, states.indices(clips), strict=True):
        by_state[state].append(clip)
    names = sorted({clip.group for clip in clips})
    ranks = dict(zip(names, random.Random(seed).sample(range(len(names)), len(names)), strict=True))
    ranked = {
        state: sorted({clip.group for clip in members}, key=ranks.__getitem__) for state, members in by_state.items()
    }
    fitted = {own[-1] for own in ranked.values()}  # states may share groups, and each must keep one
    groups: set[str] = set()
    ends: set[Clip] = set()
    for state, own in ranked.items():
        groups.update([group for group in own if group not in fitted][: max(round(_VALIDATION_SHARE * len(own)), 1)])
        if groups.isdisjoint(own) and len(by_state[state]) > 1:
            ends.update(by_state[state][-max(round(_VALIDATION_SHARE * len(by_state[state])), 1) :])
    return (ends | {clip for clip in clips if clip.group in groups}) or {clips[-1]}


def hold_out(clips: Sequence[Clip], states: States, seed: int) -> tuple[list[Clip], list[Clip]]:
    """The clips that a network is fitted on, and those that validate it."""
    held = _validation(clips, states, seed)
    if len(clips) - len(held) < _FEWEST_CLIPS - 1:
        raise TrainError("There are too few groups of training clips to set one aside. Add recordings.")
    return [clip for clip in clips if clip not in held], [clip for clip in clips if clip in held]


def blocks_of(clips: Sequence[Clip], states: States) -> NDArray[np.intp]:
    """A number for each clip's group. One that is most of its state, or a few long ones, are cut into stretches."""
    members: dict[int, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for position, (clip, state) in enumerate(zip(clips, states.indices(clips), strict=True)):
        members[state][clip.group].append(position)
    numbers: dict[tuple[str, int], int] = {}
    blocks = np.empty(len(clips), np.intp)
    for groups in members.values():
        count = sum(map(len, groups.values()))
        for group, positions in groups.items():
            long = (
                len(groups) < _FEW_GROUPS and len(positions) >= _LONG_GROUP and clips[positions[0]].window is not None
            )
            parts = min(_BLOCKS, len(positions)) if long or len(positions) > _MOST_OF * count else 1
            for part, stretch in enumerate(np.array_split(positions, parts)):
                blocks[stretch] = numbers.setdefault((group, part), len(numbers))
    return blocks


def folds_of(clips: Sequence[Clip], states: States, blocks: NDArray[np.intp], count: int) -> NDArray[np.intp]:
    """Each clip's fold: a run of each state's blocks, in the order of their names.

    That is usually the order of recording. Sound drifts, and a clip is too like the one before it to stand for those
    that will be recorded later.
    """
    strata: dict[tuple[int, str | None], dict[int, None]] = defaultdict(dict)
    for clip, state, block in zip(clips, states.indices(clips), blocks.tolist(), strict=True):
        strata[state, clip.domain][block] = None
    folds: dict[int, int] = {}
    for own in strata.values():
        for position, block in enumerate(own):
            folds.setdefault(block, position * count // len(own))
    return np.array([folds[block] for block in blocks.tolist()])


def folds_to_hold_out(
    clips: Sequence[Clip], states: States, validation: Sequence[Clip], false_alarm: float
) -> list[tuple[list[Clip], list[Clip]]]:
    """As many folds as a costly detector needs for its thresholds: for each, the clips to fit and those to score."""
    in_state, needed = np.array(states.indices(clips)), 1 / false_alarm - 1
    if np.bincount(states.indices(validation), minlength=len(states)).min() >= needed - 1e-9:
        return []
    folds, chosen = folds_of(clips, states, blocks_of(clips, states), len(_FOLD_ORDER)), []
    for fold in _FOLD_ORDER[: math.ceil(len(_FOLD_ORDER) * _SPARE * needed / np.bincount(in_state).min())]:
        scored = (folds == fold) & np.isin(in_state, in_state[folds != fold])
        # A state whose only clips are in this fold cannot be scored, and stays.
        if scored.any() and (~scored).sum() >= _FEWEST_CLIPS + len(states) - 1:
            chosen.append((list(compress(clips, ~scored)), list(compress(clips, scored))))
    return chosen


def select(source: Source) -> tuple[list[Clip], list[Clip]]:
    """The training clips and the test clips. The first are normal, and none is a copy of a test clip."""
    test = [clip for clip in source.clips if clip.split == "test"]
    tested = set(map(source.fingerprint, test))
    normal = [clip for clip in source.clips if clip.split == "train" and clip.label == "normal"]
    distinct = [clip for clip in normal if source.fingerprint(clip) not in tested]
    if len(distinct) < len(normal):
        log.warning("Leaving out %d training clips that are copies of test clips.", len(normal) - len(distinct))
    # A held-out clip would look very normal beside its copy, and make the thresholds too tight.
    unique = list({(clip.id, clip.snr, source.fingerprint(clip)): clip for clip in distinct[::-1]}.values())[::-1]
    if len(unique) < len(distinct):
        log.warning("Leaving out %d training clips that are copies of others.", len(distinct) - len(unique))
    if len(unique) < _FEWEST_CLIPS:
        raise TrainError(
            f"{source.store.location} has {len(unique)} normal training clips, but {_FEWEST_CLIPS} are the fewest "
            "that work. Add recordings, or cut them up with featstore build --window."
        )
    return unique, test
