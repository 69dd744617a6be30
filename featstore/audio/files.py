"""The audio files under a root, loose or inside zip archives."""

import logging
import os
import re
import time
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from pkgutil import resolve_name
from typing import IO, NamedTuple

from featstore.audio import kinds

log = logging.getLogger(__name__)
# What a zip member raises if it is damaged or, with RuntimeError, encrypted. A Python may lack the last two codecs.
UNPACKING_ERRORS: tuple[type[Exception], ...] = (EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)
for _name in ("lzma:LZMAError", "compression.zstd:ZstdError"):
    with suppress(ImportError):
        UNPACKING_ERRORS += (resolve_name(_name),)
_COMPARED = 1 << 14  # bytes: enough to get past a header
_NAMED = 10
_SYSTEM_FOLDERS = {"__MACOSX", "lost+found", "$RECYCLE.BIN", "System Volume Information", "@eaDir"}


class AudioFile(NamedTuple):
    path: str  # below the root, with forward slashes; an archive counts as a folder
    location: str  # the file on disk, or the archive
    member: str | None
    stamp: str | None  # changes whenever the file may have; None if the file cannot be reached
    size: int = 0  # bytes
    modified: float = 0  # in seconds since 1970

    def open(self) -> IO[bytes]:
        if self.member is None:
            return open(self.location, "rb")  # noqa: PTH123
        return _archive(self.location, _stamp(os.stat(self.location))).open(self.member)  # noqa: PTH116

    def head(self, size: int) -> bytes | None:
        """The first bytes, or None if they cannot be read."""
        with suppress(OSError, *UNPACKING_ERRORS), self.open() as stream:
            return stream.read(size)
        return None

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
        return AudioFile(path, location, None, _stamp(status), status.st_size, status.st_mtime)
    except OSError:  # decoding names the cause
        return AudioFile(path, location, None, None)


def is_searched(folder: str) -> bool:
    return not (folder.startswith(".") or folder.endswith(".zarr") or folder in _SYSTEM_FOLDERS)


def _walk(folder: str, prefix: str, above: frozenset[str], skipped: dict[str, str]) -> Iterator[AudioFile]:
    """Every regular file below ``folder``. What cannot be looked into is added to ``skipped``."""
    real = os.path.realpath(folder)
    if real in above:  # a link back to a parent
        return
    try:
        with os.scandir(folder) as listing:
            entries = list(listing)
    except OSError as error:
        skipped[folder], entries = f"cannot be read ({error.strerror})", []
    for entry in entries:
        try:
            if entry.is_dir():
                if is_searched(entry.name):
                    yield from _walk(entry.path, f"{prefix}{entry.name}/", above | {real}, skipped)
            elif entry.is_file() or kinds.by_name(entry.name) == "audio":
                yield loose_file(prefix + entry.name, entry.path)
            else:
                entry.stat()  # a link to nowhere may stand for a whole drive of recordings
        except OSError as error:
            if kinds.by_name(entry.name) not in ("ignored", "document"):
                skipped[entry.path] = f"cannot be read ({error.strerror})"


def _members(archive: AudioFile) -> Iterator[AudioFile]:
    """The files of a zip archive, with their paths inside it."""
    for info in _archive(archive.location, archive.stamp or "").infolist():
        *folders, name = (part for part in info.filename.replace("\\", "/").split("/") if part != ".")
        if name and all(map(is_searched, folders)):
            stamp, modified = f"{info.CRC:x}-{info.file_size:x}", time.mktime((*info.date_time, 0, 0, -1))
            path = "/".join([*folders, name])
            yield AudioFile(path, archive.location, info.filename, stamp, info.file_size, modified)


def _zipped_stamp(file: AudioFile) -> str | None:
    """The stamp that a loose file would have as a member of an archive."""
    checksum = 0
    with suppress(OSError), file.open() as stream:
        while block := stream.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
        return f"{checksum:x}-{file.size:x}"
    return None


def _not_unpacked(archives: dict[str, list[AudioFile]], loose: list[AudioFile]) -> list[AudioFile]:
    """The members that have no unpacked copy among ``loose``. ``archives`` is keyed by the prefix of their paths."""
    unexplained, left, zipped_stamp = set(loose), [], cache(_zipped_stamp)
    copies_of: dict[str, dict[str, AudioFile]] = {m.path: {} for members in archives.values() for m in members}
    for file in loose:  # each is entered under the member paths that it ends with, by the folder above that ending
        for start in (0, *(slash.end() for slash in re.finditer("/", file.path))):
            if file.path[start:] in copies_of:
                copies_of[file.path[start:]][file.path[:start]] = file
    # Most copies keep their member's path. To spare reading them all, one checksum decides for each place of unpacking.
    for prefix, members in archives.items():
        is_copy: dict[str, bool] = {}
        zipped_only = []
        for member in members:
            places = copies_of[member.path]
            is_copy |= {place: zipped_stamp(places[place]) == member.stamp for place in places.keys() - is_copy.keys()}
            if copies := {file for place, file in places.items() if is_copy[place]}:
                unexplained -= copies
            else:
                zipped_only.append(member)
        beside = prefix[: prefix.rfind("/", 0, -1) + 1]  # if some were unpacked here, the rest belong with them
        left += [m._replace(path=(beside if is_copy.get(beside) else prefix) + m.path) for m in zipped_only]
    # A copy that was moved or renamed, as relabelling does, is known by its size, its first bytes and its checksum.
    sizes = {file.size for file in unexplained} & {member.size for member in left}
    heads = {hash(member.head(_COMPARED)) for member in left if member.size in sizes}
    moved = {zipped_stamp(file) for file in unexplained if file.size in sizes and hash(file.head(_COMPARED)) in heads}
    return [member for member in left if member.stamp not in moved]


def find_audio(root: Path) -> tuple[list[AudioFile], dict[str, str]]:
    """The audio in a folder, a zip archive or a single file, sorted by path; and what had to be skipped.

    The second result maps a location to the reason, which continues its name, as in "is not a whole zip archive".
    Files that may or may not be audio are in neither result: a warning names them.
    """
    skipped: dict[str, str] = {}
    unknown: list[str] = []
    archives: dict[str, list[AudioFile]] = {}
    is_folder = os.path.isdir(root)  # noqa: PTH112

    def is_audio(file: AudioFile) -> bool:
        kind = kinds.identify(file.path.rpartition("/")[2], file.head)
        if kind == "zip" and file.member is None:
            try:
                archives[f"{file.path}/" if is_folder else ""] = list(filter(is_audio, _members(file)))
            except zipfile.BadZipFile:
                skipped[file.location] = "is not a whole zip archive"
            except OSError as error:
                skipped[file.location] = f"cannot be read ({error.strerror})"
        elif kind in kinds.UNSUPPORTED:
            skipped[str(file)] = kinds.UNSUPPORTED[kind]
        elif not is_folder and file.member is None:  # the user has named it, so it is tried whatever it looks like
            return True
        elif kind == "unknown":
            unknown.append(str(file))
        return kind == "audio"

    if is_folder:
        files = list(filter(is_audio, _walk(str(root), "", frozenset(), skipped)))
    else:
        files = list(filter(is_audio, [loose_file(root.name, str(root))] if os.path.lexists(root) else []))
    if unknown:
        log.warning(
            "Passed over %d file(s) of no known kind: %s. If they hold audio, convert them to WAV or FLAC.",
            len(unknown),
            ", ".join(sorted(unknown)[:_NAMED] + ["..."] * (len(unknown) > _NAMED)),
        )
    return sorted(files + _not_unpacked(archives, files) if archives else files), skipped
