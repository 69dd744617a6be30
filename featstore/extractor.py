"""``featstore.Extractor``: features of new recordings, made exactly as a store's were, with no store."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from featstore.audio.decode import DEFAULT_WINDOW, Piece, check_format, cut_samples, decode
from featstore.audio.files import AudioFile, find_audio
from featstore.audio.live import decode_live
from featstore.compute.clips import ClipFeatures, ClipPipeline
from featstore.errors import AudioError, FeatstoreError
from featstore.features.recipes import Recipe
from featstore.internal.devices import check_device_name
from featstore.internal.names import natural_order
from featstore.store.table import Settings

log = logging.getLogger(__name__)
_MOST_CHANNELS = 64
_AUDIBLE_RATE = 32_000  # from here on, a lower rate loses no more than an ordinary codec does


def _evened(pieces: Iterable[Piece], window: float, whole: float) -> Iterator[Piece]:
    """No piece lasts longer than ``whole`` seconds, and none that follows another is shorter than ``window``."""
    before: Piece | None = None
    for piece in pieces:
        step, size = max(round(window * piece.sr), 1), len(piece.samples)
        if size > max(whole * piece.sr, step):
            number = piece.window or 0
            yield piece._replace(samples=piece.samples[:step], window=number, last=False)
            piece = piece._replace(samples=piece.samples[-step:], start=piece.start + size - step, window=number + 1)
        elif size < step and before is not None:
            samples = np.concatenate([before.samples[size - step :], piece.samples])
            piece = piece._replace(samples=samples, start=piece.start + size - step)
        yield (before := piece)


class Extractor:
    """Computes ``recipes`` (from ``Store.recipe``) under a store's ``settings``.

    A feature of your own must be defined in this process, or be given its code with ``Recipe.with_code``.

    Audio at another rate is resampled, unless that is under 32 kHz and lower than any in the store. Recordings are cut
    as a store cuts them. With ``whole``, all that last longer are cut into windows of ``settings.window`` seconds, of
    which the last reaches back if it would be short.
    """

    def __init__(self, recipes: Sequence[Recipe], settings: Settings, *, whole: float = 0, device: str = "auto"):
        check_device_name(device)
        recipes = [recipe.with_code() for recipe in recipes]
        for recipe in recipes:
            if not recipe.from_audio:
                raise FeatstoreError(f"'{recipe.name}' came from arrays, so it cannot be computed from audio.")
            if not recipe.computable:
                raise FeatstoreError(f"This featstore computes '{recipe.name}' differently. Build and train again.")
        self._pipeline = ClipPipeline(recipes, settings.channel, device)
        self._settings, self._whole, self._rates = settings, whole, {settings.sr}
        self._lowest = min(settings.lowest_sr if settings.resample else settings.sr, max(r.sr for r in recipes))

    def _checked(self, pieces: Iterable[Piece]) -> Iterator[Piece]:
        window = self._settings.window
        for piece in _evened(pieces, window, self._whole) if self._whole and window else pieces:
            if piece.sr < min(self._lowest, _AUDIBLE_RATE):
                raise AudioError(
                    f"is {piece.sr} Hz, so it lacks the highest bands of the {self._lowest} Hz training audio"
                )
            if piece.sr not in self._rates:
                self._rates.add(piece.sr)
                log.info("Resampling %d Hz audio, as the training audio was %d Hz.", piece.sr, self._settings.sr)
            yield piece

    @staticmethod
    def find(paths: Iterable[str | os.PathLike[str]]) -> list[tuple[str, AudioFile | str]]:
        """Each recording's name, with its file or the reason that there is none, for ``read``."""
        found = []
        for path in map(Path, paths):
            files, problems = find_audio(path)
            named: dict[str, AudioFile | str] = {**{str(file): file for file in files}, **problems}
            named = named or {str(path): "holds no audio" if path.exists() else "does not exist"}
            found += [(name, named[name]) for name in sorted(named, key=natural_order)]
        return found

    def read(self, found: Iterable[tuple[str, AudioFile | str]]) -> Iterator[ClipFeatures]:
        """The clips of what ``find`` gave, in any order that the caller likes."""

        def pieces(file: AudioFile | str) -> Iterable[Piece]:
            if isinstance(file, str):
                raise AudioError(file)
            return self._checked(decode([file], self._settings.window, self._whole))

        return self._pipeline.run([(name, partial(pieces, file)) for name, file in found])

    def files(self, paths: Iterable[str | os.PathLike[str]]) -> Iterator[ClipFeatures]:
        """The clips of files, folders and zip archives. A folder's files come in numeric order: 2.wav, 10.wav."""
        return self.read(self.find(paths))

    def samples(self, audio: NDArray[Any], sr: int, name: str = "audio") -> Iterator[ClipFeatures]:
        """The clips of float or int16 ``audio``: (samples,), or (samples, channels) as soundfile reads it."""
        audio = np.asarray(audio)

        def pieces() -> Iterable[Piece]:
            if audio.dtype.kind != "f" and audio.dtype != np.int16:
                raise AudioError(f"must be floats or int16, not {audio.dtype}")
            if audio.ndim not in (1, 2) or (audio.ndim == 2 and not 0 < audio.shape[1] <= _MOST_CHANNELS):
                raise AudioError(f"has shape {audio.shape}, but must be (samples,) or (samples, channels)")
            check_format(sr, 0)
            samples = audio[:, None] if audio.ndim == 1 else audio
            return self._checked(cut_samples(samples, sr, self._settings.window, self._whole))

        return self._pipeline.run([(name, pieces)])

    def stream(self, stream: IO[bytes], name: str = "-") -> Iterator[ClipFeatures]:
        """The windows of a WAV stream, each as soon as it has arrived."""
        try:
            for piece in self._checked(decode_live(stream, self._settings.window or self._whole or DEFAULT_WINDOW)):
                batch = [self._pipeline.prepare(name, piece)]
                yield from self._pipeline.start().pool.submit(self._pipeline.compute, batch).result()
        except AudioError as error:
            yield ClipFeatures(name, {}, problem=str(error))
