"""``featstore.fetch``: MIMII and the DCASE 2020 development set, from Zenodo."""

import hashlib
import logging
import os
import re
import shutil
import time
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import requests
from filelock import FileLock
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from featstore.datasets import root_or_default
from featstore.errors import FeatstoreError, UsageError
from featstore.internal import console
from featstore.internal.paths import make_folder, sync_folder

log = logging.getLogger(__name__)
_TIMEOUT = 60
_ATTEMPTS = 4  # in a row that bring no bytes
_LONGEST_WAIT = 600  # seconds, for a server that is busy


class _Record(NamedTuple):
    number: int
    archives: str  # a pattern for the names of the files to download


_RECORDS = {
    "mimii": _Record(3384388, r"(?P<snr>-?\d+)_dB_(?P<machine>[A-Za-z]+)\.zip"),
    "dcase": _Record(3678171, r"dev_data_(?P<machine>[A-Za-z]+)\.zip"),
}
_RECORDS["dcase2020"] = _RECORDS["dcase"]


class _Archive(NamedTuple):
    name: str
    size: int
    checksum: str  # such as md5:0123...
    url: str


def _cause(error: requests.RequestException) -> str:
    return type(error).__name__ if error.response is None else f"HTTP {error.response.status_code}"


def _get(url: str, start: int = 0) -> requests.Response:
    """Request ``url`` from byte ``start`` on. While the server is busy, wait as long as it asks."""
    # Zenodo has refused requests' own User-Agent, and asks that clients name themselves.
    headers = {"User-Agent": f"featstore/{version('featstore')}", **({"Range": f"bytes={start}-"} if start else {})}
    for attempt in range(1, _ATTEMPTS + 1):
        response = requests.get(url, headers=headers, stream=True, timeout=_TIMEOUT)
        if response.ok:
            return response
        response.close()
        if response.status_code not in (429, 503):
            response.raise_for_status()
        wait = 2.0**attempt
        with suppress(InvalidHeader):
            wait = Retry().parse_retry_after(response.headers.get("Retry-After", ""))
        if wait > _LONGEST_WAIT or attempt == _ATTEMPTS:
            break
        log.warning("The server is busy (HTTP %d). Waiting %.0f s.", response.status_code, wait)
        time.sleep(wait)
    raise FeatstoreError(f"{url} is busy (HTTP {response.status_code}). Run the command again in {wait:,.0f} s.")


def _describe(record: _Record) -> dict[str, Any]:
    url = f"{os.environ.get('FEATSTORE_ZENODO', 'https://zenodo.org').rstrip('/')}/api/records/{record.number}"
    try:
        return _get(url).json()
    except requests.RequestException as error:
        raise FeatstoreError(f"{url} cannot be read ({_cause(error)}). Check the connection, and try again.") from None


def _select(record: _Record, files: list[dict[str, Any]], machine: str | None, snr: int | None) -> list[_Archive]:
    offered = [(file, match.groupdict()) for file in files if (match := re.fullmatch(record.archives, file["key"]))]
    chosen = [
        _Archive(file["key"], file["size"], file["checksum"], file["links"]["self"])
        for file, about in offered
        if (machine is None or about["machine"].lower() == machine.lower())
        and (snr is None or about.get("snr") == str(snr))
    ]
    if not chosen:
        names = ", ".join(sorted(file["key"] for file, _ in offered))
        raise UsageError(f"No archive fits --machine and --snr. The record has {names}.")
    return sorted(chosen)


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _partial(path: Path) -> Path:
    return path.with_name(f"{path.name}.partial")


def _matches(path: Path, archive: _Archive) -> bool:
    algorithm, _, expected = archive.checksum.partition(":")
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.new(algorithm, usedforsecurity=False)).hexdigest() == expected


def _continue(archive: _Archive, partial: Path) -> None:
    with (
        _get(archive.url, _size(partial)) as response,
        partial.open("ab" if response.status_code == 206 else "wb") as file,
        console.progress(log, archive.name, archive.size - (start := file.tell())) as show,
    ):
        for block in response.iter_content(1 << 16):
            file.write(block)
            show(file.tell() - start, f"{file.tell() / 1e9:.2f} GB")
        file.flush()
        os.fsync(file.fileno())


def _download(archive: _Archive, path: Path) -> None:
    """Resumes, since an archive takes hours on a usual line. ``path`` appears only once its checksum is right."""
    partial, failures = _partial(path), 0
    while (before := _size(partial)) < archive.size:
        cause = "it ended early"
        try:
            _continue(archive, partial)
        except requests.RequestException as error:
            cause = _cause(error)
        failures = 0 if _size(partial) > before else failures + 1
        if failures == _ATTEMPTS:
            raise FeatstoreError(f"The download of {archive.name} failed ({cause}). Run the command again to resume.")
        time.sleep(failures**2 / 2)
    if not _matches(partial, archive):
        partial.unlink()
        raise FeatstoreError(f"{archive.name} arrived with the wrong checksum, and was discarded. Try again.")
    partial.replace(path)
    sync_folder(path.parent)


def fetch(
    dataset: str, root: str | os.PathLike[str] | None = None, *, machine: str | None = None, snr: int | None = None
) -> list[Path]:
    """Download the archives of ``mimii`` or ``dcase`` into ``root``, for ``build`` to read as they are.

    Raises:
        FeatstoreError: The download failed, does not fit on the disk, or has the wrong checksum.
    """
    if dataset.lower() not in _RECORDS:
        raise UsageError(f"'{dataset}' cannot be downloaded. Choose mimii, or dcase for DCASE 2020.")
    record, folder = _RECORDS[dataset.lower()], root_or_default(root)
    described = _describe(record)
    try:
        archives = _select(record, described["files"], machine, snr)
        title, licence = described["metadata"]["title"], described["metadata"]["license"]["id"]
    except (KeyError, TypeError) as error:
        raise FeatstoreError(
            f"Zenodo's record {record.number} lacks {error}. Download its archives into {folder} yourself."
        ) from None
    total = sum(archive.size for archive in archives)
    log.warning("%s\n%d archive(s), %.1f GB. Licence: %s.", title, len(archives), total / 1e9, licence.upper())

    make_folder(folder)
    with FileLock(folder / ".fetch.lock"):
        needed = sum(a.size - _size(_partial(folder / a.name)) for a in archives if not (folder / a.name).exists())
        if needed > (free := shutil.disk_usage(folder).free):
            raise FeatstoreError(
                f"{folder} has {free / 1e9:.1f} GB free, but {needed / 1e9:.1f} GB are needed. "
                "Choose less with --machine or --snr, or another --root."
            )
        for archive in archives:
            path = folder / archive.name
            if not path.exists():
                _download(archive, path)
            elif _size(path) != archive.size or not _matches(path, archive):
                raise FeatstoreError(f"{path} differs from Zenodo's. Delete it or move it away, and try again.")
    return [folder / archive.name for archive in archives]
