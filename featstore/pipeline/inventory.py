"""Which clips a store lists, given those that it had and the recordings that are there now. Every function is pure.

One rule covers audio that was deleted, overwritten or can no longer be read: its clips are lost, and their values
stay. A few lost clips are set aside. Many are archived, and stay in use.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from featstore.compute.clips import ClipFeatures
from featstore.datasets import LAYOUTS, splits
from featstore.datasets.recording import Clip, Recording
from featstore.errors import FeatstoreError
from featstore.store.table import Settings

Name = tuple[str, int | None, str]  # a recording's ID, SNR and path
_FEW = 0.1  # of the clips that were in use
_GROUP_SECONDS = 60  # windows of a long recording are grouped in blocks of time


class Inventory(NamedTuple):
    present: list[Clip]  # their audio was found, or has not been looked for
    archived: list[Clip]
    set_aside: list[Clip]


def name_of(item: Clip | Recording) -> Name:
    return item.id, item.snr, item.path


def by_name(clips: Iterable[Clip]) -> dict[Name, list[Clip]]:
    grouped = defaultdict(list)
    for clip in clips:
        grouped[clip.id, clip.snr, clip.path].append(clip)
    return dict(grouped)


def stamp_of(recording: Recording, settings: Settings) -> str:
    """The files' stamps, and the two settings that decide a recording's windows and which of them are silent."""
    cutting = f"/{settings.window}/{settings.channel}" if settings.window or settings.channel else ""
    return "+".join([file.stamp or "" for file in recording.files]) + cutting


def matched_group(path: str, settings: Settings) -> str | None:
    match = re.search(settings.group, path) if settings.group else None
    return ("/".join(match.groups("")) or match[0]) if match else None


def group_of(recording: Recording, settings: Settings) -> str | None:
    if not settings.group:
        return recording.group
    if (group := matched_group(recording.path, settings)) is None:
        raise FeatstoreError(f"--group '{settings.group}' does not match {recording.path}.")
    return group


def describe(
    recording: Recording, clips: Sequence[Clip] | Sequence[ClipFeatures], stamp: str | None, settings: Settings
) -> list[Clip]:
    """A recording's rows of the table: what its audio gave, and what the layout now says. Silence is never normal."""
    group, rows = group_of(recording, settings), []
    for clip in clips:
        minute = "" if clip.window is None else f"#{int(clip.start // _GROUP_SECONDS)}"
        unlabelled = clip.silent and recording.label != "anomaly"
        rows.append(
            Clip(
                id=recording.id,
                path=recording.path,
                label=None if unlabelled else recording.label,
                split=clip.split if isinstance(clip, Clip) else "test",  # until it is assigned
                group=recording.path + minute if group is None else group,
                snr=recording.snr,
                domain=recording.domain,
                attributes=recording.attributes,
                start=clip.start,
                end=clip.end,
                window=clip.window,
                silent=clip.silent,
                content=clip.content,
                stamp=stamp,
                listed_split=None if unlabelled else recording.split,
                source=clips[-1].source,
                sr=clip.sr,
            )
        )
    return rows


def lost(before: Iterable[Clip], found: Mapping[Name, Sequence[Clip]]) -> list[Clip]:
    """The clips whose audio is not among those ``found``, under any name and however it is cut.

    If another recording has taken a lost clip's name, the clip becomes ``name~hash``.
    """
    marks = {mark for clips in found.values() for clip in clips for mark in (clip.content, clip.source) if mark}
    result = []
    for name, clips in by_name(before).items():
        if gone := [clip for clip in clips if clip.content not in marks and clip.source not in marks]:
            path = f"{name[2]}~{gone[0].content[:8]}" if name in found else name[2]
            whole = len(gone) == len(clips)  # a stamp vouches for all of a file's windows
            result += [clip._replace(path=path, stamp=clip.stamp if whole else None) for clip in gone]
    return result


def _same_file(old: Clip, new: Clip) -> bool:
    """Whether both were read from the same bytes, under any settings. Of a file per channel, the first decides."""
    return bool(old.stamp and new.stamp and re.split("[+/]", old.stamp)[0] == re.split("[+/]", new.stamp)[0])


def _superseded(before: Iterable[Clip], found: Mapping[Name, Sequence[Clip]]) -> set[str]:
    """The contents of clips whose audio is still in their recording, so that newer clips replace any that differ.

    Either it is the same file, which may decode differently than it did, or it has grown beyond its last window.
    """
    contents = set()
    by_start = {clips[0].content: clips for clips in found.values() if not clips[0].silent}  # it may have been renamed
    for name, old in by_name(before).items():
        new = by_start.get(old[0].content) or found.get(name)
        if name in found and _same_file(old[0], found[name][0]):
            contents |= {clip.content for clip in old}
        elif new and new[0].content == old[0].content and new[-1].end > old[-1].end:
            contents.add(old[-1].content)
    return contents


def settle(
    listed: Sequence[Clip], set_aside: Sequence[Clip], found: Mapping[Name, Sequence[Clip]], *, final: bool = True
) -> Inventory:
    """Decide about the lost clips. Earlier decisions stand until the audio returns.

    Unless ``final``, some recordings are still to be read, so clips that have not turned up yet count as present.
    """
    present, gone = [clip for clips in found.values() for clip in clips], lost(listed, found)
    unwanted = _superseded(listed, found) if gone else set()
    if final:  # a killed build listed these windows of a recording that has never been read to its end
        unwanted |= {clip.content for clip in listed if not (clip.stamp or clip.source or clip.archived)}
    superseded = [clip for clip in gone if clip.content in unwanted]
    gone, set_aside = [clip for clip in gone if clip.content not in unwanted], lost(set_aside, found) + superseded
    if not final:
        return Inventory(present + gone, [], set_aside)
    many = sum(not clip.archived for clip in gone) > _FEW * (len(listed) - len(superseded))
    archived, units = [], {name[:2] for name in found}
    for clip in gone:
        if clip.archived or many or (clip.id, clip.snr) not in units:  # a whole ID or SNR counts as many
            archived.append(clip._replace(archived=True))
        else:
            set_aside.append(clip)
    return Inventory(present, archived, set_aside)


def arranged(clips: Iterable[Clip], layout: str) -> list[Clip]:
    """In the table's order, and with their splits."""
    ordered = sorted(clips, key=lambda clip: (clip.id, clip.snr or 0, clip.path, clip.start))
    return splits.assign(ordered, balanced=layout in LAYOUTS and LAYOUTS[layout].balanced)
