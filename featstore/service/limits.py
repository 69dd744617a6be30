"""Limits on the size of one request, and on the memory that all requests hold together."""

import threading

from starlette.exceptions import HTTPException

HEAD_BYTES = 1 << 16
UPLOAD_BYTES = 64 << 20
SECONDS = 600
SAMPLES = 1 << 25  # decoded, over all channels; and again after resampling
VALUES = 1 << 27  # in a clip's frames, which small hops and long FFTs multiply
JSON_VALUES = 1 << 22
STALL_SECONDS = 10  # without progress, in an upload or an answer
TRANSFER_SECONDS = 120
REQUESTS = 128  # that have arrived whole and await their answer
HELD_BYTES = 1 << 30  # uploads, decoded audio and answers

STATED = (
    f"An upload may be {UPLOAD_BYTES >> 20} MiB, last {SECONDS} s, and hold {SAMPLES:,} samples over all its channels."
)


class Load:
    """What the requests in flight hold."""

    def __init__(self) -> None:
        self.requests = self.bytes = 0
        self.lock = threading.Lock()


class Claim:
    """One request's part of the load. A slow upload counts only for the bytes that it has sent."""

    def __init__(self, load: Load):
        self._load, self._requests, self._bytes = load, 0, 0

    def check(self) -> None:
        if self._load.requests - self._requests >= REQUESTS or self._load.bytes > HELD_BYTES:
            raise HTTPException(503, "The service is overloaded. Try again shortly.", {"Retry-After": "1"})

    def add(self, *, size: int = 0, requests: int = 0) -> None:
        with self._load.lock:
            self._bytes += size
            self._requests += requests
            self._load.bytes += size
            self._load.requests += requests

    def release(self) -> None:
        self.add(size=-self._bytes, requests=-self._requests)
