"""The classifier's examples, and their division by group into a test share and stratified folds."""

import logging
import warnings
from collections import Counter
from collections.abc import Sequence
from itertools import compress, product

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold

from train.classifier import LABELS
from train.clips.source import Example, Source
from train.errors import TrainError

log = logging.getLogger(__name__)
FOLDS = 3
_SHARES = 5  # of which one is for testing


def examples_of(sources: Sequence[Source]) -> list[Example]:
    """Every labelled clip, once: a copy could land on the other side from its original."""
    labelled = [
        Example(source, clip, len(LABELS) * number + LABELS.index(clip.label))
        for number, source in enumerate(sources)
        for clip in source.clips
        if clip.label
    ]
    unique: dict[str, Example] = {}
    for example in labelled:
        source, clip, tag = example
        if not clip.silent and (first := unique.setdefault(source.fingerprint(clip), example)).tag != tag:
            raise TrainError(
                f"{first.clip.path} in {first.source.store.location} and {clip.path} in {source.store.location} are "
                "the same sound, under different classes. Remove one, and build with --prune."
            )
    if len(unique) < len(labelled):
        log.warning("Leaving out %d clips that are silent, or copies of others.", len(labelled) - len(unique))
    return list(unique.values())


def _check_groups(classes: Sequence[str], groups: Sequence[int]) -> None:
    for name, count in zip(classes, groups, strict=True):
        if not count:
            raise TrainError(
                f"There are no clips of {name}, and the classifier needs both conditions of each machine. "
                "Without recordings of faults, use a detector such as --model signature."
            )
        if count <= FOLDS:
            raise TrainError(
                f"{name} has {count} group(s) of clips, but needs {FOLDS + 1}: one to test, and one for each of "
                f"{FOLDS} folds. Add separate recordings."
            )


def _whole_recordings(examples: Sequence[Example], classes: Sequence[str]) -> list[Example]:
    """A store groups a long recording's windows by the minute. With enough recordings, each is one group."""
    recordings = Counter(tag for tag, _ in {(tag, clip.path) for _, clip, tag in examples})
    by_minute = {e for e in examples if e.clip.window is not None and e.clip.group.startswith(f"{e.clip.path}#")}
    if few := sorted({classes[e.tag] for e in by_minute if recordings[e.tag] <= FOLDS}):
        log.warning(
            "With under %d recordings of %s, different minutes of one recording train and test. "
            "The accuracy may then only show that recordings can be told apart.",
            *(FOLDS + 1, ", ".join(few)),
        )
    return [
        e._replace(clip=e.clip._replace(group=e.clip.path)) if e in by_minute and recordings[e.tag] > FOLDS else e
        for e in examples
    ]


def divide(examples: Sequence[Example], classes: Sequence[str], seed: int) -> list[list[Example]]:
    """The test share, then the folds. Each has every class, in nearly the same proportions, and whole groups."""
    examples = _whole_recordings(examples, classes)
    tags = np.array([example.tag for example in examples], int)
    names, groups = np.unique([f"{tag // len(LABELS)}/{clip.group}" for _, clip, tag in examples], return_inverse=True)
    # Numbering the groups at random shuffles them.
    groups = np.random.default_rng(seed).permutation(len(names))[groups]
    holds = np.zeros((len(names), len(classes)), bool)
    holds[groups, tags] = True
    _check_groups(classes, holds.sum(0).tolist())

    part_of, shares = np.zeros(len(names), int), min(_SHARES, *holds.sum(0))
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # about a rare class, which is mended below
        rest, _ = list(StratifiedGroupKFold(shares).split(tags, tags, groups))[seed % shares]
        for number, (_, fold) in enumerate(StratifiedGroupKFold(FOLDS).split(rest, tags[rest], groups[rest]), 1):
            part_of[groups[rest[fold]]] = number
    # Groups that hold both classes can leave a part without one. It then gets a group from the part that has most.
    for having, part in product(map(np.flatnonzero, holds.T), range(FOLDS + 1)):
        if part not in part_of[having]:
            spare = having[part_of[having] == np.bincount(part_of[having]).argmax()]
            part_of[spare[holds[spare].sum(1).argmin()]] = part
    return [list(compress(examples, part_of[groups] == part)) for part in range(FOLDS + 1)]
