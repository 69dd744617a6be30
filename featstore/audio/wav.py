"""WAV files whose header understates their length, as pipes and cut-off recorders leave them."""

import io
import os
import re
import struct
from typing import IO

_MOST_CHUNKS = 64


def unlisted_data(stream: IO[bytes], size: int) -> int | None:
    """Where the samples start, if they run on to the end of the file whatever the header says."""
    if not re.fullmatch(rb"RIFF....WAVE", stream.read(12), re.DOTALL):
        return None
    for _ in range(_MOST_CHUNKS):
        header = stream.read(8)
        if len(header) < 8:
            return None
        name, length = struct.unpack("<4sI", header)
        start, end = stream.tell(), stream.tell() + length + length % 2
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


class Tail(io.RawIOBase):
    """The part of ``stream`` from ``start`` on, as a file of its own."""

    def __init__(self, stream: IO[bytes], start: int):
        self._stream, self._start = stream, start
        stream.seek(start)

    def read(self, size: int = -1) -> bytes:
        return self._stream.read(size)

    def readinto(self, buffer: "memoryview") -> int:  # type: ignore[override]
        data = self._stream.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._stream.seek(offset + (self._start if whence == os.SEEK_SET else 0), whence) - self._start

    def tell(self) -> int:
        return self._stream.tell() - self._start
