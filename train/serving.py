"""``train serve``: verdicts on posted recordings, and a page to drop one on."""

import threading
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

import featstore
from featstore import AudioError, Recipe, UsageError
from featstore.internal.extras import needs_extra
from train.detectors import Explanation
from train.detectors.regions import Region
from train.files import Location
from train.monitor.events import events_in
from train.monitor.monitoring import Monitor, load
from train.monitor.verdicts import Verdict
from train.report.pictures import clip_picture
from train.report.reports import PAGES

_PICTURE = {"n_fft": 1024, "hop_length": 256, "n_mels": 128, "fmin": 0.0}
_POLICY = (
    "default-src 'none'; img-src data:; connect-src 'self'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; "
    "frame-ancestors 'none'"
)


def _on_bands(region: Region, edges: NDArray[np.float64]) -> Region:
    """The region, with its bins counted in the bands that have these edges."""
    if region.low_hz is None or region.high_hz is None:
        return replace(region, bins=(0, len(edges) - 1))
    low, high = (int(np.abs(edges - hz).argmin()) for hz in (region.low_hz, region.high_hz))
    return replace(region, bins=(max(low - 1, 0), min(high + 1, len(edges) - 1)))  # the frame lies just outside


class _Judge:
    def __init__(self, monitor: Monitor):
        self._monitor = monitor
        self._judging, self._drawing = threading.Lock(), threading.Lock()

    def _spectrogram(self, samples: NDArray[Any], sr: int, verdict: Verdict) -> str:
        """Always a log-mel, since the detector's own feature may have no time or frequency axis."""
        own = self._monitor.model.recipe
        clip = samples[round(verdict.start * sr) : round(verdict.end * sr)]
        clip = clip / np.float32(32768 if clip.dtype == np.int16 else 1)
        mono = clip.mean(1) if own.channel == "mean" else clip[:, own.channel]
        params: dict[str, Any] = {**_PICTURE, "fmax": min(sr, own.sr) / 2}
        levels = featstore.extract(mono, sr, "logmel", **params).numpy()
        recipe = Recipe("logmel", params, 1, False, sr, own.channel)
        where = [_on_bands(region, bands.edges) for region in verdict.where if (bands := recipe.feature.bands)]
        with self._drawing:
            return clip_picture(Explanation(levels, levels, 0 * levels), recipe, verdict.start, where, whole=False)

    def __call__(self, samples: NDArray[Any], sr: int, id_: str, *, picture: bool) -> dict[str, Any]:
        clips = list(self._monitor.extractor.samples(samples, sr))
        with self._judging:
            verdicts = list(self._monitor.judge(clips, id_))
        for verdict in verdicts:
            if verdict.status in ("unreadable", "too-short") and verdict.score is None:
                raise AudioError(f"The audio {verdict.problem}.")
        worst = max(verdicts, key=lambda v: (v.status == "anomalous", v.anomalous, v.score or 0))
        answer = {
            **worst.as_dict(),
            "remark": worst.remark,
            "windows": [verdict.as_dict() for verdict in verdicts if verdict.window is not None],
            "events": [{"start": event.start, "end": event.end} for event in events_in(verdicts)],
        }
        return {**answer, "picture": self._spectrogram(samples, sr, worst)} if picture else answer


def serve(run: Location, *, host: str = "127.0.0.1", port: int = 8000, device: str = "auto") -> None:
    """Serve a detector over HTTP until SIGTERM or Ctrl-C.

    Raises:
        UsageError: ``host`` is not loopback, and ``$FEATSTORE_TOKEN`` is not set.
        FeatstoreError: The run, the device or the address cannot be used.
    """
    with needs_extra("serve", "Serving"):
        from fastapi import Request
        from fastapi.responses import HTMLResponse, JSONResponse

        from featstore.service.app import Service

    service = Service("train", host, port)
    monitor = load(run, device=device)
    model, judge, page = monitor.model, _Judge(monitor), PAGES.get_template("drop.html").render()
    channels = 1 + max(channel for channel in (0, model.recipe.channel, model.audio.channel) if channel != "mean")
    noise = np.random.default_rng(0).random((round(model.lengths.usual * model.audio.sr), channels), np.float32)
    monitor.samples(noise, model.audio.sr, monitor.ids[0])  # so that the first request does not pay for the tables

    @service.app.get("/", include_in_schema=False)
    async def drop() -> HTMLResponse:
        return HTMLResponse(page, headers={"Content-Security-Policy": _POLICY})

    @service.app.get("/v1/run", summary="The run's machine, model and IDs")
    async def about() -> dict[str, Any]:
        return {"machine": model.machine, "model": model.name, "feature": model.recipe.name, "ids": monitor.ids}

    @service.post_audio("/v1/score", "Judge an audio file")
    async def score(request: Request, id: str | None = None, picture: str = "false") -> JSONResponse:
        """The verdict, as `train score --json` gives it. `id` may be left out if the run has only one.

        A long recording is cut into `windows`. The verdict is then that of the worst, and `events` are the stretches
        where alarms persist. `picture` adds the verdict's spectrogram, as a data URI.
        """
        if request.query_params.keys() - {"id", "picture"} or picture.lower() not in ("true", "false", "1", "0"):
            raise UsageError("The query takes id, and picture=true or false.")
        id_, pictured = monitor.resolve_id(id), picture.lower() in ("true", "1")
        return await service.with_audio(
            request, lambda audio: JSONResponse(judge(audio.samples, audio.sr, id_, picture=pictured))
        )

    service.run()
