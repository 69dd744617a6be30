"""Answers on disk, under the key that a store gives a value: the decoded audio and the recipe.

A file per answer, and the index in memory: a database's transactions cost more than computing ``logmel`` again.
"""

import json
import logging
import os
import re
import threading
from collections import OrderedDict
from contextlib import suppress
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path

import xxhash

from featstore.errors import FeatstoreError
from featstore.features.recipes import Recipe

log = logging.getLogger(__name__)
_NAME = re.compile(r"[0-9a-f]{32}-[0-9a-f]{16}\.answer")
_DIGEST = 8  # bytes, before each answer; they also expose a file that is half written
_BLOCK = 4096  # a file counts as whole blocks
_BINARY = getattr(os, "O_BINARY", 0) | getattr(os, "O_NOFOLLOW", 0)


@lru_cache(maxsize=64)
def _digest(recipe: Recipe) -> str:
    return xxhash.xxh3_64_hexdigest(json.dumps(asdict(recipe), sort_keys=True).encode())


def key(content: str, recipe: Recipe) -> str:
    return f"{content}-{_digest(recipe)}.answer"


class Cache:
    """At most ``size`` bytes; the least recently used go first. A damaged entry or a full disk is only a miss."""

    def __init__(self, folder: Path, size: int):
        self._folder, self._size = f"{folder}/", size
        self._sizes: OrderedDict[str, int] = OrderedDict()
        self._lock, self._warned = threading.Lock(), False
        self.volume = 0
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with os.scandir(folder) as entries:
                found = [(entry.stat(), entry.name) for entry in entries if _NAME.fullmatch(entry.name)]
        except OSError as error:
            raise FeatstoreError(
                f"The cache {folder} cannot be used: {error.strerror}. Name another with --cache."
            ) from None
        for status, name in sorted(found, key=lambda pair: pair[0].st_mtime_ns):
            self._enter(name, status.st_size)

    def _enter(self, key: str, size: int) -> None:
        evicted = []
        with self._lock:
            self.volume -= self._sizes.pop(key, 0)
            self._sizes[key] = -(-size // _BLOCK) * _BLOCK
            self.volume += self._sizes[key]
            while self.volume > self._size:
                name, freed = self._sizes.popitem(last=False)
                self.volume -= freed
                evicted.append(name)
        for name in evicted:
            with suppress(OSError):
                os.unlink(self._folder + name)  # noqa: PTH108

    def __contains__(self, key: str) -> bool:
        """Whether ``get`` is worth trying. This does not touch the disk."""
        return key in self._sizes

    def get(self, key: str) -> bytes | None:
        if key not in self:
            return None
        try:
            with open(os.open(self._folder + key, os.O_RDONLY | _BINARY), "rb", buffering=0) as file:  # noqa: PTH123
                entry = file.read()
            os.utime(self._folder + key)  # the order of use, for the next start
        except OSError:
            return None
        self._enter(key, len(entry))
        return data if entry[:_DIGEST] == xxhash.xxh3_64_digest(data := entry[_DIGEST:]) else None

    def put(self, key: str, data: bytes) -> None:
        if len(data) > self._size // 2:  # it would empty the cache
            return
        try:
            file = os.open(self._folder + key, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | _BINARY, 0o666)
            try:
                os.write(file, xxhash.xxh3_64_digest(data) + data)
            finally:
                os.close(file)
                self._enter(key, _DIGEST + len(data))
        except OSError as error:
            if not self._warned:
                log.warning("The cache %s failed (%s). Answers are computed without it.", self._folder, error.strerror)
            self._warned = True
