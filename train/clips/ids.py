"""The machine IDs that a run knows. Each SNR of an ID counts as an ID of its own."""

import re
from collections.abc import Iterable, Sequence

from featstore import Clip

UNKNOWN = -1  # as an index, the last row of a per-ID table, which describes all IDs together
Key = tuple[str, int | None]  # ID and SNR
_USUAL_ID = re.compile(r"(?<![A-Za-z0-9])(id_|section_|case)\d+")
_SNR = re.compile(r"(?i)(?:(-|min(?:us)?_?)|\+)?(\d+)[_ ]?db")
_DATE = re.compile(r"(19|20)\d\d([-_. ]?[WT]?\d\d?){0,5}|\d\d?[-_.]\d\d?[-_.](19|20)?\d\d")


def without_dates(folders: Sequence[str]) -> Sequence[str]:
    """Folders, without those at the end that sort a machine's recordings by date, as in ``pump07/2027/01/03``."""
    for start, name in enumerate(folders):
        if _DATE.fullmatch(name) and all(later[:1].isdigit() for later in folders[start:]):
            return folders[:start]
    return folders


def _snr(folders: Sequence[str]) -> int | None:
    level = next(filter(None, map(_SNR.match, folders)), None)
    return int(level[2]) * (-1 if level[1] else 1) if level else None


class Ids:
    def __init__(self, keys: Iterable[Key]):
        self.keys = sorted({(id_, snr) for id_, snr in keys}, key=lambda key: (key[0], key[1] or 0))
        several = len({snr for _, snr in self.keys}) > 1
        self.names = [f"{id_}_{snr}dB" if several and snr is not None else id_ for id_, snr in self.keys]
        self._levels: dict[str, dict[int | None, int]] = {}
        for index, (id_, snr) in enumerate(self.keys):
            self._levels.setdefault(id_, {})[snr] = index

    @classmethod
    def of(cls, clips: Iterable[Clip]) -> "Ids":
        return cls((clip.id, clip.snr) for clip in clips)

    def __len__(self) -> int:
        return len(self.keys)

    def find(self, id_: str, snr: int | None = None) -> int:
        """An ID that was fitted at one SNR serves every SNR."""
        levels = self._levels.get(id_, {})
        return next(iter(levels.values())) if len(levels) == 1 else levels.get(snr, UNKNOWN)

    def indices(self, clips: Sequence[Clip]) -> list[int]:
        return [self.find(clip.id, clip.snr) for clip in clips]

    def named_in(self, path: str) -> tuple[str | None, int]:
        """The ID that a path's name or nearest folder gives, and its index."""
        parts = re.split(r"[/\\]", path)[::-1]
        for part in parts:
            found = next((m for m in _USUAL_ID.finditer(part) if any(k.startswith(m[1]) for k in self._levels)), None)
            if id_ := part if part in self._levels else found and found[0]:
                return id_, self.find(id_, _snr(parts[1:]))
        return None, UNKNOWN

    def in_path(self, path: str) -> tuple[str | None, int]:
        """The ID that a path names, else the run's only one, and its index."""
        if (named := self.named_in(path))[0] or len(self._levels) > 1:
            return named
        return self.keys[0][0], self.find(self.keys[0][0], _snr(re.split(r"[/\\]", path)[-2::-1]))
