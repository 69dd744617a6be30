"""The train/test split, where the layout gives none. A group's normal clips all fall on the same side."""

import re
from collections import defaultdict
from collections.abc import Sequence

import xxhash

from featstore.datasets.recording import Clip, Split
from featstore.internal.names import natural_order


def _in_test_fifth(group: str) -> bool:
    """Whether the group is for testing. Only its name decides, and of five consecutive numbers exactly one is."""
    stem = re.sub(r"\.\w+$", "", group)
    tail = stem.rstrip("0123456789")
    number = int(stem[len(tail) :][-18:] or 0)
    return (number + xxhash.xxh3_64_intdigest(f"{tail}{number // 5}".encode(errors="replace"))) % 5 == 0


def assign(clips: Sequence[Clip], *, balanced: bool) -> list[Clip]:
    """The clips with their splits. Anomalies and unlabelled clips test, as do some normals if there are anomalies.

    ``balanced`` is MIMII's rule: per ID and SNR, the first as many normals as there are anomalies, up to half of them.
    Otherwise a fifth of the normal groups are for testing.
    """
    normals: dict[tuple[str, int | None], dict[str, bool]] = defaultdict(dict)
    anomalies: dict[tuple[str, int | None], set[str]] = defaultdict(set)
    listed: dict[str, Split] = {}
    for clip in clips:
        if clip.label == "anomaly":
            anomalies[clip.id, clip.snr].add(clip.group)
        elif clip.label == "normal" and clip.listed_split:
            listed[clip.group] = clip.listed_split
        elif clip.label == "normal":
            normals[clip.id, clip.snr][clip.group] = clip.window is not None

    testing: dict[tuple[str, int | None], set[str]] = {}
    for unit, groups in normals.items():
        if balanced:  # whole clips first: they are of the anomalies' kind, and windows of long recordings are not
            same_width = len(set(map(len, groups))) == 1
            ranked = sorted(sorted(groups, key=None if same_width else natural_order), key=groups.__getitem__)
            testing[unit] = set(ranked[: min(len(anomalies.get(unit, ())), len(groups) // 2)])
        else:
            testing[unit] = set(filter(_in_test_fifth, groups)) if anomalies else set()

    def with_split(clip: Clip) -> Clip:
        split = clip.listed_split or (listed.get(clip.group) if clip.label == "normal" else "test")
        split = split or ("test" if clip.group in testing[clip.id, clip.snr] else "train")
        return clip if clip.split == split else clip._replace(split=split)

    return list(map(with_split, clips))
