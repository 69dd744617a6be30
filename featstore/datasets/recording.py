"""What a layout says about each recording and its clips, and the words that layouts share."""

import os
import re
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple

from featstore.audio.files import AudioFile
from featstore.errors import FeatstoreError

Label = Literal["normal", "anomaly"]
Split = Literal["train", "test"]

LABELS: dict[str, Label] = {
    **dict.fromkeys(("normal", "ok", "good", "healthy", "0"), "normal"),
    **dict.fromkeys(("anomaly", "abnormal", "anomalous", "ng", "bad", "faulty", "1"), "anomaly"),
}
SPLITS: dict[str, Split] = {"train": "train", "test": "test"}
LABEL_HELP = "normal, ok, good, healthy or 0; anomaly, abnormal, anomalous, ng, bad, faulty or 1"


class Recording(NamedTuple):
    files: tuple[AudioFile, ...]  # one, or one per channel
    machine: str | None  # None where the layout does not name it
    id: str
    label: Label | None
    split: Split | None = None  # None leaves it to the layout's rule
    group: str | None = None  # None: a group of its own
    snr: int | None = None
    domain: str | None = None
    attributes: str | None = None

    @property
    def path(self) -> str:
        return self.files[0].path


class Clip(NamedTuple):
    """One row of a store's table: a recording, or a window of a long one."""

    id: str
    path: str  # below the root
    label: Label | None
    split: Split
    group: str  # normal clips that share a group are never divided between training and validation or test
    snr: int | None = None
    domain: str | None = None
    attributes: str | None = None
    start: float = 0.0  # seconds into the file
    end: float = 0.0
    window: int | None = None  # None for a whole file
    silent: bool = False
    archived: bool = False  # its audio is gone, and it is still in use
    content: str = ""  # a hash of the samples: with the recipe, the key of its values
    stamp: str | None = None  # of the file when it was read; None until all its windows are stored
    listed_split: Split | None = None  # the split, if the layout gave it
    source: str | None = None  # a hash of the samples of the whole recording, however it is cut
    sr: int | None = None  # of the recording, before any resampling


def unpacked(folders: str) -> list[str]:
    """The folders of a path as unpacking its archive would leave them: ``a.zip/a/b`` and ``a.zip/b`` are ``a/b``."""
    return [name for name in re.sub(r"(?i)(^|/)([^/]+)\.zip(/\2)?(?=/|$)", r"\1\2", folders).split("/") if name]


@lru_cache(maxsize=4096)
def _folders(root: str, below: str) -> list[str]:
    return unpacked(f"{root}/{below}")


def absolute(root: Path) -> str:
    """The root's full name as the user reaches it: a link keeps its own name, which may be the machine's."""
    return Path(os.path.abspath(root)).as_posix()  # noqa: PTH100


def folders_and_name(root: str, file: AudioFile) -> tuple[list[str], str]:
    """All the folders above a file, the root's own included, so that a root may point inside a layout."""
    below, _, name = file.path.rpartition("/")
    return _folders(root, below), name


def check_name(kind: str, name: str) -> str:
    """Refuse a name of a machine, an ID or a feature that cannot be the name of a folder in a store."""
    if not re.fullmatch(r"(?!\.|__|zarr\.json$)[^/\\\x00-\x1f]+", name) or len(os.fsencode(name)) > 150:
        raise FeatstoreError(
            f"{name!r} cannot name {kind}: it must be 1 to 150 bytes, without slashes or a leading '.' or '__'."
        )
    return name
