"""What a run was fitted on, so that it is resumed on the same clips, and never evaluated on them."""

import json
from collections.abc import Sequence
from dataclasses import asdict

from xxhash import xxh3_64_hexdigest

from featstore import Clip, Recipe, Store
from train.errors import TrainError

Stretches = dict[str, list[list[float]]]


def fingerprints(store: Store, feature: str, clips: Sequence[Clip]) -> list[str]:
    """Equal for the same audio, or the same array, in any store."""
    if store.layout != "arrays":
        return [clip.content for clip in clips]
    return [xxh3_64_hexdigest(value.tobytes()) for value in store.read_many(clips, feature)]


def _recording(clip: Clip) -> str:
    """The file's name and stamp, less the settings that a store appends to that."""
    return xxh3_64_hexdigest(ascii((clip.path.rpartition("/")[2], (clip.stamp or "").partition("/")[0])).encode())


def stretches(clips: Sequence[Clip]) -> Stretches:
    """The seconds of each recording that these clips cover, by which audio is known however it is cut."""
    covered: Stretches = {}
    for clip in (clip for clip in clips if clip.stamp):
        own = covered.setdefault(_recording(clip), [])
        if own and own[-1][1] == clip.start:
            own[-1][1] = clip.end
        else:
            own.append([clip.start, clip.end])
    return covered


def overlaps(clip: Clip, covered: Stretches) -> bool:
    return any(start < clip.end and clip.start < end for start, end in covered.get(_recording(clip), ()))


def digest(recipe: Recipe, clips: Sequence[Clip]) -> str:
    rows = [(clip.id, clip.snr, clip.label, clip.group, clip.content) for clip in clips]
    return xxh3_64_hexdigest(json.dumps([asdict(recipe), rows], sort_keys=True).encode())


def check_same_feature(store: Store, recipe: Recipe, bins: int) -> None:
    """Refuse a store whose values do not mean what ``recipe``'s do."""
    found, name = store.recipe(recipe.name), recipe.name
    if recipe.from_audio and found != recipe:
        ours, theirs = ({"sr": r.sr, "channel": r.channel, "version": r.version, **r.params} for r in (recipe, found))
        key = next(key for key in ours if ours[key] != theirs.get(key))
        option = f"--{key} {ours[key]}" if key in ("sr", "channel") else f"--set {name}.{key}={ours[key]}"
        remedy = "Build it again" if key == "version" else f"Build a store with {option}"
        raise TrainError(f"{store.location} has '{name}' with {key} {theirs.get(key)}, not {ours[key]}. {remedy}.")
    clip = next((clip for clip in store.clips() if store.has(clip, name)), None)
    if clip and (found.vector, store.shape(clip, name)[-1]) != (recipe.vector, bins):
        wanted = f"vectors of {bins} values" if recipe.vector else f"frames of {bins} bins"
        raise TrainError(f"{store.location} has '{name}' of shape {store.shape(clip, name)}, but must have {wanted}.")
