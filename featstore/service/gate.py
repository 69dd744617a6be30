"""ASGI middleware that checks each request's access, counts the memory that it holds, and records metrics."""

import asyncio
import time
from contextlib import suppress

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from featstore.service import access, limits

_SLICE = 1 << 18
_BUCKETS = (0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)


class Gate:
    def __init__(self, app: ASGIApp, token: str | None, registry: CollectorRegistry):
        self._app, self._token, self._load = app, token, limits.Load()
        self._answers = Counter("featstore_requests", "Requests answered.", ["route", "status"], registry=registry)
        self._seconds = Histogram(
            "featstore_request_seconds", "Time to answer.", ["route"], buckets=_BUCKETS, registry=registry
        )
        waiting = Gauge("featstore_requests_waiting", "Whole uploads that await their answer.", registry=registry)
        waiting.set_function(lambda: self._load.requests)
        held = Gauge("featstore_held_bytes", "Uploads, audio and answers in memory.", registry=registry)
        held.set_function(lambda: self._load.bytes)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, status = time.perf_counter(), 500
        claim = scope["featstore.claim"] = limits.Claim(self._load)

        async def answer(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-content-type-options", b"nosniff")]
            if len(body := message.get("body", b"")) <= _SLICE:
                return await send(message)
            # A large answer goes in slices, so that it counts as held until it is read, and a slow reader times out.
            claim.add(size=len(body))
            async with asyncio.timeout(limits.TRANSFER_SECONDS):
                for start in range(0, len(body), _SLICE):
                    more = start + _SLICE < len(body) or message.get("more_body", False)
                    async with asyncio.timeout(limits.STALL_SECONDS):
                        await send({**message, "body": body[start : start + _SLICE], "more_body": more})
            return None

        try:
            access.check(scope["path"], Headers(scope=scope), self._token)
            with suppress(TimeoutError):
                await self._app(scope, receive, answer)
        except HTTPException as refusal:
            await JSONResponse({"detail": refusal.detail}, refusal.status_code, refusal.headers)(scope, receive, answer)
        finally:
            claim.release()
            route = getattr(scope.get("route"), "path", "other")  # the template, so that the labels stay few
            self._answers.labels(route, status).inc()
            self._seconds.labels(route).observe(time.perf_counter() - started)
