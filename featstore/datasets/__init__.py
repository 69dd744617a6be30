"""How a layout on disk becomes a list of recordings."""

import logging
import os
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from featstore.audio.files import AudioFile, find_audio
from featstore.datasets import dcase, folder, manifest, mimii, toyadmos
from featstore.datasets.recording import Recording, absolute, check_name, folders_and_name, unpacked
from featstore.errors import FeatstoreError, UsageError

log = logging.getLogger(__name__)


class Layout(NamedTuple):
    scan: Callable[[str, list[AudioFile]], list[Recording]]
    shape: str
    balanced: bool = False  # as many normals test as there are anomalies


LAYOUTS = {
    "mimii": Layout(mimii.scan, mimii.SHAPE, balanced=True),
    "dcase": Layout(dcase.scan, dcase.SHAPE),
    "toyadmos": Layout(toyadmos.scan, toyadmos.SHAPE, balanced=True),
    "folder": Layout(folder.scan, folder.SHAPE),
}
NAMES = (*LAYOUTS, "manifest")


class Dataset(NamedTuple):
    layout: str
    root: str  # absolute; for a manifest, the CSV
    machines: dict[str, list[Recording]]
    broken: dict[str, str]  # what was skipped, and why: a phrase that continues its name


def root_or_default(root: str | os.PathLike[str] | None) -> Path:
    return Path(root or os.environ.get("FEATSTORE_DATA") or "data").expanduser()


def _recognise(root: str, files: list[AudioFile]) -> tuple[str, list[Recording]]:
    found = {}
    for name, layout in LAYOUTS.items():
        if name != "folder" and (recordings := layout.scan(root, files)):
            found[name] = recordings
            if len(recordings) == len(files):
                break
    # ROOT/id_00/normal/ is MIMII only if ROOT is one of its machines; otherwise it is someone's own folder.
    if "mimii" in found and found["mimii"][0].path.count("/") < 3:
        first = found["mimii"][0]
        spelt = all(folders_and_name(root, file)[0][-1] in ("normal", "abnormal") for file in files)
        if len(found["mimii"]) < len(files) or not spelt or (first.machine not in mimii.TYPES and first.snr is None):
            del found["mimii"]
    if len(found) > 1:
        raise FeatstoreError(f"{root} holds both {' and '.join(found)} data. Choose with --dataset, or narrow --root.")
    return found.popitem() if found else ("folder", folder.scan(root, files))


def _check_one_tree(root: str, recordings: list[Recording]) -> None:
    """Refuse one ID in two places. Two years of DCASE, or MIMII's SNRs in unnamed folders, reuse the same names."""
    trees: dict[tuple[object, ...], str] = {}
    for below, machine, id_, snr in dict.fromkeys(
        (r.path.rpartition("/")[0], r.machine, r.id, r.snr) for r in recordings
    ):
        other = trees.setdefault((machine, id_, snr, below.rpartition("/")[2]), below)
        if unpacked(other) != unpacked(below):
            raise FeatstoreError(
                f"{other} and {below} in {root} both hold {machine} {id_}. Point --root at one data set, or if they "
                "are MIMII's SNRs, name their folders like 0dB."
            )


def _no_data(root: Path, layout: str | None, files: list[AudioFile]) -> FeatstoreError:
    if files and layout in LAYOUTS:
        return FeatstoreError(
            f"None of the {len(files):,} audio files under {root} is laid out as {layout} ({LAYOUTS[layout].shape}). "
            "Check --root, or leave --dataset out."
        )
    cause = f"There is no audio under {root}" if root.exists() else f"There is no data: {root} does not exist"
    download = "dcase" if layout == "dcase" else "mimii"
    return FeatstoreError(f"{cause}. Name your recordings with --root, or download some: featstore fetch {download}")


def scan(root: Path, layout: str | None = None, machine: str | None = None) -> Dataset:
    """The recordings under ``root``, by machine. Without ``layout``, it is recognised.

    ``machine`` selects one machine type, or names it where the layout does not.
    """
    if layout not in (None, *NAMES):
        raise UsageError(f"There is no layout '{layout}'. Use --dataset {', '.join(NAMES)}.")
    if layout is None and (root.suffix.lower() in (".csv", ".tsv") or (root / manifest.NAME).is_file()):
        layout = "manifest"
    if layout == "manifest":
        root = manifest.locate(root)
        base, recordings = absolute(root), manifest.read(root)
        if not recordings:
            raise FeatstoreError(f"{root} lists no recordings.")
        name, broken = Path(base).parent.name, dict[str, str]()
    else:
        base, (files, broken) = absolute(root), find_audio(root)
        for location, reason in broken.items():
            log.warning("Skipped %s: it %s.", location, reason)
        above = base.rpartition("/")[0] if root.is_file() and root.suffix.lower() != ".zip" else base
        layout, recordings = (layout, LAYOUTS[layout].scan(above, files)) if layout else _recognise(above, files)
        if not recordings:
            raise _no_data(root, layout, files)
        if len(used := {file.path for recording in recordings for file in recording.files}) < len(files):
            example = next(file for file in files if file.path not in used)
            count = len(files) - len(used)
            log.warning("Ignoring %d file(s) that do not fit the %s layout, such as %s.", count, layout, example)
        name = root.stem if root.is_file() else "".join(unpacked(base)[-1:])

    machines = defaultdict(list)
    for recording in recordings:
        machines[recording.machine or machine or name].append(recording)
    if machine is not None:
        chosen = {key: value for key, value in machines.items() if key.lower() == machine.lower()}
        if not chosen:
            raise FeatstoreError(
                f"There is no machine '{machine}' under {root}. --machine takes {', '.join(machines)}."
            )
        machines = defaultdict(list, chosen)
    for key, members in machines.items():
        if layout not in ("folder", "manifest"):
            _check_one_tree(base, members)
        check_name("a machine (set one with --machine)", key)
        for id_ in {recording.id for recording in members}:
            check_name("an ID", id_)
    return Dataset(layout, base, dict(sorted(machines.items())), broken)
