"""Decoding a recording into clips, in bounded memory."""

import io
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import IO, NamedTuple

import numpy as np
import soundfile
import xxhash

from featstore.audio import lengths, wav
from featstore.audio.convert import MAX_RATE, MIN_RATE, Samples
from featstore.audio.ffmpeg import Track
from featstore.audio.files import UNPACKING_ERRORS, AudioFile
from featstore.errors import AudioError, TooLongError

LONGEST_WHOLE = 60.0  # seconds; longer recordings are cut into windows
DEFAULT_WINDOW = 10.0
MOST_SAMPLES = 1 << 27  # in one clip, over all its channels
_LOUDEST = 1e10  # float samples beyond this overflow a power spectrum; 32-bit integer scale still fits
_IN_MEMORY = 1 << 25  # bytes of an archive member; a larger one is unpacked to a temporary file
_PLAIN_BYTES = 1 << 22
RAW_SUBTYPES = ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW", "ALAW")


class Piece(NamedTuple):
    """A whole recording, or one window of it."""

    samples: Samples  # (samples, channels)
    sr: int
    start: int
    window: int | None
    last: bool
    progress: float = 1.0  # how much of the recording has been read
    lossy: bool = False  # it came through a codec such as MP3 or AAC

    def content(self) -> str:
        """A hash of the sound alone: names, tags and lossless re-encoding do not change it."""
        digest = xxhash.xxh3_128(f"{self.sr} {self.samples.shape} {self.samples.dtype}".encode())
        digest.update(self.samples.data)
        return digest.hexdigest()


class _Sequential(soundfile.SoundFile):  # type: ignore[misc]
    """soundfile seeks after every read, which is slow in FLAC and restarts an MP3 decoder with a glitch."""

    compressed: tuple[IO[bytes], int] | None = None  # an MP3's or Ogg's bytes and their end, to see if all were decoded

    @property
    def lossy(self) -> bool:
        return self.compressed is not None

    def seekable(self) -> bool:
        return False


_Sound = _Sequential | Track


@contextmanager
def as_audio_error() -> Iterator[None]:
    try:
        yield
    except soundfile.LibsndfileError as error:
        raise AudioError(f"cannot be decoded ({error.error_string.strip('. ')})") from None
    except UNPACKING_ERRORS as error:
        raise AudioError(f"cannot be unpacked ({error})") from None
    except OSError as error:
        raise AudioError(f"cannot be read ({error.strerror})") from None


def _open(file: AudioFile, stack: ExitStack) -> _Sound:
    stream: IO[bytes] = stack.enter_context(file.open())
    if file.member is not None:  # seeking back in an archive member unpacks it again
        copy = stack.enter_context(tempfile.SpooledTemporaryFile(_IN_MEMORY))  # noqa: SIM115
        shutil.copyfileobj(stream, copy, 1 << 20)
        stream = copy
    return _open_stream(stream, stack, file.location if file.member is None else None)


def _open_stream(stream: IO[bytes], stack: ExitStack, location: str | None = None) -> _Sound:
    """Open with libsndfile, or else with FFmpeg. Neither sees the name, so the content alone decides the format."""
    size = stream.seek(0, os.SEEK_END)
    if not size:
        raise AudioError("is empty")
    stated, start, end = wav.locate_samples(stream) or (None, 0, size)
    source = os.open(location, os.O_RDONLY | getattr(os, "O_BINARY", 0)) if location else lengths.Tail(stream)
    try:
        sound = stack.enter_context(_Sequential(source))
    except soundfile.LibsndfileError:
        return stack.enter_context(closing(Track(stream)))
    if (mp3 := sound.subtype.startswith("MPEG")) or sound.format == "OGG":
        guessed = mp3 and not lengths.states_mp3_length(stream, start)
        sound = stack.enter_context(_Sequential(lengths.Overstated(stream, end) if guessed else lengths.Tail(stream)))
        sound.compressed = (stream, end)
    elif stated and end - start > (stated.length or 0) and sound.subtype in RAW_SUBTYPES:
        raw = lengths.Tail(stream, start)
        sound = stack.enter_context(
            _Sequential(raw, "r", sound.samplerate, sound.channels, sound.subtype, "LITTLE", "RAW")
        )
    return sound


def _plain_wav(file: AudioFile) -> tuple[Samples, int] | None:
    """A short 16-bit WAV, the commonest kind of clip, is read in one call and at half of libsndfile's cost."""
    if not (0 < file.size <= _PLAIN_BYTES and file.path.lower().endswith(".wav")):
        return None
    with file.open() as stream:
        data = stream.read(file.size + 1)
    return wav.view_pcm16(data) if len(data) == file.size else None


def header(file: AudioFile) -> tuple[int, int] | None:
    """The file's rate and number of channels, or None if it has no header to read."""
    try:
        with as_audio_error(), ExitStack() as stack:
            if not (about := wav.rate_and_channels(stack.enter_context(file.open()))):
                sound = _open(file, stack)
                about = sound.samplerate, sound.channels
            return about if MIN_RATE <= about[0] <= MAX_RATE else None
    except AudioError:
        return None


