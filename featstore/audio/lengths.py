"""Making libsndfile read an MP3 to its end, and noticing when it stops early.

FFmpeg needs none of this, but its samples differ in their last bits, and stores are keyed by the exact samples.
"""

import io
import os
import re
from typing import IO

UNSTATED = 1 << 62  # libsndfile gives at least this length where a header gives none
_ID3V1 = 128  # bytes, at the end of an MP3
_BITRATE_RANGE = 64  # more than MP3's highest bit rate over its lowest
_SLACK = 1 << 12


def states_mp3_length(stream: IO[bytes], start: int) -> bool:
    """Whether the first frame is a Xing or Info header. Without one, the length is guessed from its bit rate."""
    stream.seek(start)
    tag = stream.read(10)
    stream.seek(start + (10 + sum(byte << 7 * i for i, byte in enumerate(tag[:5:-1])) if tag[:3] == b"ID3" else 0))
    return bool(re.search(b"Xing|Info", stream.read(64)))


def has_unread_audio(stream: IO[bytes], end: int) -> bool:
    """After decoding an MP3 or Ogg: whether more than tags remain, as when files were joined end to end."""
    if end - stream.tell() <= _SLACK:
        return False
    stream.seek(-_ID3V1 - 32, os.SEEK_END)
    return b"APETAGEX" not in stream.read()


class Tail(io.RawIOBase):
    """The part of ``stream`` from ``start`` on, as a file of its own, with no name."""

    def __init__(self, stream: IO[bytes], start: int = 0):
        self._stream, self._start = stream, start
        stream.seek(start)

    def readable(self) -> bool:
        return True

    seekable = readable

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

    def __init__(self, stream: IO[bytes], end: int):
        super().__init__(stream)
        self._end, self._claimed = end, end * _BITRATE_RANGE

    def readinto(self, buffer: "memoryview") -> int:  # type: ignore[override]
        if self.tell() < self._claimed - _ID3V1:
            return super().readinto(memoryview(buffer)[: max(self._end - self.tell(), 0)])
        buffer[:] = bytes(len(buffer))  # the decoder looks for a tag at the end
        return len(buffer)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return super().seek(self._claimed + offset) if whence == os.SEEK_END else super().seek(offset, whence)
