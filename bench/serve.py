"""The feature service on loopback. The clients run on the same cores, for ours and for the peer alike."""

import asyncio
import http.client
import io
import os
import random
import socket
import subprocess
import sys
import time
import wave
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import count
from pathlib import Path
from statistics import median, quantiles
from typing import NamedTuple

import aiohttp
import numpy as np
import psutil
from numpy.typing import NDArray

import featstore
from bench import report, sounds
from bench.sounds import Case
from featstore.internal.parallel import cores

_CLIP = Case(1, 10)
_CLIENTS, _SECONDS = 32, 5
_FEATURES = ("mixed", "logmel")
_LONE_REQUESTS = 60
_SOAK_CLIENTS, _SOAK_SECONDS, _SOAK_CLIPS, _SOAK_CACHE = 64, 60, 400, 20
_numbers = count()  # no clip is posted twice, unless a hit is wanted


class Server(NamedTuple):
    port: int
    process: psutil.Process

    def url(self, feature: str) -> str:
        return f"http://127.0.0.1:{self.port}/v1/features/{feature}"


def _wav(samples: NDArray[np.int16]) -> bytes:
    file = io.BytesIO()
    with wave.open(file, "wb") as sound:
        sound.setparams((1, 2, _CLIP.sr, 0, "NONE", ""))
        sound.writeframes(samples.tobytes())
    return file.getvalue()


def _fresh(tape: NDArray[np.int16]) -> NDArray[np.int16]:
    return sounds.clip(tape, _CLIP, next(_numbers))[0]


@contextmanager
def running(*arguments: object, **environment: str) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    command = [sys.executable, "-m", *map(str, arguments), "--port", str(port)]
    with subprocess.Popen(command, env={**os.environ, "FEATSTORE_TOKEN": "", **environment}) as process:
        try:
            while process.poll() is None:
                with suppress(OSError), closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
                    connection.request("GET", "/healthz")
                    connection.getresponse()
                    break
                time.sleep(0.1)
            yield Server(port, psutil.Process(process.pid))
        finally:
            process.terminate()


def _drive(clients: int, seconds: float, ask: Callable[[int, aiohttp.ClientSession], Awaitable[None]]) -> list[float]:
    """Each client asks again as soon as it has its answer. Returns the latencies of what was answered in time."""
    latencies = []

    async def client(number: int, end: float) -> None:
        async with aiohttp.ClientSession() as session:
            while (started := time.perf_counter()) < end:
                await ask(number, session)
                if (now := time.perf_counter()) <= end:
                    latencies.append(now - started)

    async def run() -> None:
        end = time.perf_counter() + seconds
        await asyncio.gather(*(client(number, end) for number in range(clients)))

    asyncio.run(run())
    return latencies


def _rate(servers: Sequence[Server], tape: NDArray[np.int16], feature: str, seconds: float) -> float:
    async def ask(client: int, session: aiohttp.ClientSession) -> None:
        url = servers[client % len(servers)].url(feature)
        async with session.post(url, data=_wav(_fresh(tape)), raise_for_status=True) as answer:
            await answer.read()
            if answer.headers.get("X-Cache") == "hit":
                raise featstore.FeatstoreError("A clip came twice. Give --data more audio.")

    # The clock stops while all clients are still busy, so that neither server is charged for running dry.
    return len(_drive(_CLIENTS, seconds, ask)) / seconds


def throughput(ours: Server, tape: NDArray[np.int16], rounds: int) -> str:
    plain = ("uvicorn", "bench.librosa_server:app", "--log-level", "warning")
    rows = []
    with ExitStack() as stack:
        # A port each, since workers that share one divide the connections unevenly.
        one_thread = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        rivals = [[ours], [stack.enter_context(running(*plain, **one_thread)) for _ in range(cores())]]
        for feature in _FEATURES:
            for servers in rivals:
                _rate(servers, tape, feature, 1)
            turns = [[_rate(servers, tape, feature, _SECONDS) for servers in rivals] for _ in range(rounds)]
            fast, slow = zip(*turns, strict=True)
            rows.append([feature, f"{median(fast) / median(slow):.1f}x", report.spread(fast), report.spread(slow)])
    header = [f"{_CLIENTS} clients, all misses", "vs librosa", "featstore, requests/s", "FastAPI + librosa"]
    return report.table(header, rows)


