"""The classifier's examples, and their division by group into a test share and stratified folds."""

import logging
from collections import Counter
from collections.abc import Sequence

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
    counts = [len(set(groups[tags == tag])) for tag in range(len(classes))]
    _check_groups(classes, counts)

    # Numbering the groups at random shuffles them. Before scikit-learn 1.8, shuffle=True spoils the stratification.
    groups = np.random.default_rng(seed).permutation(len(names))[groups]
    shares = list(StratifiedGroupKFold(min(_SHARES, *counts)).split(tags, tags, groups))
    rest, test = shares[seed % len(shares)]
    parts = [test, *(rest[fold] for _, fold in StratifiedGroupKFold(FOLDS).split(rest, tags[rest], groups[rest]))]
    for part in parts:
        for tag in set(tags) - set(tags[part]):
            raise TrainError(f"The groups of {classes[tag]} cannot be spread over {FOLDS + 1} parts. Add recordings.")
    return [[examples[position] for position in part] for part in parts]
