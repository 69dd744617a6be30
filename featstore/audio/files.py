"""The audio files under a root, loose or inside zip archives."""

import os
import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import IO, NamedTuple

_DECODABLE = (
    "wav",
    "wave",
    "bwf",
    "rf64",
    "w64",
    "flac",
    "ogg",
    "oga",
    "opus",
    "mp3",
    "aif",
    "aiff",
    "aifc",
    "au",
    "caf",
)
_UNDECODABLE = ("m4a", "aac", "wma")  # listed so that a build names them and does not pass over them
_AUDIO = tuple(f".{extension}" for extension in _DECODABLE + _UNDECODABLE)
_LEFTOVERS = (".bak", ".old", ".orig", "~", ".tmp", ".part", ".partial", ".crdownload")
_MAGIC = re.compile(rb"(RIFF|RF64)....WAVE|FORM....AIF|fLaC|OggS", re.DOTALL)
_SYSTEM_FOLDERS = {"__MACOSX", "lost+found", "$RECYCLE.BIN", "System Volume Information", "@eaDir"}


class AudioFile(NamedTuple):
    path: str  # below the root, with forward slashes; an archive counts as a folder
    location: str  # the file on disk, or the archive
    member: str | None
    stamp: str | None  # changes whenever the file may have; None if the file is not there
    size: int = 0  # bytes

    def open(self) -> IO[bytes]:
        if self.member is None:
            return open(self.location, "rb")  # noqa: PTH123
        return _archive(self.location, _stamp(os.stat(self.location))).open(self.member)  # noqa: PTH116

    def __str__(self) -> str:
        return self.location if self.member is None else f"{self.location}/{self.member}"


def _stamp(status: os.stat_result) -> str:
    # Copying tools preserve the size and the modification time, but cannot preserve the other two.
    return f"{hash((status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)) & (1 << 64) - 1:x}"


@lru_cache(maxsize=16)
def _archive(location: str, stamp: str) -> zipfile.ZipFile:
    return zipfile.ZipFile(location)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_archive.cache_clear)  # the file position would be shared


def loose_file(path: str, location: str) -> AudioFile:
    try:
        status = os.stat(location)  # noqa: PTH116
        return AudioFile(path, location, None, _stamp(status), status.st_size)
    except (FileNotFoundError, NotADirectoryError):
        return AudioFile(path, location, None, None)


def _is_audio(name: str) -> bool:
    return name.lower().endswith(_AUDIO) and not name.startswith("._")


def _is_misnamed_audio(entry: os.DirEntry[str]) -> bool:
    if entry.name.startswith(".") or entry.name.lower().endswith(_LEFTOVERS) or not entry.is_file():
        return False
    with suppress(OSError), open(entry, "rb", buffering=0) as file:  # noqa: PTH123
        return bool(_MAGIC.match(file.read(12)))
    return False


def _is_searched(folder: str) -> bool:
    return not (folder.startswith(".") or folder.endswith(".zarr") or folder in _SYSTEM_FOLDERS)


def _walk(folder: str, prefix: str, seen: frozenset[str]) -> Iterator[AudioFile]:
    real = os.path.realpath(folder)
    if real in seen:  # a link back to a parent
        return
    with os.scandir(folder) as entries:
        for entry in list(entries):
            name = entry.name
            if entry.is_dir():
                if _is_searched(name):
                    yield from _walk(entry.path, f"{prefix}{name}/", seen | {real})
            elif (
                _is_audio(name)
                or (name.lower().endswith(".zip") and not name.startswith("._"))
                or _is_misnamed_audio(entry)
            ):
                yield loose_file(prefix + name, entry.path)


def _members(archive: AudioFile, prefix: str, loose: dict[str, AudioFile]) -> list[AudioFile]:
    """The archive's audio, less the folders that have been unpacked somewhere under the root."""
    members = {}
    for info in _archive(archive.location, archive.stamp or "").infolist():
        *folders, name = (part for part in info.filename.replace("\\", "/").split("/") if part != ".")
        if _is_audio(name) and all(map(_is_searched, folders)):
            members["/".join([*folders, name])] = info

    # MIMII's archives hold the same names and sizes at each SNR, so one checksum decides what a folder is a copy of.
    by_name = defaultdict(list)
    for inner in members:
        by_name[inner.rpartition("/")[2]].append(inner)
    copied: dict[str, bool] = {}
    unpacked = set()
    for path, file in loose.items():
        for inner in by_name.get(path.rpartition("/")[2], ()):
            if file.stamp and f"/{path}".endswith(f"/{inner}"):
                place = path.removesuffix(inner)
                if place not in copied:
                    copied[place] = _crc32(file) == members[inner].CRC
                if copied[place]:
                    unpacked.add(inner.rpartition("/")[0])
    return [
        AudioFile(prefix + inner, archive.location, info.filename, f"{info.CRC:x}-{info.file_size:x}", info.file_size)
        for inner, info in members.items()
        if inner.rpartition("/")[0] not in unpacked
    ]


def _crc32(file: AudioFile) -> int:
    checksum = 0
    with file.open() as stream:
        while block := stream.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return checksum


def find_audio(root: Path) -> tuple[list[AudioFile], dict[str, str]]:
    """The audio in a folder, an archive or a single file, sorted by path; and the archives that cannot be read."""
    if root.is_dir():
        found = list(_walk(str(root), "", frozenset()))
    else:
        found = [loose_file(root.name, str(root))] if root.exists() else []
    loose = {file.path: file for file in found if not file.path.lower().endswith(".zip")}
    files, broken = list(loose.values()), {}
    for archive in found:
        if archive.path not in loose:
            try:
                files += _members(archive, f"{archive.path}/" if root.is_dir() else "", loose)
            except (zipfile.BadZipFile, OSError):
                broken[archive.location] = "is not a whole zip archive"
    return sorted(files), broken
