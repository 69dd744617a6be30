"""``featstore.Extractor``: features of new recordings, made exactly as a store's were, with no store."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from featstore.audio.decode import Piece, check_format, check_samples, cut, decode
from featstore.audio.files import AudioFile, find_audio
from featstore.audio.live import decode_live
from featstore.datasets.recording import Recording
from featstore.datasets.splits import natural_order
from featstore.errors import AudioError, FeatstoreError
from featstore.features.recipes import Recipe
from featstore.internal.devices import check_device_name
from featstore.pipeline.extracting import Extraction, Failure
from featstore.store.chunks import Rows
from featstore.store.table import Settings

log = logging.getLogger(__name__)
_MOST_CHANNELS = 64


class ClipFeatures(NamedTuple):
    """One clip of a recording or, with ``problem``, the reason that the rest of the recording gave none."""

    path: str
    values: dict[str, Rows]  # by feature, shaped as Store.read gives them
    start: float = 0.0
    end: float = 0.0
    window: int | None = None  # None for a whole recording
    silent: bool = False
    content: str = ""
    problem: str | None = None  # continues the file's name, as in "is empty"


def _recording(path: str, file: AudioFile | None = None) -> Recording:
    return Recording(((file or AudioFile("", "", None, None))._replace(path=path),), None, "", None)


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

    Audio at a higher rate is resampled. So is audio at a lower one, if ``settings.resample``. Recordings are cut as a
    store cuts them. With ``whole``, all that last longer are cut into windows of ``settings.window`` seconds, of which
    the last reaches back if it would be short.
    """

    def __init__(self, recipes: Sequence[Recipe], settings: Settings, *, whole: float = 0, device: str = "auto"):
        check_device_name(device)
        for recipe in recipes:
            if not recipe.from_audio:
                raise FeatstoreError(f"'{recipe.name}' came from arrays, so it cannot be computed from audio.")
            if not recipe.computable:
                raise FeatstoreError(f"This featstore computes '{recipe.name}' differently. Build and train again.")
        self._recipes = {recipe.name: recipe for recipe in recipes}
        self._settings, self._whole, self._device = settings, whole, device
        self._rates = {settings.sr}

    def _checked(self, pieces: Iterable[Piece]) -> Iterator[Piece]:
        rate = min(self._settings.sr, max(recipe.sr for recipe in self._recipes.values()))
        window = self._settings.window
        for piece in _evened(pieces, window, self._whole) if self._whole and window else pieces:
            if piece.sr < rate and not self._settings.resample:
                raise AudioError(f"is {piece.sr} Hz, so it lacks the highest bands of the {rate} Hz training audio")
            if piece.sr not in self._rates:
                self._rates.add(piece.sr)
                log.info("Resampling %d Hz audio, as the training audio was %d Hz.", piece.sr, self._settings.sr)
            yield piece

    def _hear(
        self, recordings: list[Recording], pieces: Callable[[Recording], Iterable[Piece]]
    ) -> Iterator[ClipFeatures]:
        settings = replace(self._settings, resample=True)
        extraction = Extraction(
            self._recipes, None, settings, self._device, None, lambda recording: self._checked(pieces(recording))
        )
        for outcome in extraction.run(recordings):
            if isinstance(outcome, Failure):
                yield ClipFeatures(outcome.recording.path, {}, problem=outcome.reason)
            else:
                clip = outcome.clip
                values = {name: v[0] if self._recipes[name].vector else v for name, v in outcome.values.items()}
                yield ClipFeatures(
                    outcome.recording.path, values, clip.start, clip.end, clip.window, clip.silent, clip.content
                )

    def files(self, paths: Iterable[str | os.PathLike[str]]) -> Iterator[ClipFeatures]:
        """The clips of files, folders and zip archives. A folder's files come in numeric order: 2.wav, 10.wav."""
        recordings: list[Recording] = []
        problems: dict[str, str] = {}
        for path in map(Path, paths):
            found, broken = find_audio(path)
            named = {str(file): file for file in found}
            lacking = dict(broken)
            if not found and not broken:
                lacking[str(path)] = "holds no audio" if path.exists() else "does not exist"
            problems |= lacking
            recordings += [_recording(name, named.get(name)) for name in sorted(named | lacking, key=natural_order)]

        def pieces(recording: Recording) -> Iterable[Piece]:
            if recording.path in problems:
                raise AudioError(problems[recording.path])
            return decode(recording.files, self._settings.window, self._whole)

        return self._hear(recordings, pieces)

    def samples(self, audio: NDArray[Any], sr: int, name: str = "audio") -> Iterator[ClipFeatures]:
        """The clips of float or int16 ``audio``: (samples,), or (samples, channels) as soundfile reads it."""
        audio = np.asarray(audio)

        def pieces(_: Recording) -> Iterable[Piece]:
            if audio.dtype.kind != "f" and audio.dtype != np.int16:
                raise AudioError(f"must be floats or int16, not {audio.dtype}")
            if audio.ndim not in (1, 2) or (audio.ndim == 2 and not 0 < audio.shape[1] <= _MOST_CHANNELS):
                raise AudioError(f"has shape {audio.shape}, but must be (samples,) or (samples, channels)")
            check_format(sr, 0)
            left = audio[:, None] if audio.ndim == 1 else audio

            def read(count: int) -> NDArray[Any]:
                nonlocal left
                part, left = left[:count], left[count:]
                return check_samples(np.ascontiguousarray(part, np.int16 if part.dtype == np.int16 else np.float32))

            return cut(read, sr, left.shape, self._settings.window, self._whole)

        return self._hear([_recording(name)], pieces)

    def stream(self, stream: IO[bytes], name: str = "-") -> Iterator[ClipFeatures]:
        """The windows of a WAV stream, each as soon as it has arrived."""
        try:
            for piece in self._checked(decode_live(stream, self._settings.window or self._whole)):
                for heard in self._hear([_recording(name)], lambda _, piece=piece: [piece]):  # type: ignore[misc]
                    yield heard
                    if heard.problem:
                        return
        except AudioError as error:
            yield ClipFeatures(name, {}, problem=str(error))
