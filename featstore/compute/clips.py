"""From pieces of audio to their features: the one path that builds, scoring and the service all take."""

from collections import defaultdict
from collections.abc import Callable, Container, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128

from featstore.audio.convert import Samples, is_silent, pick_channel, resample
from featstore.audio.decode import Piece
from featstore.errors import AudioError, FeatstoreError
from featstore.features.feature import Channel
from featstore.features.recipes import Recipe
from featstore.internal.devices import resolve_device
from featstore.internal.parallel import cores, map_if_slow, runs

if TYPE_CHECKING:
    from featstore.compute.engine import Engine

_MOST_DECODERS = 12
_BATCHES_PER_TURN = 16
_LEAST_SIZE = 2000  # samples that a clip counts as in a batch, even with nothing to compute
Source = tuple[str, Callable[[], Iterable[Piece]]]  # a recording's name, and what decodes it


class ClipFeatures(NamedTuple):
    """One clip of a recording or, with ``problem``, the reason that the rest of the recording gave none."""

    path: str
    values: dict[str, NDArray[np.float32]]  # by feature, shaped as Store.read gives them
    start: float = 0.0
    end: float = 0.0
    window: int | None = None  # None for a whole recording
    silent: bool = False
    content: str = ""  # a hash of its samples
    problem: str | None = None  # continues the file's name, as in "is empty"
    sr: int = 0  # of the recording
    last: bool = True  # nothing more of this recording follows
    progress: float = 1.0  # through the recording
    lossy: bool = False  # the file is in a codec such as MP3 or AAC
    source: str | None = None  # on the last clip, a hash of the whole recording's samples


class Pending(NamedTuple):
    """A clip, and the signal for each feature that is still to be computed."""

    clip: ClipFeatures
    signals: dict[str, Samples]
    size: int = _LEAST_SIZE  # in samples, before or after resampling


class ClipPipeline:
    """Computes ``recipes`` for clips. ``channel`` is the one that decides whether a clip is silent.

    With ``stored``, the contents that have a value of each feature, only what is missing is computed, and only once.
    torch is loaded when there is first something to compute.
    """

    def __init__(
        self,
        recipes: Iterable[Recipe],
        channel: Channel,
        device: str,
        frontend: str | None = None,
        stored: Mapping[str, Container[str]] | None = None,
    ):
        self._recipes = {recipe.name: recipe for recipe in recipes}
        self._channel, self._device, self._frontend, self._stored = channel, device, frontend, stored
        self._engines: dict[tuple[str, ...], Engine] = {}
        self._smallest: Engine | None = None

    def _by_input(self, names: Iterable[str]) -> list[tuple[str, ...]]:
        """The features that take the same signal, and so share their intermediates. A user's code gets its own."""
        groups = defaultdict(list)
        for name in names:
            recipe = self._recipes[name]
            groups[recipe.sr, recipe.channel, recipe.code and name].append(name)
        return [tuple(group) for group in groups.values()]

    def _engine(self, names: tuple[str, ...]) -> "Engine":
        if names not in self._engines:
            from featstore.compute.engine import Engine

            self._engines[names] = Engine(
                [self._recipes[n] for n in names], resolve_device(self._device), self._frontend
            )
        return self._engines[names]

    def start(self) -> "Engine":
        """Load torch and check a GPU against librosa, once. Returns the engine with the tightest limits."""
        if self._smallest is None:
            from featstore.compute.selfcheck import check_once

            engines = [self._engine(names) for names in self._by_input(self._recipes)]
            for engine in engines:
                if engine.device.type == "cuda" and not engine.recipes[0].code:
                    check_once(engine)
            self._smallest = min(engines, key=lambda engine: (engine.thread_safe, engine.batch_samples))
        return self._smallest

    def prepare(self, path: str, piece: Piece) -> Pending:
        """Describe a piece and pick its channels. Raises AudioError if it lacks one."""
        content, count = piece.content(), len(piece.samples)
        wanted = [r for name, r in self._recipes.items() if self._stored is None or content not in self._stored[name]]
        mono = {
            channel: pick_channel(piece.samples, channel) for channel in {self._channel, *(r.channel for r in wanted)}
        }
        start, end, silent = piece.start / piece.sr, (piece.start + count) / piece.sr, is_silent(mono[self._channel])
        clip = ClipFeatures(
            path, {}, start, end, piece.window, silent, content, None, piece.sr, piece.last, piece.progress, piece.lossy
        )
        size = max([_LEAST_SIZE, *(count * max(recipe.sr, piece.sr) // piece.sr for recipe in wanted)])
        return Pending(clip, {recipe.name: mono[recipe.channel] for recipe in wanted}, size)

    def compute(self, batch: Sequence[Pending]) -> list[ClipFeatures]:
        """The clips with their values. Call ``start`` first."""
        waiting = defaultdict(list)
        for pending in batch:
            for names in self._by_input(pending.signals):
                waiting[names].append(pending)
        for names, members in waiting.items():
            rate = self._recipes[names[0]].sr
            computed = self._engine(names)([resample(p.signals[names[0]], p.clip.sr, rate) for p in members])
            for pending, values in zip(members, computed, strict=True):
                for name, rows in zip(names, values, strict=True):
                    recipe, clip = self._recipes[name], pending.clip
                    clip.values[name] = rows[0] if recipe.feature.vector else rows
                    if recipe.code and not clip.silent and not np.isfinite(rows).all():
                        raise FeatstoreError(
                            f"'{name}' gave NaN or infinite values for {clip.path}. "
                            "If it takes a logarithm or divides, add a small floor."
                        )
        return [pending.clip for pending in batch]

    def _prepared(self, source: Source) -> Iterator[Pending]:
        (path, decode), recording = source, xxh3_128()
        try:
            for piece in decode():
                pending = self.prepare(path, piece)
                recording.update(piece.samples.data)
                if piece.last:
                    recording.update(f"{piece.sr} {piece.samples.shape[1]} {piece.samples.dtype}".encode())
                    pending = pending._replace(clip=pending.clip._replace(source=recording.hexdigest()))
                yield pending
                if piece.last:
                    return
        except AudioError as error:
            yield Pending(ClipFeatures(path, {}, problem=str(error)), {})

    def _begin(self, source: Source) -> Iterable[Pending]:
        """A short recording is decoded at once. The later windows of a long one wait until they are wanted."""
        clips = self._prepared(source)
        first = next(clips)
        return [first, *clips] if first.clip.last else chain([first], clips)

    def _decoded(self, sources: Iterable[Source]) -> Generator[Pending, None, None]:
        seen = set()
        with closing(map_if_slow(self._begin, sources, min(cores(), _MOST_DECODERS))) as begun:
            for pending in chain.from_iterable(begun):
                yield Pending(pending.clip, {}) if pending.clip.content in seen else pending
                if self._stored is not None and pending.signals:
                    seen.add(pending.clip.content)

    def run(self, sources: Iterable[Source]) -> Generator[ClipFeatures, None, None]:
        """Each recording's clips, in order. Decoding and computing overlap, and hold a bounded amount of audio."""
        clips = self._decoded(sources)
        try:
            for pending in clips:
                if pending.signals:
                    engine = self.start()
                    batches = runs(chain([pending], clips), lambda each: each.size, engine.batch_samples)
                    if not engine.thread_safe:  # torch's threads stall beside the decoders, so the two take turns
                        batches = chain.from_iterable(runs(batches, lambda _: 1, _BATCHES_PER_TURN))
                    yield from chain.from_iterable(engine.map(self.compute, batches))
                else:
                    yield pending.clip
        finally:
            clips.close()
