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
_ID = re.compile(r"(?i)(?:(?P<label>normal|anomaly)_)?(?P<id>id_\d+)_.+\.\w+")
_SECTION = re.compile(
    r"(?i)(?P<id>section_\d+)(?:_(?P<domain>source|target))?(?:_(?:train|test))?(?:_(?P<label>normal|anomaly))?"
    r"(?:_(?P<kind>[a-z]+))??_\d+(?:_(?P<attributes>.*))?\.\w+"
)


def scan(root: str, files: list[AudioFile]) -> list[Recording]:
    recordings = []
    for file in files:
        folders, name = folders_and_name(root, file)
        folder = folders[-1].lower() if len(folders) > 1 else ""
        if folder in _FOLDERS and (match := _ID.fullmatch(name) or _SECTION.fullmatch(name)):
            part = match.groupdict()
            domain = (part.get("domain") or "").lower() or (folder[:6] if folder.endswith("_test") else None)
            attributes = "_".join(filter(None, (part.get("kind"), part.get("attributes")))) or None
            label = LABELS.get((part["label"] or "").lower())
            recordings.append(
                Recording(
                    (file,), folders[-2], part["id"].lower(), label, _FOLDERS[folder], None, None, domain, attributes
                )
            )
    return recordings
