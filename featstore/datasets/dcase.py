"""DCASE Task 2: IDs in 2020, sections with domains and attributes from 2021 on."""

import re

from featstore.audio.files import AudioFile
from featstore.datasets.recording import LABELS, Recording, Split, folders_and_name

SHAPE = "<type>/{train,test}/{normal,anomaly}_id_NN_*.wav or section_NN_*.wav"
_FOLDERS: dict[str, Split] = {
    "train": "train",
    "supplemental": "train",
    "test": "test",
    "source_test": "test",
    "target_test": "test",
}
_ID = re.compile(r"(?i)(?P<words>normal_|anomaly_)?(?P<id>id_\d+)_.+\.\w+")
_SECTION = re.compile(r"(?i)(?P<id>section_\d+)(?P<words>(?:_[a-z]+)*)_\d+(?:_(?P<attributes>.*))?\.\w+")
_DOMAINS = ("source", "target")
_KNOWN = {*_DOMAINS, "train", "test", "normal", "anomaly"}


def scan(root: str, files: list[AudioFile]) -> list[Recording]:
    recordings = []
    for file in files:
        folders, name = folders_and_name(root, file)
        folder = folders[-1].lower() if len(folders) > 1 else ""
        if folder in _FOLDERS and (match := _ID.fullmatch(name) or _SECTION.fullmatch(name)):
            part = match.groupdict()
            words = (part["words"] or "").lower().split("_")
            domain = next((word for word in (*words, folder.removesuffix("_test")) if word in _DOMAINS), None)
            label = next((LABELS[word] for word in ("anomaly", "normal") if word in words), None)
            # Other words say what a supplemental clip of 2025 holds: "machine" or "noise".
            kinds = (word for word in words if word not in _KNOWN)
            attributes = "_".join(filter(None, (*kinds, part.get("attributes")))) or None
            recordings.append(
                Recording(
                    (file,), folders[-2], part["id"].lower(), label, _FOLDERS[folder], None, None, domain, attributes
                )
            )
    return recordings
