"""The FastAPI application and server that both commands' services are built on."""

import asyncio
import gc
import logging
import signal
import socket
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from typing import Any

import uvicorn
from fastapi import Depends, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CollectorRegistry, ProcessCollector, exposition
from starlette.requests import ClientDisconnect
from uvicorn.protocols.http.h11_impl import H11Protocol

from featstore.audio import wav
from featstore.audio.decode import Piece as Piece
from featstore.audio.decode import decode_whole
from featstore.errors import AudioError, FeatstoreError, TooLongError, UsageError
from featstore.internal.bearer import VARIABLE, bearer_token
from featstore.internal.memory import keep_freed_memory
from featstore.internal.parallel import cores
from featstore.service import limits
from featstore.service.access import is_loopback
from featstore.service.docs import documented_app
from featstore.service.gate import Gate

log = logging.getLogger(__name__)
_MOST_THREADS = 8
_QUICK_BYTES = 1 << 20
_STATUSES = {TooLongError: 413, AudioError: 422, UsageError: 400, FeatstoreError: 503}
_REFUSALS = {
    400: "A parameter is wrong.",
    401: "The bearer token is missing or wrong.",
    408: "The upload stalled.",
    413: f"Too large. {limits.STATED}",
    422: "The audio cannot be used; `detail` says why.",
    503: "Overloaded. Try again after `Retry-After` seconds.",
}


class _Connection(H11Protocol):
    """Closes if a request's head is slow to arrive. h11 is the parser, because httptools holds a head of any size."""

    _deadline: asyncio.TimerHandle

    def _await_head(self) -> None:
        self._deadline = self.loop.call_later(limits.STALL_SECONDS, self._close_unless_begun, self.cycle)

    def _close_unless_begun(self, last: object) -> None:
        if self.cycle is last:  # uvicorn makes a new cycle for each head
            self.transport.close()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._await_head()

    def on_response_complete(self) -> None:
        self._deadline.cancel()
        self._await_head()
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._deadline.cancel()
        super().connection_lost(exc)


async def _refuse(_: Request, error: Exception) -> Response:
    status = next(status for kind, status in _STATUSES.items() if isinstance(error, kind))
    return JSONResponse({"detail": str(error)}, status)


async def _upload(request: Request, claim: limits.Claim) -> bytes:
    too_large = HTTPException(413, f"The upload is too large. {limits.STATED}")
    if int(request.headers.get("content-length", 0)) > limits.UPLOAD_BYTES:
        raise too_large
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise HTTPException(415, "Send the audio file itself as the body, as curl --data-binary @FILE does.")
    claim.check()
    loop, parts, size = asyncio.get_running_loop(), [], 0
    end = loop.time() + limits.TRANSFER_SECONDS
    try:
        async with asyncio.timeout(limits.STALL_SECONDS) as patience:
            async for part in request.stream():
                parts.append(part)
                if (size := size + len(part)) > limits.UPLOAD_BYTES:
                    raise too_large
                claim.add(size=len(part))
                claim.check()
                patience.reschedule(min(loop.time() + limits.STALL_SECONDS, end))
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408, "The upload stalled or took too long.", {"Connection": "close"}) from None
    claim.add(requests=1)
    return b"".join(parts)


