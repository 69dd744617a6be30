"""The chunks of a WAV file. libsndfile trusts their lengths, which pipes and cut-off recorders leave wrong."""

import io
import os
import re
import struct
from typing import IO, NamedTuple

import numpy as np

from featstore.audio.convert import Samples
from featstore.errors import AudioError

MAGIC = re.compile(rb"(RIFF|RF64)....WAVE", re.DOTALL)
SHORT_TRAILER = 1 << 12  # bytes
_LONGEST_TEXT = 1 << 20
LARGEST_CHUNK = 1 << 24  # other than the samples
_MOST_CHUNKS, _LONGEST_TAG = 256, 1 << 16
_UNCOMPRESSED = (1, 3, 0xFFFE)  # the encodings PCM, float and extensible
# How tags start, and JPEG, PNG, zip, gzip and PDF files.
APPENDED = (
    b"ID3",
    b"LIST",
    b"APETAGEX",
    b"\xff\xd8\xff\xe0",
    b"\xff\xd8\xff\xe1",
    b"\x89PNG",
    b"PK\3\4",
    b"\x1f\x8b\x08",
    b"%PDF",
)
_CHUNK_NAME = re.compile(rb"[\w ]{4}")
_TEXT_OR_PADDING = re.compile(rb"(?:[\t\n\r -~\0\x1a\xfe\xff]|[\xc2-\xf4][\x80-\xbf]{1,3})*+")


class Header(NamedTuple):
    format: bytes  # the body of the 'fmt ' chunk, if there was one
    length: int | None  # the stated bytes of samples; None if no 'data' chunk was reached
    stray: bytes = b""  # what was read in place of a chunk

    @property
    def frame_bytes(self) -> int:
        return int.from_bytes(self.format[12:14], "little")


def read_exactly(stream: IO[bytes], size: int) -> bytes:
    """``size`` bytes, or all that are left. A pipe may give them a few at a time."""
    data = b""
    while len(data) < size and (more := stream.read(size - len(data))):
        data += more
    return data


def read_header(stream: IO[bytes], *, inside: bool = True, chunks: dict[bytes, bytes] | None = None) -> Header:
    """Read chunks until the next samples, without seeking.

    ``inside`` says that ``MAGIC`` has just been read. Otherwise what comes may be tags, another file, or more samples.
    ``chunks`` receives the start of each chunk.
    """
    form, long_length = b"", None
    for _ in range(_MOST_CHUNKS):
        start = read_exactly(stream, 8)
        name, size = start[:4], int.from_bytes(start[4:], "little")
        if name == b"data":
            return Header(form, size if long_length is None else long_length)
        if name in (b"RIFF", b"RF64"):
            size, inside = 4, True
        if len(start) < 8 or size > LARGEST_CHUNK or not (inside or _CHUNK_NAME.fullmatch(name)):
            return Header(form, None, start)
        body = read_exactly(stream, size + size % 2)
        if chunks is not None:
            chunks[name] = body[:_LONGEST_TAG]
        if name == b"fmt ":
            form = body
        elif name == b"ds64":
            long_length = int.from_bytes(body[8:16], "little")
    return Header(form, None)


def read_tags(stream: IO[bytes]) -> dict[bytes, bytes]:
    """The chunks before and after the samples, by name. Any other kind of file has none."""
    tags: dict[bytes, bytes] = {}
    if MAGIC.match(stream.read(12)) and (length := read_header(stream, chunks=tags).length) is not None:
        stream.seek(length + length % 2, os.SEEK_CUR)
        read_header(stream, inside=False, chunks=tags)
    return tags


def continues_sound(before: bytes, trailer: bytes, header: Header) -> bool:
    """Whether the ``trailer`` that follows the stated samples, which end with ``before``, is more samples.

    The sizes cannot tell: a recorder that updates them now and then leaves them consistent when it is cut off.
    """
    if not before or len(trailer) < 8:
        return len(trailer) >= 8
    if _TEXT_OR_PADDING.fullmatch(trailer) and not _TEXT_OR_PADDING.fullmatch(before):
        return False
    if len(trailer) > SHORT_TRAILER:
        return True
    # A moment more of the same sound stays mostly at the levels that came before. Other bytes do not.
    width = max(int.from_bytes(header.format[14:16], "little") // 8, 1)
    levels, high_bytes = set(before[::-width]), trailer[width - 1 :: width]
    return 4 * sum(byte in levels for byte in high_bytes) >= 3 * len(high_bytes)


def _is_tag(start: bytes, room: int) -> bool:
    if start.startswith(APPENDED) or (start.startswith(b"TAG") and room <= 129):
        return True
    return bool(_CHUNK_NAME.match(start)) and int.from_bytes(start[4:8], "little") <= room


def locate_samples(stream: IO[bytes]) -> tuple[Header, int, int] | None:
    """A WAV file's header, and where its samples really start and end. None for any other file."""
    size = stream.seek(0, os.SEEK_END)
    stream.seek(0)
    if not MAGIC.match(stream.read(12)) or (header := read_header(stream)).length is None:
        return None
    start = stream.tell()
    if (end := start + header.length) >= size:
        return header, start, size
    stream.seek(max(start, end - 16 * SHORT_TRAILER))
    before, trailer = stream.read(end - stream.tell()), stream.read(_LONGEST_TEXT)
    starts = [trailer[pad : pad + 12] for pad in {0, header.length % 2}]
    if any(map(MAGIC.match, starts)):
        raise AudioError("holds several WAV files joined end to end. Join them with an audio editor")
    if any(_is_tag(each, size - end) for each in starts):
        return header, start, end
    return header, start, size if size - end > _LONGEST_TEXT or continues_sound(before, trailer, header) else end


def rate_and_channels(stream: IO[bytes]) -> tuple[int, int] | None:
    """What a WAV file of uncompressed samples states. None for any other file."""
    if not MAGIC.match(stream.read(12)) or (header := read_header(stream)).length is None or len(header.format) < 16:
        return None
    encoding, channels, sr = struct.unpack_from("<HHI", header.format)
    return (sr, channels) if channels and encoding in _UNCOMPRESSED else None


def _pcm16_shape(header: Header) -> tuple[int, int] | None:
    """The rate and the number of channels, if the samples are 16-bit integers."""
    if len(header.format) < 16:
        return None
    encoding, channels, sr, frame, bits = struct.unpack_from("<HHI4xHH", header.format)
    return (sr, channels) if (encoding, frame, bits) == (1, 2 * channels, 16) and 0 < channels <= 8 else None


def is_pcm16(data: bytes) -> bool:
    stream = io.BytesIO(data)
    return bool(MAGIC.match(stream.read(12)) and _pcm16_shape(read_header(stream)))


def view_pcm16(data: bytes) -> tuple[Samples, int] | None:
    """The samples and rate of a 16-bit WAV, with no copy and none of libsndfile's many calls back to Python."""
    if not (found := locate_samples(io.BytesIO(data))) or not (shape := _pcm16_shape(found[0])):
        return None
    (header, start, end), (sr, channels) = found, shape
    if (end - start) % header.frame_bytes:
        return None
    return np.frombuffer(data, "<i2", (end - start) // 2, start).reshape(-1, channels), sr
