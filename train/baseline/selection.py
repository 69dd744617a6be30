"""Which clips a detector is fitted, validated and tested on."""

import logging
import random
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from featstore import Clip
from train.clips.source import Source
from train.errors import TrainError

log = logging.getLogger(__name__)
VALIDATION_SHARE = 0.1
_FEWEST_CLIPS = 3  # batch normalisation needs two to fit, and one validates
_FEW_GROUPS, _LONG_GROUP, _BLOCKS = 5, 10, 10


def spread_sample(clips: Sequence[Clip], most: int) -> list[Clip]:
    """Up to ``most`` clips of each ID, spread evenly through it."""
    by_id = defaultdict(list)
    for clip in clips:
        by_id[clip.id, clip.snr].append(clip)
    return [clip for own in by_id.values() for clip in own[:: -(-len(own) // most)]]


def _validation(clips: Sequence[Clip], seed: int) -> set[Clip]:
    """A tenth of each ID's groups. An ID that is one long recording gives up the end of it."""
    by_id = defaultdict(list)
    for clip in clips:
        by_id[clip.id].append(clip)
    names = sorted({clip.group for clip in clips})
    ranks = dict(zip(names, random.Random(seed).sample(range(len(names)), len(names)), strict=True))
    ranked = {id_: sorted({clip.group for clip in members}, key=ranks.__getitem__) for id_, members in by_id.items()}
    fitted = {own[-1] for own in ranked.values()}  # IDs may share groups, and each must keep one
    groups: set[str] = set()
    ends: set[Clip] = set()
    for id_, own in ranked.items():
        groups.update([group for group in own if group not in fitted][: max(round(VALIDATION_SHARE * len(own)), 1)])
        if groups.isdisjoint(own) and len(by_id[id_]) > 1:
            ends.update(by_id[id_][-max(round(VALIDATION_SHARE * len(by_id[id_])), 1) :])
    return (ends | {clip for clip in clips if clip.group in groups}) or {clips[-1]}


def hold_out(clips: Sequence[Clip], seed: int) -> tuple[list[Clip], list[Clip]]:
    """The clips that a network is fitted on, and those that validate it."""
    held = _validation(clips, seed)
    if len(clips) - len(held) < _FEWEST_CLIPS - 1:
        raise TrainError("There are too few groups of training clips to set one aside. Add recordings.")
    return [clip for clip in clips if clip not in held], [clip for clip in clips if clip in held]


def blocks_of(clips: Sequence[Clip]) -> NDArray[np.intp]:
    """A number for each clip's group. An ID's only group, or its few long recordings, are cut into stretches."""
    members: dict[tuple[str, int | None], dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for position, clip in enumerate(clips):
        members[clip.id, clip.snr][clip.group].append(position)
    numbers: dict[tuple[str, int], int] = {}
    blocks = np.empty(len(clips), np.intp)
    for groups in members.values():
        for group, positions in groups.items():
            long = (
                len(groups) < _FEW_GROUPS and len(positions) >= _LONG_GROUP and clips[positions[0]].window is not None
            )
            parts = min(_BLOCKS, len(positions)) if long or len(groups) == 1 else 1
            for part, stretch in enumerate(np.array_split(positions, parts)):
                blocks[stretch] = numbers.setdefault((group, part), len(numbers))
    return blocks


def folds_of(clips: Sequence[Clip], blocks: NDArray[np.intp], count: int) -> NDArray[np.intp]:
    """Each clip's fold: a run of each ID's blocks, in the order of their names.

    That is usually the order of recording. Sound drifts, and a clip is too like the one before it to stand for those
    that will be recorded later.
    """
    strata: dict[tuple[str, int | None, str | None], dict[int, None]] = defaultdict(dict)
    for clip, block in zip(clips, blocks.tolist(), strict=True):
        strata[clip.id, clip.snr, clip.domain][block] = None
    folds: dict[int, int] = {}
    for own in strata.values():
        for position, block in enumerate(own):
            folds.setdefault(block, position * count // len(own))
    return np.array([folds[block] for block in blocks.tolist()])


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