def latency(server: Server, tape: NDArray[np.int16], rounds: int) -> str:
    rows = []
    with closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:

        def post(feature: str, body: bytes, expected: str) -> float:
            started = time.perf_counter()
            connection.request("POST", f"/v1/features/{feature}", body)
            answer = connection.getresponse()
            answer.read()
            if answer.headers["X-Cache"] != expected:
                raise featstore.FeatstoreError(f"A {expected} was expected, not {answer.headers['X-Cache']}.")
            return 1000 * (time.perf_counter() - started)

        def call(feature: str, samples: NDArray[np.int16]) -> float:
            started = time.perf_counter()
            featstore.extract(samples, _CLIP.sr, feature)
            return 1000 * (time.perf_counter() - started)

        for feature in _FEATURES:
            calls, misses, hits = [], [], []
            for _ in range(rounds):
                clips = [_fresh(tape) for _ in range(_LONE_REQUESTS)]
                calls += [call(feature, clip) for clip in clips]
                misses += [post(feature, _wav(clip), "miss") for clip in clips]
                hits += [post(feature, _wav(clip), "hit") for clip in clips]
            cells = [f"{median(times):.1f} ({quantiles(times, n=20)[-1]:.1f})" for times in (calls, misses, hits)]
            rows.append([feature, *cells[:2], f"{median(misses) - median(calls):.1f}", cells[2]])
    header = ["one client, ms (95th percentile)", "`extract`", "a miss", "added", "a hit"]
    return report.table(header, rows)


def soak(server: Server, tape: NDArray[np.int16]) -> str:
    """Clips of many lengths and two features, through a cache that is too small for them. Every answer is checked."""
    clips = [sounds.clip(tape, Case(1, 15, ragged=True), number)[0] for number in range(_SOAK_CLIPS)]
    expected = featstore.extract(clips, _CLIP.sr, _FEATURES)
    bodies = list(map(_wav, clips))
    endless = bodies[0][:24] + (100).to_bytes(4, "little") + bodies[0][28:44] + bytes(200_000)  # 1,000 s at 100 Hz
    bad = [b"", os.urandom(100_000), bodies[0][:30], bodies[0][:44], endless]
    rng, tally, memory = random.Random(0), Counter[str](), dict[int, int]()
    started = time.monotonic()

    async def ask(client: int, session: aiohttp.ClientSession) -> None:
        feature, number, spoilt = rng.choice(list(expected)), rng.randrange(len(clips)), rng.random() < 0.1
        async with session.post(server.url(feature), data=rng.choice(bad) if spoilt else bodies[number]) as answer:
            body = await answer.read()
        if answer.status >= 500:
            tally["5xx"] += 1
        elif spoilt:
            tally["bad, refused" if answer.status in (413, 422) else "wrong"] += 1
        else:
            wanted = expected[feature][number].numpy()
            found = np.load(io.BytesIO(body)) if answer.status == 200 else np.empty(0)
            right = found.shape == wanted.shape and np.allclose(found, wanted, rtol=1e-5, atol=1e-3)
            tally[f"right, {answer.headers['X-Cache']}" if right else "wrong"] += 1
        if (second := int(time.monotonic() - started)) not in memory:
            memory[second] = server.process.memory_info().rss

    latencies = _drive(_SOAK_CLIENTS, _SOAK_SECONDS, ask)
    kinds = ["right, miss", "right, hit", "bad, refused", "wrong", "5xx"]
    tens = [[rss for second, rss in memory.items() if second // 10 == ten] for ten in range(_SOAK_SECONDS // 10)]
    row = [
        f"{tally.total():,} requests",
        *(f"{tally[kind]:,}" for kind in kinds),
        f"{1000 * median(latencies):.0f} ({1000 * quantiles(latencies, n=20)[-1]:.0f})",
        ", ".join(f"{median(samples) / 1e6:,.0f}" for samples in tens),
    ]
    header = [f"{_SOAK_CLIENTS} clients, {_SOAK_SECONDS} s", *kinds, "ms (95th percentile)", "MB, every 10 s"]
    return report.table(header, [row])


def sections(tape: NDArray[np.int16], work: Path, rounds: int) -> Iterator[str]:
    ours = ("featstore", "serve", work, "--device", "cpu")
    with running(*ours) as server:
        yield throughput(server, tape, rounds)
        yield latency(server, tape, rounds)
    with running(*ours, "--cache", work / "small", "--cache-size", _SOAK_CACHE) as server:
        yield soak(server, tape)
