"""ToyADMOS: a folder per case, and a file per microphone."""

import re
from collections import defaultdict
from itertools import takewhile

from featstore.audio.files import AudioFile
from featstore.datasets.recording import Label, Recording, folders_and_name

SHAPE = "<type>/caseN/{NormalSound_IND,AnomalousSound_IND,NormalSound_CNT}/*_ch1_NNNN.wav"
_FOLDERS: dict[str, Label] = {"normalsound_ind": "normal", "normalsound_cnt": "normal", "anomaloussound_ind": "anomaly"}
# The serial number in front differs between the microphones of one take.
_NAME = re.compile(r"(?i)(?:\d+_)?(.*?)_?ch(\d+)_(\d+)\.\w+")


def scan(root: str, files: list[AudioFile]) -> list[Recording]:
    takes: dict[tuple[str, ...], dict[int, AudioFile]] = defaultdict(dict)
    for file in files:
        folders, name = folders_and_name(root, file)
        if len(folders) < 3 or folders[-1].lower() not in _FOLDERS or not re.fullmatch(r"(?i)case\d+", folders[-2]):
            continue
        if match := _NAME.fullmatch(name):
            takes[(*folders[-3:], match[1], match[3], file.path.rpartition("/")[0])][int(match[2])] = file
    microphones = sorted({number for take in takes.values() for number in take})
    recordings = []
    for (machine, case, folder, *_), take in takes.items():
        # After a missing microphone the channel numbers would shift, so the take ends there.
        if channels := tuple(take[number] for number in takewhile(take.__contains__, microphones)):
            recordings.append(Recording(channels, machine, case.lower(), _FOLDERS[folder.lower()]))
    return recordings
