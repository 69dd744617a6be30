"""Decoding a WAV stream as it arrives. A pipe cannot be rewound, and its header seldom knows the length."""

import io
from collections.abc import Iterator
from itertools import count
from typing import IO, NamedTuple

import soundfile

from featstore.audio import wav
from featstore.audio.decode import RAW_SUBTYPES, Piece, as_audio_error, check_format, check_samples
from featstore.errors import AudioError

_PLACEHOLDER = 0x7FFF0000  # arecord, sox and ffmpeg state about 2 or 4 GiB, and go on beyond it
_BLOCK = 1 << 12


class _Format(NamedTuple):
    sr: int
    channels: int
    subtype: str
    frame_bytes: int


def _format(header: wav.Header) -> _Format:
    chunk = b"fmt " + len(header.format).to_bytes(4, "little") + header.format
    with as_audio_error():
        about = soundfile.info(io.BytesIO(b"RIFF\xff\xff\xff\x7fWAVE" + chunk + b"data\0\0\0\0"))
    if about.subtype not in RAW_SUBTYPES:
        raise AudioError(f"is compressed ({about.subtype}). Send PCM or float samples")
    return _Format(about.samplerate, about.channels, about.subtype, header.frame_bytes)


def _next_file(stream: IO[bytes], read: bytes) -> bool:
    """Pass over a tag or the like, which starts with ``read``, and the next ``wav.MAGIC``. False if none comes."""
    for _ in range(wav.LARGEST_CHUNK):
        if not (byte := stream.read(1)):
            return False
        if wav.MAGIC.match(read := read[-11:] + byte):
            return True
    raise AudioError("goes on after its samples with something that is not WAV")


def _contents(stream: IO[bytes]) -> Iterator[_Format | bytes]:
    """The format, then the samples' bytes as they come. Files joined end to end are one stream."""
    if not wav.MAGIC.match(wav.read_exactly(stream, 12)):
        raise AudioError("does not start with a WAV header. Send WAV, as arecord and ffmpeg -f wav do")
    read, recent, pad = getattr(stream, "read1", stream.read), b"", b""
    first = header = wav.read_header(stream)
    while True:
        if header.format:
            yield _format(header)
        if header.length is None or header.length >= _PLACEHOLDER:
            break
        left = header.length
        while left and (block := read(min(left, _BLOCK))):
            left, recent = left - len(block), recent[-_BLOCK:] + block
            yield block
        pad = wav.read_exactly(stream, header.length % 2)  # if the writer left it out, this starts what follows
        header = wav.read_header(stream, inside=False)
        if header.stray.startswith(wav.APPENDED) or (pad + header.stray).startswith((*wav.APPENDED, b"RIFF")):
            if not _next_file(stream, pad + header.stray):
                return
            header = wav.read_header(stream)
    if header.length is None:  # the stated samples are over, and no chunk follows
        trailer = pad + header.stray + wav.read_exactly(stream, wav.SHORT_TRAILER)
        if len(trailer) <= wav.SHORT_TRAILER and not wav.continues_sound(recent, trailer, first):
            return
        yield trailer
    yield from iter(lambda: read(_BLOCK), b"")


def decode_live(stream: IO[bytes], window: float) -> Iterator[Piece]:
    """Each window as soon as it is whole. The last may be shorter."""
    contents = _contents(stream)
    form = next(contents, None)
    if not isinstance(form, _Format) or not form.frame_bytes:
        raise AudioError("has no format in its WAV header")
    step = max(round(window * form.sr), 1)
    check_format(form.sr, step * form.channels)
    held = bytearray()
    for index in count():
        while len(held) < step * form.frame_bytes and (item := next(contents, None)) is not None:
            if isinstance(item, bytes):
                held += item
            elif item != form:
                raise AudioError("changes its rate, channels or sample format part way")
        frames = min(len(held) // form.frame_bytes, step)
        if not frames and not index:
            raise AudioError("holds no samples")
        if not frames:
            return
        samples, _ = soundfile.read(
            io.BytesIO(held[: frames * form.frame_bytes]),
            dtype="int16" if form.subtype == "PCM_16" else "float32",
            always_2d=True,
            **{"samplerate": form.sr, "channels": form.channels, "subtype": form.subtype},
            **{"format": "RAW", "endian": "LITTLE"},
        )
        del held[: frames * form.frame_bytes]
        yield Piece(check_samples(samples), form.sr, index * step, index, False)
