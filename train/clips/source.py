"""One feature of one store. Models read their values through this, and know nothing else about storage."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from xxhash import xxh3_64_hexdigest

import featstore
from featstore import Clip, Recipe, Store, UsageError
from featstore.internal.names import name_of_code
from train.clips.levels import Values
from train.errors import TrainError
from train.files import Location, listed

log = logging.getLogger(__name__)
UNFINISHED = "The build of %s is unfinished, so clips may be missing. Wait for it, or run featstore build again."


def open_finished(locations: Location | Sequence[Location]) -> list[Store]:
    """Stores to train or evaluate on: one or more, each complete, and each of another machine."""
    stores = [featstore.open(location) for location in listed(locations)]
    if not stores:
        raise UsageError("Give one or more stores.")
    if len({store.machine for store in stores}) < len(stores):
        raise UsageError("Two stores hold the same machine. Name them apart with featstore build --machine.")
    for store in stores:
        if store.unfinished:
            raise TrainError(UNFINISHED % store.location)
    return stores


def feature_name(given: Any) -> str:
    """What a store calls a feature. A user may give an own one as they did to the build; nothing is imported."""
    if isinstance(given, str):
        return name_of_code(given) if ":" in given else given
    return getattr(given, "name", None) or name_of_code(given)


def only_feature(store: Store) -> str:
    """The feature to use when the store lacks a model's usual one."""
    if "mixed" in store.features or len(store.features) == 1:
        return "mixed" if "mixed" in store.features else store.features[0]
    if not store.features:
        raise TrainError(f"{store.location} is empty. Finish it with featstore build.")
    raise UsageError(f"{store.location} has {', '.join(store.features)}. Choose one with --feature.")


class Source:
    def __init__(self, store: Store, feature: str):
        self.store, self.feature, self.recipe = store, feature, store.recipe(feature)
        self.machine, self.location, self.settings = store.machine, store.location, store.settings
        every = store.clips()
        self.clips = [clip for clip in every if store.has(clip, feature)]
        if len(self.clips) < len(every):
            log.warning("Leaving out %d clips that have no '%s'.", len(every) - len(self.clips), feature)
        self.bins = store.shape(self.clips[0], feature)[-1] if self.clips else 0

    def frames(self, clip: Clip) -> int:
        return 1 if self.recipe.vector else self.store.shape(clip, self.feature)[0]

    def read(self, clips: Iterable[Clip]) -> Iterator[Values]:
        return self.store.read_many(clips, self.feature)

    def fingerprint(self, clip: Clip) -> str:
        """Equal for the same audio, or the same array, in any store."""
        return clip.content if self.recipe.from_audio else self._array_hashes[clip.id, clip.content]

    @cached_property
    def _array_hashes(self) -> dict[tuple[str, str], str]:
        hashes = (xxh3_64_hexdigest(value.tobytes()) for value in self.read(self.clips))
        return dict(zip(((clip.id, clip.content) for clip in self.clips), hashes, strict=True))

    def check_same_feature(self, recipe: Recipe, bins: int) -> None:
        """Refuse a store whose values do not mean what those of ``recipe`` do."""
        found, has = self.recipe, f"{self.store.location} has '{self.feature}'"
        if recipe.from_audio and found.code != recipe.code:
            raise TrainError(f"{has} from other code or weights than the run's. Build it with those, or train again.")
        if recipe.from_audio and found != recipe:
            ours, own = (
                {"sr": r.sr, "channel": r.channel, "version": r.version, **r.all_params} for r in (recipe, found)
            )
            key = next(key for key in ours if ours[key] != own.get(key))
            option = f"--{key} {ours[key]}" if key in ("sr", "channel") else f"--set {recipe.name}.{key}={ours[key]}"
            remedy = "Build it again" if key == "version" else f"Build a store with {option}"
            raise TrainError(f"{has} with {key} {own.get(key)}, not {ours[key]}. {remedy}.")
        if self.clips and (found.vector, self.bins) != (recipe.vector, bins):
            wanted = f"vectors of {bins} values" if recipe.vector else f"frames of {bins} bins"
            raise TrainError(f"{has} of shape {self.store.shape(self.clips[0], self.feature)}, but must have {wanted}.")


class Example(NamedTuple):
    """A clip for a network to learn from."""

    source: Source
    clip: Clip
    tag: int  # the index of its ID or class
