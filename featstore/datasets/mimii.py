"""MIMII: ``[<snr>/]<type>/id_NN/{normal,abnormal}/*.wav``."""

import re
from functools import lru_cache

from featstore.audio.files import AudioFile
from featstore.datasets.recording import LABELS, Label, Recording, folders_and_name

SHAPE = "[<snr>/]<type>/id_NN/{normal,abnormal}/*.wav"
TYPES = ("fan", "pump", "slider", "valve")
_SNR = re.compile(r"(?i)(?:(-|min(?:us)?_?)|\+)?(\d+)[_ ]?db(?:[_ -](.+))?")


@lru_cache(maxsize=1024)
def _parse(*folders: str) -> tuple[str, str, Label, int | None] | None:
    if len(folders) < 3 or folders[-1].lower() not in LABELS or not re.fullmatch(r"(?i)id_\d+", folders[-2]):
        return None
    machine = folders[-3]
    levels = [match for name in reversed(folders[:-2]) if (match := _SNR.fullmatch(name))]
    snr = int(levels[0][2]) * (-1 if levels[0][1] else 1) if levels else None
    if levels and levels[0][0] == machine:
        machine = levels[0][3] or machine
    return machine, folders[-2].lower(), LABELS[folders[-1].lower()], snr


def scan(root: str, files: list[AudioFile]) -> list[Recording]:
    recordings = []
    for file in files:
        folders, name = folders_and_name(root, file)
        if parsed := _parse(*folders[-5:]):
            machine, id_, label, snr = parsed
            # One file number at several SNRs is one recording under different noise.
            group = f"{id_}/{label}/{name.rpartition('.')[0]}"
            recordings.append(Recording((file,), machine, id_, label, None, group, snr))
    return recordings