def check_format(sr: int, clip_samples: int) -> None:
    if not MIN_RATE <= sr <= MAX_RATE:
        raise AudioError(f"is {sr} Hz, outside {MIN_RATE} to {MAX_RATE} Hz")
    if clip_samples > MOST_SAMPLES:
        raise AudioError(f"would give clips of over {MOST_SAMPLES:,} samples. Cut it up with a shorter --window")


def check_samples(samples: Samples) -> Samples:
    if samples.dtype != np.int16 and len(samples) and not -_LOUDEST < samples.min() <= samples.max() < _LOUDEST:
        raise AudioError("holds NaN, infinite or absurdly large samples")
    return samples


def _reader(sounds: Sequence[_Sound]) -> Callable[[int], Samples]:
    dtype = "int16" if all(sound.subtype == "PCM_16" for sound in sounds) else "float32"

    def read(count: int) -> Samples:
        parts = [sound.read(count, dtype, always_2d=True) for sound in sounds]
        if len(set(map(len, parts))) > 1:
            raise AudioError("differs from its other channels' files in length")
        samples = check_samples(parts[0] if len(parts) == 1 else np.hstack(parts))
        if len(samples) < count and sounds[0].compressed and lengths.has_unread_audio(*sounds[0].compressed):
            raise AudioError("can be decoded only in part, like files joined end to end. Convert it to FLAC")
        return samples

    return read


def cut(
    read: Callable[[int], Samples], sr: int, shape: tuple[int, ...], window: float | None, whole: float = 0
) -> Iterator[Piece]:
    """Cut a recording into clips. ``read(n)`` gives its next n (samples, channels), of at most ``shape`` in all.

    With ``window``, a recording is cut into windows of that many seconds; without, only one over a minute is. One of
    at most ``whole`` seconds never is. A remainder under half a window joins the last window.
    """
    step = max(round((window or DEFAULT_WINDOW) * sr), 1)
    longest = (3 * step - 1) // 2
    uncut = max(longest if window else round(LONGEST_WHOLE * sr), round(whole * sr))
    check_format(sr, min(uncut, shape[0]) * shape[1])
    # A header's length is only a bound (an estimate in MP3, absent in streamed FLAC): read until the samples end.
    held = read(min(uncut, shape[0]) + 1)
    if not len(held):
        raise AudioError("holds no samples")
    if len(held) <= uncut:
        yield Piece(held, sr, 0, None, True)
        return
    index = 0
    while len(held) > longest:
        yield Piece(held[:step], sr, index * step, index, False, index * step / shape[0])
        held, index = held[step:], index + 1
        if len(held) <= longest:
            held = np.concatenate([held, read(longest + 1 - len(held))])
    yield Piece(held, sr, index * step, index, True)


def cut_samples(samples: Samples, sr: int, window: float | None, whole: float = 0) -> Iterator[Piece]:
    """The clips of (samples, channels) that are in memory, as int16 or floats."""
    left = samples

    def read(count: int) -> Samples:
        nonlocal left
        part, left = left[:count], left[count:]
        return check_samples(np.ascontiguousarray(part, np.int16 if part.dtype == np.int16 else np.float32))

    return cut(read, sr, samples.shape, window, whole)


def decode(files: Sequence[AudioFile], window: float | None = None, whole: float = 0) -> Iterator[Piece]:
    """The clips of one recording, as ``cut`` makes them. Several files are its channels, side by side.

    Raises:
        AudioError: Its message continues the file's name, as in "is empty".
    """
    with as_audio_error(), ExitStack() as stack:
        if len(files) == 1 and (plain := _plain_wav(files[0])):
            yield from cut_samples(*plain, window, whole)
            return
        sounds = [_open(file, stack) for file in files]
        sr, channels = sounds[0].samplerate, sum(sound.channels for sound in sounds)
        if any((sound.samplerate, sound.frames) != (sr, sounds[0].frames) for sound in sounds):
            raise AudioError("differs from its other channels' files in rate or length")
        for piece in cut(_reader(sounds), sr, (sounds[0].frames, channels), window, whole):
            yield piece._replace(lossy=sounds[0].lossy)


def decode_whole(data: bytes, most_seconds: float, most_samples: int) -> Piece:
    """A file in memory as one clip. Decoding stops at the limits, of which ``most_samples`` counts all channels.

    Raises:
        AudioError: As ``decode`` does, or TooLongError.
    """
    if plain := wav.view_pcm16(data):
        samples, sr = plain
        if 0 < len(samples) <= most_seconds * sr and samples.size <= most_samples and MIN_RATE <= sr <= MAX_RATE:
            return Piece(samples, sr, 0, None, True)
    with as_audio_error(), ExitStack() as stack:
        sound = _open_stream(io.BytesIO(data), stack)
        sr = sound.samplerate
        check_format(sr, 0)
        most = min(round(most_seconds * sr), most_samples // sound.channels)
        too_long = not sound.compressed and most < sound.frames < lengths.UNSTATED
        if too_long or len(samples := _reader([sound])(min(most, sound.frames) + 1)) > most:
            raise TooLongError(f"is over {most / sr:.4g} s, the limit for {sound.channels} channel(s) at {sr} Hz")
    if not len(samples):
        raise AudioError("holds no samples")
    return Piece(samples, sr, 0, None, True, lossy=sound.lossy)
