"""Files whose header understates their length, as pipes and cut-off recorders leave them. libsndfile believes it."""

import io
import os
import re
import struct
from typing import IO

_MOST_CHUNKS = 64
_ID3V1 = 128  # bytes, at the end of an MP3
_BITRATE_RANGE = 64  # more than MP3's highest bit rate over its lowest
_SLACK = 1 << 12


def unlisted_data(stream: IO[bytes], size: int) -> int | None:
    """Where a WAV's samples start, if they run on to the end of the file whatever the header says."""
    if not re.fullmatch(rb"(RIFF|RF64)....WAVE", stream.read(12), re.DOTALL):
        return None
    long_length = None
    for _ in range(_MOST_CHUNKS):
        header = stream.read(8)
        if len(header) < 8:
            return None
        name, length = struct.unpack("<4sI", header)
        if name == b"data" and long_length is not None:
            length = long_length
        start, end = stream.tell(), stream.tell() + length + length % 2
        if name == b"ds64":
            long_length = int.from_bytes(stream.read(16)[8:], "little")
        if name != b"data":
            stream.seek(end)
        elif end >= size:
            return None  # libsndfile stops at the end of the file by itself
        else:
            stream.seek(start + length)
            following = stream.read(9)
            return (
                None if any(_is_metadata(following[pad:], size - start - length) for pad in {0, length % 2}) else start
            )
    return None


def _is_metadata(header: bytes, room: int) -> bool:
    if len(header) < 8 or header.startswith((b"ID3", b"LIST")) or (header.startswith(b"TAG") and room <= 129):
        return True
    return bool(re.fullmatch(rb"[\w ]{4}", header[:4])) and int.from_bytes(header[4:8], "little") <= room


def states_mp3_length(stream: IO[bytes]) -> bool:
    """Whether the first frame is a Xing or Info header. Without one, the length is guessed from its bit rate."""
    stream.seek(0)
    tag = stream.read(10)
    stream.seek(10 + sum(byte << 7 * i for i, byte in enumerate(tag[:5:-1])) if tag.startswith(b"ID3") else 0)
    return bool(re.search(b"Xing|Info", stream.read(64)))


def has_unread_audio(stream: IO[bytes]) -> bool:
    """After decoding an MP3 or Ogg: whether more than tags remain, as when files were joined end to end."""
    position = stream.tell()
    if stream.seek(0, os.SEEK_END) - position <= _SLACK:
        return False
    stream.seek(-_ID3V1 - 32, os.SEEK_END)
    return b"APETAGEX" not in stream.read()


class Tail(io.RawIOBase):
    """The part of ``stream`` from ``start`` on, as a file of its own, with no name."""

    def __init__(self, stream: IO[bytes], start: int = 0):
        self._stream, self._start = stream, start
        stream.seek(start)

    def readinto(self, buffer: "memoryview") -> int:  # type: ignore[override]
        data = self._stream.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._stream.seek(offset + (self._start if whence == os.SEEK_SET else 0), whence) - self._start

    def tell(self) -> int:
        return self._stream.tell() - self._start


class Overstated(Tail):
    """An MP3 that claims to be far larger than it is, so that any guess at its length is too long, never too short."""

    def __init__(self, stream: IO[bytes], size: int):
        super().__init__(stream)
        self._claimed = size * _BITRATE_RANGE

    def readinto(self, buffer: "memoryview") -> int:  # type: ignore[override]
        if self.tell() < self._claimed - _ID3V1:
            return super().readinto(buffer)
        buffer[:] = bytes(len(buffer))  # the decoder looks for a tag at the end
        return len(buffer)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return super().seek(self._claimed + offset) if whence == os.SEEK_END else super().seek(offset, whence)
