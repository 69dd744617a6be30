"""From recordings to the values that a store lacks. Decoding and computing overlap, and hold a bounded amount."""

from collections import defaultdict
from collections.abc import Callable, Container, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache
from itertools import chain
from typing import TYPE_CHECKING

from featstore.audio.convert import Samples, is_silent, pick_channel, resample
from featstore.audio.decode import Piece, decode
from featstore.datasets.recording import Recording
from featstore.errors import AudioError
from featstore.features.feature import Channel
from featstore.features.recipes import Recipe
from featstore.internal.devices import resolve_device
from featstore.internal.parallel import cores, ordered_map, runs
from featstore.store.chunks import Extent, Rows
from featstore.store.table import Clip, Settings

if TYPE_CHECKING:
    from featstore.compute.engine import Engine

_MOST_DECODERS = 12
_LEAST_WEIGHT = 2000  # samples that a clip counts as in a batch, even with nothing to compute


@dataclass
class Decoded:
    """One clip on its way to the store."""

    recording: Recording
    clip: Clip  # with what the audio says; the ledger fills in the rest
    last: bool  # of its recording
    progress: float  # through its recording
    sr: int
    signals: dict[Channel, Samples]
    lacking: tuple[str, ...]  # the arrays that had no value for this content before the build
    values: dict[str, Rows] = field(default_factory=dict)  # empty if an earlier clip of the build is identical
    extents: dict[str, Extent] = field(default_factory=dict)  # in place of the values that a Dask worker has written


@dataclass
class Failure:
    recording: Recording
    reason: str


Outcome = Decoded | Failure


class Extraction:
    """Computes ``recipes`` (by array) for every content that is not in ``held`` (by array).

    With ``held`` None, every clip gets its values, repeats included. ``pieces`` takes the place of decoding the files.
    """

    def __init__(
        self,
        recipes: Mapping[str, Recipe],
        held: Mapping[str, Container[str]] | None,
        settings: Settings,
        device: str,
        frontend: str | None,
        pieces: Callable[[Recording], Iterable[Piece]] | None = None,
    ):
        self._pieces = pieces or (lambda recording: decode(recording.files, settings.window))
        self._recipes, self._held, self._settings = recipes, held, settings
        self._device, self._frontend = device, frontend

    def _clips(self, recording: Recording) -> Iterator[Outcome]:
        settings = self._settings
        try:
            for piece in self._pieces(recording):
                if piece.sr != settings.sr and not settings.resample:
                    raise AudioError(f"is {piece.sr} Hz, not {settings.sr} Hz. Resample with --sr {settings.sr}")
                content = piece.content()
                lacking = tuple(a for a in self._recipes if self._held is None or content not in self._held[a])
                channels = {settings.channel, *(self._recipes[array].channel for array in lacking)}
                signals = {channel: pick_channel(piece.samples, channel) for channel in channels}
                times = {"start": piece.start / piece.sr, "end": (piece.start + len(piece.samples)) / piece.sr}
                silent = is_silent(signals[settings.channel])
                clip = Clip("", "", None, "test", "", **times, window=piece.window, silent=silent, content=content)  # type: ignore[arg-type]
                yield Decoded(
                    recording, clip, piece.last, piece.progress, piece.sr, signals if lacking else {}, lacking
                )
        except AudioError as error:
            yield Failure(recording, str(error))

    def _start(self, recording: Recording) -> Iterable[Outcome]:
        """A short recording is decoded here, on a worker. A long one's later windows wait until they are wanted."""
        clips = self._clips(recording)
        first = next(clips)
        return chain([first], clips) if isinstance(first, Decoded) and not first.last else [first, *clips]

    def _decoded(self, recordings: Sequence[Recording]) -> Generator[Outcome, None, None]:
        threads = min(cores(), _MOST_DECODERS)
        seen = set()
        with ThreadPoolExecutor(threads) as pool:
            for outcome in chain.from_iterable(ordered_map(pool, self._start, recordings, 2 * threads)):
                if isinstance(outcome, Decoded) and outcome.lacking and self._held is not None:
                    if outcome.clip.content in seen:
                        outcome.signals = {}
                    seen.add(outcome.clip.content)
                yield outcome

    def _by_input(self, arrays: Iterable[str]) -> list[tuple[str, ...]]:
        """Arrays that take the same signal, and so share their intermediates."""
        groups = defaultdict(list)
        for array in arrays:
            groups[self._recipes[array].sr, self._recipes[array].channel].append(array)
        return [tuple(group) for group in groups.values()]

    def _computed(self, outcomes: Iterable[Outcome]) -> Iterator[Outcome]:
        from featstore.compute.engine import Engine

        device = resolve_device(self._device)

        @cache
        def engine(arrays: tuple[str, ...]) -> "Engine":
            return Engine([self._recipes[array] for array in arrays], device, self._frontend)

        engines = [engine(arrays) for arrays in self._by_input(self._recipes)]
        if device.type == "cuda":
            from featstore.compute.selfcheck import check_once

            for each in engines:
                check_once(each)

        def compute(run: list[Outcome]) -> list[Outcome]:
            wanting = defaultdict(list)
            for item in run:
                if isinstance(item, Decoded) and item.signals:
                    for arrays in self._by_input(item.lacking):
                        wanting[arrays].append(item)
            for arrays, items in wanting.items():
                recipe = self._recipes[arrays[0]]
                signals = [resample(item.signals[recipe.channel], item.sr, recipe.sr) for item in items]
                for item, values in zip(items, engine(arrays)(signals), strict=True):
                    item.values.update(zip(arrays, values, strict=True))
            return run

        def weight(item: Outcome) -> float:
            if isinstance(item, Failure) or not item.signals:
                return _LEAST_WEIGHT
            return max((item.clip.end - item.clip.start) * max(item.sr, self._settings.sr), _LEAST_WEIGHT)

        batches = runs(outcomes, weight, min(each.batch_samples for each in engines))
        return chain.from_iterable(engines[0].map(compute, batches))

    def run(self, recordings: Sequence[Recording]) -> Generator[Outcome, None, None]:
        """Each clip of ``recordings``, in order. torch is loaded only once there is something to compute."""
        outcomes = self._decoded(recordings)
        try:
            for outcome in outcomes:
                if isinstance(outcome, Decoded) and outcome.signals:
                    yield from self._computed(chain([outcome], outcomes))
                else:
                    yield outcome
        finally:
            outcomes.close()