class Service:
    """A FastAPI ``app`` with ``/healthz``, ``/metrics`` and ``/docs``, access control and limits. Add routes, then run.

    It demands ``$FEATSTORE_TOKEN`` as a bearer token if that is set. A route's FeatstoreError becomes the answer.

    Raises:
        UsageError: ``host`` is not loopback, and there is no token.
    """

    def __init__(self, title: str, host: str, port: int):
        self._token = bearer_token()
        if not self._token and not is_loopback(host):
            raise UsageError(
                f"--host {host} can be reached from other machines, so it needs a token. Set ${VARIABLE} here and for "
                f"each client, for example: export {VARIABLE}=$(openssl rand -hex 24)"
            )
        self._address = (host.strip("[]"), port)
        self._threads = ThreadPoolExecutor(min(cores() + 1, _MOST_THREADS), "featstore-request")
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.app = documented_app(title, version("featstore"))
        self.app.add_exception_handler(FeatstoreError, _refuse)
        if self._token:
            described = self.app.openapi

            def with_token() -> dict[str, Any]:
                schema = described()
                schema.setdefault("components", {})["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
                return {**schema, "security": [{"token": []}]}

            self.app.openapi = with_token  # type: ignore[method-assign]

        @self.app.get("/healthz", summary="Whether the service is up")
        async def health() -> dict[str, str]:
            return {"status": "ok"}

        @self.app.get("/metrics", summary="Metrics in Prometheus' text format", response_class=Response)
        def metrics() -> Response:
            return Response(exposition.generate_latest(self.registry), media_type=exposition.CONTENT_TYPE_PLAIN_0_0_4)

    def post_audio[T](
        self, path: str, summary: str, answers: dict[str, Any] | None = None, **described: Any
    ) -> Callable[[T], T]:
        """The decorator for a route whose body is an audio file.

        ``answers`` are its media types for the docs, and ``described`` is added to its OpenAPI operation.
        """
        body = {
            "required": True,
            "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
        }
        responses: dict[int | str, Any] = {status: {"description": text} for status, text in _REFUSALS.items()}
        responses[200] = {"content": answers or {}}
        operation = {"requestBody": body, **described}
        return self.app.post(path, summary=summary, responses=responses, openapi_extra=operation)  # type: ignore[return-value]

    def post_change[T](self, path: str, summary: str) -> Callable[[T], T]:
        """The decorator for a route that changes something. Without a token, only the service's own page may use it."""

        def from_own_page(request: Request) -> None:
            if not self._token and "origin" not in request.headers:  # the gate has refused any other origin
                raise HTTPException(403, f"Without ${VARIABLE}, only this service's own page may change anything.")

        return self.app.post(path, summary=summary, dependencies=[Depends(from_own_page)])  # type: ignore[return-value]

    async def with_audio[T](self, request: Request, function: Callable[[Piece], T], *, quick: bool = False) -> T:
        """``function`` of the request's audio, on one of the service's few threads.

        The body is decoded within the limits, to ``.samples`` (samples, channels) at ``.sr``. A ``quick`` function of
        a short 16-bit WAV runs on the event loop, since handing it to a thread would take longer than the work.
        """
        claim: limits.Claim = request.scope["featstore.claim"]
        data = await _upload(request, claim)

        def work() -> T:
            claim.check()  # the uploads ahead of this one have been decoded since, and take more memory
            try:
                piece = decode_whole(data, limits.SECONDS, limits.SAMPLES)
            except AudioError as error:
                raise type(error)(f"The audio {error}.") from None
            claim.add(size=piece.samples.nbytes)
            return function(piece)

        if quick and len(data) <= _QUICK_BYTES and wav.is_pcm16(data):
            return work()
        return await asyncio.get_running_loop().run_in_executor(self._threads, work)

    def run(self) -> None:
        """Serve until SIGTERM or Ctrl-C, and then finish the requests in flight."""
        host, port = self._address
        try:
            listener = socket.create_server(self._address, family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        except OSError as error:
            raise FeatstoreError(
                f"Cannot listen on {host}:{port}: {error.strerror}. Check --host and --port."
            ) from None
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        config = uvicorn.Config(
            Gate(self.app, self._token, self.registry),
            lifespan="off",
            http=_Connection,
            h11_max_incomplete_event_size=limits.HEAD_BYTES,
            ws="none",
            log_level="warning",
            access_log=False,
            server_header=False,
            proxy_headers=False,
            timeout_graceful_shutdown=limits.TRANSFER_SECONDS,
        )
        server = uvicorn.Server(config)
        # uvicorn raises the signal again once it has finished, which would turn a clean stop into a failure.
        stops = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        handlers = {stop: signal.signal(stop, server.handle_exit) for stop in stops}
        keep_freed_memory()
        gc.freeze()  # otherwise a full collection would scan all of torch's objects during a request
        gc.set_threshold(2000)  # collect often: a refused request leaves its audio in a reference cycle
        try:
            with listener, self._threads:
                log.info("Serving on http://%s:%d", f"[{host}]" if ":" in host else host, listener.getsockname()[1])
                server.run([listener])
        finally:
            for stop, handler in handlers.items():
                signal.signal(stop, handler)
