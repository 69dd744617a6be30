"""``train serve``: verdicts on posted recordings, and a page to drop one on."""

import threading
from typing import TYPE_CHECKING, Any

from featstore import AudioError, UsageError
from featstore.internal.extras import needs_extra
from train.files import Location
from train.monitor.conclusions import conclude
from train.monitor.events import EventLog, Scores
from train.monitor.monitoring import Monitor, load
from train.monitor.verdicts import Verdict
from train.report import reports
from train.report.spectrograms import Recording

if TYPE_CHECKING:
    from featstore.service.app import Piece


class _Judge:
    def __init__(self, monitor: Monitor):
        self._monitor, self._lock = monitor, threading.Lock()

    def _judged(self, audio: "Piece", id_: str) -> tuple[Scores, Verdict]:
        """All verdicts, and the worst."""
        clips = [clip._replace(lossy=audio.lossy) for clip in self._monitor.extractor.samples(audio.samples, audio.sr)]
        log, rule = EventLog(), self._monitor.rule(id_)
        with self._lock:
            verdicts = list(self._monitor.judge(clips, id_))
        for verdict in verdicts:
            if verdict.status in ("unreadable", "too-short") and verdict.score is None:
                raise AudioError(f"The audio {verdict.problem}.")
            log.add(verdict)
        worst = max(verdicts, key=lambda v: (v.status == "anomalous", v.alarm, v.status != "off", v.score or 0))
        return Scores(verdicts, log.events, {id_: rule} if rule and worst.window is not None else {}), worst

    def as_html(self, audio: "Piece", id_: str) -> str:
        model = self._monitor.model
        return reports.answer(model, *self._judged(audio, id_), Recording(audio.samples, audio.sr, model.recipe))

    def as_dict(self, audio: "Piece", id_: str, *, picture: bool) -> dict[str, Any]:
        model, (scores, worst) = self._monitor.model, self._judged(audio, id_)
        answer = {
            **worst.as_dict(),
            "conclusion": conclude(scores.verdicts, scores.events, model.options.false_alarm)._asdict(),
            "windows": [verdict.as_dict() for verdict in scores.verdicts if verdict.window is not None],
            "events": [
                {"start": event.start, "end": event.end, "kind": event.kind, "remark": event.worst.remark}
                for event in scores.events
            ],
        }
        return {**answer, "picture": Recording(audio.samples, audio.sr, model.recipe).png(worst)} if picture else answer


def serve(
    run: Location,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    model: Any = None,
    feature: Any = None,
    device: str = "auto",
) -> None:
    """Serve a detector over HTTP until SIGTERM or Ctrl-C. ``model`` and ``feature`` are as in ``train.load``.

    Raises:
        UsageError: ``host`` is not loopback, and ``$FEATSTORE_TOKEN`` is not set.
        FeatstoreError: The run, the device or the address cannot be used.
    """
    with needs_extra("serve", "Serving"):
        from fastapi import Request
        from fastapi.responses import HTMLResponse, JSONResponse, Response

        from featstore.service.app import Service

    service = Service("train", host, port)
    monitor = load(run, model=model, feature=feature, device=device)
    fitted, judge, page = monitor.model, _Judge(monitor), reports.PAGES.get_template("drop.html").render()
    monitor.warm_up()

    @service.app.get("/", include_in_schema=False)
    async def drop() -> HTMLResponse:
        return HTMLResponse(page, headers={"Content-Security-Policy": reports.POLICY})

    @service.app.get("/v1/run", summary="The run's machine, model and IDs")
    async def about() -> dict[str, Any]:
        return {"machine": fitted.machine, "model": fitted.name, "feature": fitted.recipe.name, "ids": monitor.ids}

    @service.post_audio("/v1/score", "Judge an audio file")
    async def score(request: Request, id: str | None = None, picture: str = "false") -> Response:
        """The verdict, as `train score --json` gives it. `id` may be left out if the run has only one.

        A long recording is cut into `windows`. The verdict is then that of the worst, and `events` are the stretches
        where alarms of one kind persist. `conclusion` sums them up. `picture` adds the verdict's spectrogram, as a
        data URI.
        """
        if request.query_params.keys() - {"id", "picture"} or picture.lower() not in ("true", "false", "1", "0"):
            raise UsageError("The query takes id, and picture=true or false.")
        id_, pictured = monitor.resolve_id(id), picture.lower() in ("true", "1")
        if request.headers.get("accept") == "text/html":  # the page; some clients list HTML among other types
            return await service.with_audio(request, lambda audio: HTMLResponse(judge.as_html(audio, id_)))
        return await service.with_audio(
            request, lambda audio: JSONResponse(judge.as_dict(audio, id_, picture=pictured))
        )

    service.run()
