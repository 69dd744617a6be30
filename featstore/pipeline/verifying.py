"""``featstore.verify``: every chunk against its checksum, and a sample of clips against librosa."""

import logging
import os
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from featstore import datasets
from featstore.audio.convert import as_float, pick_channel, resample
from featstore.audio.decode import Piece, decode
from featstore.datasets.recording import Clip, Recording
from featstore.errors import AudioError, DamagedError, FeatstoreError
from featstore.internal import console
from featstore.pipeline.inventory import Name, name_of
from featstore.store import upkeep
from featstore.store.places import is_writable, place_at
from featstore.store.reader import Store

log = logging.getLogger(__name__)
_MOST_FLIPS = 0.02


@dataclass
class Check:
    """The worst deviation from librosa of one part of a feature."""

    feature: str
    part: str
    tolerance: float
    unit: str
    error: float = 0.0
    clips: int = 0
    flips: int = 0  # clips whose tuning all but tied with librosa's, compared at ours
    noiseless: int = 0  # clips on which librosa itself measures rounding noise, left out

    @property
    def ok(self) -> bool:
        return self.error <= self.tolerance and self.flips <= max(1, _MOST_FLIPS * self.clips)


@dataclass
class Verification:
    values: int = 0  # read and checked against their checksums
    damaged: dict[str, str] = field(default_factory=dict)  # each bad chunk, and what is wrong
    stale: list[str] = field(default_factory=list)  # sampled files that have changed since the build
    checks: list[Check] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not self.damaged and not self.stale and all(check.ok for check in self.checks)


def _check_chunks(store: Store, result: Verification) -> None:
    clips = store.clips() + store.set_aside
    with console.progress(log, "Reading", len(clips)) as show:
        for done, clip in enumerate(clips):
            show(done, f"{done:,} clips")
            for feature in store.features:
                try:
                    if store.has(clip, feature):
                        result.values += 1
                        store.read(clip, feature)
                except DamagedError as error:
                    result.damaged.update(dict.fromkeys(error.chunks, error.problem))
    if is_writable(store.location):
        upkeep.flag(place_at(store.location), result.damaged)


def _recordings(store: Store, root: str | os.PathLike[str] | None) -> dict[Name, Recording]:
    found = {}
    for place in store.roots if root is None else [root]:
        with suppress(*([FeatstoreError] if root is None else [])):
            for recordings in datasets.scan(Path(place), store.layout, store.machine).machines.values():
                found.update({name_of(recording): recording for recording in recordings if recording.files[0].stamp})
    return found


def _pieces(store: Store, recording: Recording, clips: Sequence[Clip]) -> Iterator[tuple[Clip, Piece | None]]:
    """Each clip with its samples, or with None if the file no longer holds them."""
    wanted = {clip.window: clip for clip in clips}
    with suppress(AudioError):
        for piece in decode(recording.files, store.settings.window):
            if clip := wanted.pop(piece.window, None):
                yield clip, piece if piece.content() == clip.content else None
            if not wanted:
                break
    yield from ((clip, None) for clip in wanted.values())


def _compare(store: Store, clip: Clip, piece: Piece, checks: dict[tuple[str, str], Check]) -> None:
    from featstore.features import reference

    for feature in store.features:
        recipe = store.recipe(feature)
        if recipe.code or not recipe.from_audio or not store.has(clip, feature):
            continue
        y = as_float(resample(pick_channel(piece.samples, recipe.channel), piece.sr, recipe.sr))
        with suppress(DamagedError):  # already reported
            for found in reference.Reference(y).compare(store.read(clip, feature), recipe):
                check = checks.setdefault(
                    (feature, found.part), Check(feature, found.part, found.tolerance, found.unit)
                )
                check.clips += 1
                check.flips += found.flipped
                check.noiseless += found.noiseless
                check.error = max(check.error, 0 if found.noiseless else found.error)


def verify(
    location: str | os.PathLike[str], *, sample: int = 8, root: str | os.PathLike[str] | None = None
) -> Verification:
    """Read the whole store, and recompute ``sample`` clips with librosa on the CPU.

    The audio is looked for where the store was built from, or under ``root``. Damaged chunks are flagged for the next
    build to repair.
    """
    store, result = Store(location), Verification()
    _check_chunks(store, result)
    recordings = _recordings(store, root) if sample else {}
    candidates = [clip for clip in store.clips() if name_of(clip) in recordings and not clip.archived]
    if sample and store.roots and not candidates:
        log.warning(
            "The audio is not under %s, so nothing is compared with librosa. Use --root.", root or store.roots[-1]
        )
    chosen = defaultdict(list)
    for clip in random.Random(0).sample(candidates, min(sample, len(candidates))):
        chosen[name_of(clip)].append(clip)

    checks: dict[tuple[str, str], Check] = {}
    with console.progress(log, "Comparing with librosa", len(chosen)) as show:
        for done, (key, clips) in enumerate(chosen.items()):
            show(done, f"{done:,} files")
            for clip, piece in _pieces(store, recordings[key], clips):
                if piece is not None:
                    _compare(store, clip, piece, checks)
                elif clip.path not in result.stale:
                    result.stale.append(clip.path)
    result.checks = list(checks.values())
    return result
