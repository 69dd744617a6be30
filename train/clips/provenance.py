"""What a run was fitted on, so that it is resumed on the same clips, and never evaluated on them."""

import json
from collections.abc import Sequence
from dataclasses import asdict

from xxhash import xxh3_64_hexdigest

from featstore import Clip, Recipe

Stretches = dict[str, list[list[float]]]  # by recording, the start and end of each stretch in seconds


def _recording_keys(clip: Clip) -> list[str]:
    """A recording is known by its samples, and also by its file's name and stamp, which is all that format 1 has."""
    name, stamp = clip.path.rpartition("/")[2], (clip.stamp or "").partition("/")[0]  # the store's settings follow "/"
    return list(filter(None, [clip.source, stamp and xxh3_64_hexdigest(ascii((name, stamp)).encode())]))


def stretches(clips: Sequence[Clip]) -> Stretches:
    """The seconds of each recording that these clips cover. They identify the audio however it is cut."""
    covered: Stretches = {}
    for clip in clips:
        for key in _recording_keys(clip):
            own = covered.setdefault(key, [])
            if own and own[-1][1] == clip.start:
                own[-1][1] = clip.end
            else:
                own.append([clip.start, clip.end])
    return covered


def overlaps(clip: Clip, covered: Stretches) -> bool:
    own = (stretch for key in _recording_keys(clip) for stretch in covered.get(key, ()))
    return any(start < clip.end and clip.start < end for start, end in own)


def digest(recipe: Recipe, clips: Sequence[Clip]) -> str:
    rows = [(clip.id, clip.snr, clip.label, clip.group, clip.content) for clip in clips]
    about = {name: value for name, value in asdict(recipe).items() if value != ""}  # format 1 had no ``code``
    return xxh3_64_hexdigest(json.dumps([about, rows], sort_keys=True).encode())
