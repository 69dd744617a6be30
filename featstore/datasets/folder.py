"""Anyone's own recordings: ``ROOT/[ID/][train|test/]LABEL/``."""

import logging
import re
from typing import NamedTuple

from featstore.audio.files import AudioFile
from featstore.datasets.recording import LABEL_HELP, LABELS, SPLITS, Label, Recording, Split, unpacked
from featstore.errors import FeatstoreError
from featstore.internal.names import DEFAULT_ID

SHAPE = "[ID/][train|test/]LABEL/*.wav"
log = logging.getLogger(__name__)


class _Place(NamedTuple):
    above: tuple[str, ...]  # the folders above the label; all of them if there is none
    names: list[str]  # those of them that are not a split
    label: Label | None
    split: Split | None


def _place(root: str, below: str) -> _Place:
    folders = unpacked(f"{root}/{below}")[len(unpacked(root)) :]
    words = [name.lower() for name in folders]
    labelled = [i for i, word in enumerate(words) if word in LABELS]
    # 0 and 1 also number machines and days, so they are labels only where no word is.
    spelt = [i for i in labelled if not words[i].isdigit()]
    if len({LABELS[words[i]] for i in spelt}) > 1:
        raise FeatstoreError(f"{root}/{below} lies under both a normal and an anomaly folder. Move it to one of them.")
    at = spelt[0] if spelt else labelled[-1] if labelled else len(folders)
    split = next((SPLITS[word] for word in words if word in SPLITS), None)
    names = [name for name in folders[:at] if name.lower() not in SPLITS]
    return _Place(tuple(folders[:at]), names, LABELS[words[at]] if labelled else None, split)


def _check(root: str, below: str, place: _Place, label_parents: set[tuple[str, ...]]) -> None:
    """Refuse audio whose label would be a guess: a fault must never be learnt as normal."""
    beside = [
        name
        for depth, name in enumerate(place.above)
        if place.above[:depth] in label_parents and name.lower() not in SPLITS
    ]
    remedy = f"Move it into a label folder ({LABEL_HELP}), or out of the root."
    if beside:
        raise FeatstoreError(f"The folder '{beside[0]}' in {root} lies beside label folders but is no label. {remedy}")
    if place.label is None and (place.split is None or place.above in label_parents or len(place.names) > 1):
        raise FeatstoreError(f"The audio in {root}/{below} has no label, though other audio has. {remedy}")
    if len(place.names) > 1:
        raise FeatstoreError(f"{root}/{below} is deeper than ROOT/{SHAPE}. Point --root at one machine's folder.")


def _names_an_anomaly(path: str) -> bool:
    """Whether a word of ``path`` is a label for anomalies, as in ``anomaly_1.wav`` or ``PumpNG3.wav``. No number is."""
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", path).lower())
    return any(LABELS.get(word) == "anomaly" for word in words)


def scan(root: str, files: list[AudioFile]) -> list[Recording]:
    parents = [file.path.rpartition("/")[0] for file in files]
    places = {below: _place(root, below) for below in dict.fromkeys(parents)}
    label_parents = {place.above for place in places.values() if place.label}
    if label_parents:
        for below, place in places.items():
            _check(root, below, place, label_parents)
    elif (name := root.rpartition("/")[2].lower()) != "1" and LABELS.get(name) == "anomaly":
        raise FeatstoreError(f"{root} holds only anomalies. Point --root at the folder above it.")
    elif files:
        log.info("There are no label folders under %s, so its audio counts as normal.", root)

    recordings, by_name = [], []
    for file, below in zip(files, parents, strict=True):
        _, names, label, split = places[below]
        if label is None and (split == "train" or not label_parents):
            label = "normal"
        if label == "normal" and _names_an_anomaly(file.path.removeprefix(below) if label_parents else file.path):
            label = None if places[below].label else "anomaly"  # None: its folder and its name disagree
            by_name.append(file)
        recordings.append(Recording((file,), None, names[0] if names else DEFAULT_ID, label, split))
    if by_name:
        log.warning(
            "%d file(s) are named as anomalies, such as %s, so they are not used as normal. Rename any that are.",
            len(by_name),
            by_name[0],
        )
    return recordings
