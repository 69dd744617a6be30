"""A store's list of clips while a build reconciles it with the recordings on disk."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from featstore.datasets import splits
from featstore.datasets.recording import Recording
from featstore.errors import FeatstoreError
from featstore.store.table import Clip, Settings

Identity = tuple[str, int | None, str]
_MOST_MISSING = 0.1  # of a store's clips; more than that was archived, not deleted
_MOST_FAILED = 0.5  # more than that is trouble with the disk or a sync, not with the files
_GROUP_SECONDS = 60  # windows of a long recording are grouped in blocks of time


def identity(item: Clip | Recording) -> Identity:
    return item.id, item.snr, item.path


class Ledger:
    """``recordings`` are those on disk, at the SNR ``scope`` if that is given."""

    def __init__(self, clips: Sequence[Clip], recordings: Sequence[Recording], settings: Settings, scope: int | None):
        self._settings = settings
        self._pattern = re.compile(settings.group) if settings.group else None
        # These two settings decide a file's windows and which of them are silent, so the stamp covers them.
        self._suffix = f"/{settings.window}/{settings.channel}" if settings.window or settings.channel else ""
        self._before = len(clips)
        self._read: set[str] = set()
        self._growing: list[Clip] = []
        self._failed: list[Identity] = []
        self.entries: dict[Identity, list[Clip]] = defaultdict(list)
        for clip in clips:
            self.entries[clip.id, clip.snr, clip.path].append(clip)

        self.unchanged: list[Recording] = []
        self.changed: list[Recording] = []
        present = set()
        for recording in recordings:
            key = identity(recording)
            held = self.entries.get(key)
            if held and recording.files[0].stamp is None:  # it is gone, but a manifest still describes it
                self.entries[key] = [self._described(recording, c, c.stamp)._replace(archived=c.archived) for c in held]
                continue
            present.add(key)
            if held and held[0].stamp == self._stamp(recording):
                self.unchanged.append(recording)
                self.entries[key] = [self._described(recording, clip, clip.stamp) for clip in held]
            else:
                self._group(recording)  # so that a pattern that does not fit stops the build before it starts
                self.changed.append(recording)
        self._units = {key[:2] for key in present}
        elsewhere = self.entries.keys() - present
        self._absent = {key for key in elsewhere if scope in (None, key[1])}
        self.out_of_scope = [clip for key in elsewhere - self._absent for clip in self.entries[key]]

    def _stamp(self, recording: Recording) -> str:
        return "+".join([file.stamp or "" for file in recording.files]) + self._suffix

    def _group(self, recording: Recording) -> str | None:
        if self._pattern is None:
            return recording.group
        group = self._matched(recording.path)
        if group is None:
            raise FeatstoreError(f"--group '{self._pattern.pattern}' does not match {recording.path}.")
        return group

    def _matched(self, path: str) -> str | None:
        match = self._pattern.search(path) if self._pattern else None
        return ("/".join(match.groups("")) or match[0]) if match else None

    def _described(self, recording: Recording, clip: Clip, stamp: str | None) -> Clip:
        """``clip`` with what the layout now says about it. A silent clip is never normal."""
        group = self._group(recording)
        if group is None:
            group = recording.path
            if clip.window is not None:
                group += f"#{int(clip.start // _GROUP_SECONDS)}"
        muted = clip.silent and recording.label != "anomaly"
        return Clip(
            id=recording.id,
            path=recording.path,
            label=None if muted else recording.label,
            split=clip.split,
            group=group,
            snr=recording.snr,
            domain=recording.domain,
            attributes=recording.attributes,
            start=clip.start,
            end=clip.end,
            window=clip.window,
            silent=clip.silent,
            content=clip.content,
            stamp=stamp,
            listed_split=None if muted else recording.split,
        )

    def add(self, recording: Recording, clip: Clip, *, last: bool) -> None:
        """Enter the next clip of a recording. Its old clips stay until its last new one is in."""
        key = identity(recording)
        if not clip.window:
            self._growing = []
        self._growing.append(
            self._described(recording, clip, self._stamp(recording) if last and not clip.window else None)
        )
        self._read.add(clip.content)
        if last and clip.window:
            self._growing = [window._replace(stamp=self._stamp(recording)) for window in self._growing]
        held = self.entries.get(key)
        if last and held and held[0].archived:
            self._set_aside([old for old in held if old.content not in self._read])
        if last or not held or (held[0].stamp is None and len(held) < len(self._growing)):
            self.entries[key] = self._growing

    def _set_aside(self, clips: Sequence[Clip]) -> None:
        """Archived clips whose name a new recording has taken, as when a recorder starts counting again."""
        if clips:
            moved = [clip._replace(path=f"{clip.path}~{clips[0].content[:8]}") for clip in clips]
            self.entries[identity(moved[0])] = moved
            self._absent.add(identity(moved[0]))

    def forget(self, keys: set[Identity]) -> None:
        """Treat these recordings as new."""
        self.changed += [recording for recording in self.unchanged if identity(recording) in keys]
        self.unchanged = [recording for recording in self.unchanged if identity(recording) not in keys]
        for key in keys:
            del self.entries[key]

    def note_renamed(self, contents: Iterable[str]) -> None:
        """Audio that is known to be on disk under some name."""
        self._read.update(contents)

    def fail(self, recording: Recording) -> None:
        key = identity(recording)
        if held := self.entries.get(key):
            if held[0].stamp is None:
                del self.entries[key]
            elif held[0].archived:
                self._absent.add(key)
            else:
                self._failed.append(key)

    def gone(self) -> list[Clip]:
        """The clips whose audio has not been seen under any name."""
        return [clip for key in self._absent for clip in self.entries.get(key, ()) if clip.content not in self._read]

    def much_is_missing(self) -> bool:
        """Whether more than a tenth of the clips have lost their audio since the last build."""
        return sum(not clip.archived for clip in self.gone()) > _MOST_MISSING * self._before

    def staying(self) -> list[Clip]:
        """The clips whose audio is gone but that stay, unless they are pruned."""
        gone = self.gone()
        if len(gone) > _MOST_MISSING * self._before:
            return gone
        return [clip for clip in gone if clip.archived or (clip.id, clip.snr) not in self._units]

    def close(self, *, prune: bool) -> tuple[int, list[Clip]]:
        """Settle the clips whose audio is gone or unreadable. Returns how many left, and those that stay."""
        gone = self.gone()
        unreadable = [clip for key in self._failed for clip in self.entries[key]]
        staying = [] if prune else self.staying()
        if len(unreadable) > _MOST_FAILED * self._before:
            staying += unreadable
        for key in (*self._absent, *self._failed):
            self.entries.pop(key, None)
        self._absent = set()
        for clip in staying:
            self.entries[identity(clip)].append(
                clip._replace(archived=True, group=self._matched(clip.path) or clip.group)
            )
        return len(set(gone) - set(staying)), staying

    def clips(self, *, balanced: bool) -> list[Clip]:
        """The table as it now stands, in order and with its splits."""
        clips = []
        for key in sorted(self.entries, key=lambda key: (key[0], key[1] or 0, key[2])):
            held = self.entries[key]
            clips += [clip for clip in held if clip.content not in self._read] if key in self._absent else held
        assigned = splits.assign(clips, balanced=balanced)
        return [c if c.split == split else c._replace(split=split) for c, split in zip(clips, assigned, strict=True)]
