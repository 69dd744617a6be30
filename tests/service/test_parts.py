"""The limits, the batcher and the cache, with the limits made small."""

import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import requests
from fastapi import Request

import featstore
from featstore.audio.decode import Piece, decode, decode_whole
from featstore.audio.files import loose_file
from featstore.compute.clips import ClipPipeline
from featstore.compute.engine import Engine
from featstore.features.recipes import make_recipe
from featstore.service import app, limits
from featstore.service.batching import Batcher
from featstore.service.cache import Cache, key
from tests import servers
from tests.support import SR, encoded, sound

WAV = encoded(sound(0))


@pytest.fixture
def held(monkeypatch):
    """A service in this process, whose one route answers once ``.go`` is set."""
    (port,), running = servers.free_ports(1), []
    service, go, entered = app.Service("held", "127.0.0.1", port), threading.Event(), threading.Semaphore(0)
    monkeypatch.setattr(app, "gc", SimpleNamespace(freeze=lambda: None, set_threshold=lambda _: None))
    monkeypatch.setattr(app, "keep_freed_memory", lambda: None)
    run = app.uvicorn.Server.run
    monkeypatch.setattr(app.uvicorn.Server, "run", lambda *given: (running.append(given[0]), run(*given)))

    @service.post_audio("/length", "The number of samples")
    async def length(request: Request):
        return await service.with_audio(request, lambda piece: (entered.release(), go.wait(), len(piece.samples))[-1])

    with ThreadPoolExecutor() as pool:
        pool.submit(service.run)
        servers.wait_for(lambda: running)
        yield SimpleNamespace(
            port=port,
            go=go,
            entered=entered,
            post=lambda: pool.submit(requests.post, f"http://127.0.0.1:{port}/length", WAV),
        )
        go.set()
        running[0].should_exit = True


@pytest.mark.parametrize(("limit", "value"), [("REQUESTS", 2), ("HELD_BYTES", int(4.5 * len(WAV)))])
def test_overload_is_a_503_that_waits_for_nothing_and_passes(held, limit, value, monkeypatch):
    monkeypatch.setattr(limits, limit, value)
    admitted = []
    for _ in range(2):
        admitted.append(held.post())
        assert held.entered.acquire(timeout=60)
    refused = held.post().result()
    assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
    held.go.set()
    assert [answer.result().json() for answer in admitted] == [SR // 2] * 2
    assert held.post().result().status_code == 200


def test_a_client_that_stalls_or_sends_an_endless_head_is_dropped(held, monkeypatch):
    start = "POST /length HTTP/1.1\r\nHost: localhost\r\n"
    with servers.connect(held, f"{start}X: {'x' * limits.HEAD_BYTES}") as connection:
        assert connection.recv(12) == b"HTTP/1.1 400"
    monkeypatch.setattr(limits, "STALL_SECONDS", 0.3)
    with servers.connect(held, f"{start}Content-Length: 9\r\n\r\n") as in_body:
        assert in_body.recv(12) == b"HTTP/1.1 408"
    for sent in ("", start, f"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n{start}"):
        with servers.connect(held, sent) as in_head, in_head.makefile("rb") as answers:
            assert answers.read().count(b"HTTP/1.1 200") == sent.count("GET")
    slow = held.post()  # the time that an answer takes does not count
    time.sleep(0.5)
    held.go.set()
    assert slow.result().status_code == 200


def test_a_clip_that_breaks_its_batch_fails_alone(monkeypatch):
    clips, go, sizes, compute = [sound(number) for number in range(12)], threading.Event(), [], Engine.__call__

    def fragile(engine, signals):
        go.wait()
        if any(np.array_equal(signal, clips[-1]) for signal in signals):
            raise RuntimeError("broken")
        return compute(engine, signals)

    monkeypatch.setattr(Engine, "__call__", fragile)
    monkeypatch.setattr(Engine, "workers", 1)
    batcher, pipeline = Batcher(sizes.append), ClipPipeline([make_recipe("logmel", SR, {})], 0, "cpu")
    pending = [pipeline.prepare("", Piece(clip[:, None], SR, 0, None, True)) for clip in clips]
    *results, broken = [batcher.submit(pipeline, each, lambda clip: clip.values["logmel"]) for each in pending]
    go.set()
    assert str(broken.exception()) == "broken"
    assert sizes[-1] > 1
    for clip, result in zip(clips, results, strict=False):
        np.testing.assert_allclose(result.result(), featstore.extract(clip, SR, "logmel"), atol=1e-3)


def entry(number):
    return key(f"{number:032x}", make_recipe("logmel", SR, {}))


def test_the_cache_stays_within_its_size_and_keeps_what_is_used_across_restarts(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    cache, data = Cache(tmp_path, 2_000_000), bytes(50_000)
    for number in range(100):
        cache.put(entry(number), data)
        assert cache.get(entry(0)) == data
        assert sum(path.stat().st_size for path in tmp_path.glob("*.answer")) <= cache.volume <= 2_000_000
    assert (cache.get(entry(1)), cache.get(entry(99))) == (None, data)
    time.sleep(0.02)  # a tick of the file system's clock
    cache.get(entry(70))
    assert Cache(tmp_path, 60_000).get(entry(70)) == data
    assert {path.name for path in tmp_path.iterdir()} == {entry(70), "notes.txt"}


def test_a_damaged_entry_or_a_lost_folder_is_a_miss(tmp_path, caplog):
    cache = Cache(folder := tmp_path / "cache", 2_000_000)
    cache.put(entry(0), bytes(50_000))
    (folder / entry(0)).write_bytes((folder / entry(0)).read_bytes()[:-1])
    assert cache.get(entry(0)) is None
    cache.put(entry(0), b"again")
    assert cache.get(entry(0)) == b"again"
    shutil.rmtree(folder)
    cache.put(entry(1), b"lost")
    assert (cache.get(entry(0)), cache.get(entry(1)), len(caplog.records)) == (None, None, 1)


UPLOADS = {
    "mono": WAV,
    "stereo": encoded(np.stack([sound(1), sound(2)], 1)),
    "extensible": encoded(sound(1), format="WAVEX"),
    "24 bits": encoded(sound(1), subtype="PCM_24"),
    "tags at the end": WAV + b"LIST\4\0\0\0INFO",
    "cut short": WAV[:-1001],
    "no length": WAV[:40] + bytes(4) + WAV[44:],
    "no outer length": WAV[:4] + bytes(4) + WAV[8:],
    "half a sample more": WAV[:40] + (len(WAV) - 43).to_bytes(4, "little") + WAV[44:] + b"\0",
}


@pytest.mark.parametrize("kind", UPLOADS)
def test_an_upload_is_decoded_as_its_file_is(kind):
    Path("clip.wav").write_bytes(UPLOADS[kind])
    (expected,) = decode([loose_file("", "clip.wav")])
    assert decode_whole(UPLOADS[kind], 600, 10**6).content() == expected.content()
