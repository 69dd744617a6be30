"""The routes of ``train watch``: the page and its parts, the same as JSON, feedback, and metrics."""

import math
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any, Literal, get_args

from fastapi import HTTPException, Response
from fastapi.responses import HTMLResponse
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from featstore.service.app import Service
from train import updating
from train.plant import feedback, pages
from train.plant.history import History
from train.plant.machines import State, events_of, overview
from train.plant.watcher import Watcher
from train.report.reports import PAGES, POLICY
from train.wording import counted


class _Metrics(Collector):
    def __init__(self, watcher: Watcher):
        self._watcher = watcher

    def collect(self) -> Iterator[GaugeMetricFamily]:
        with closing(History(self._watcher.history.path)) as history:
            machines = overview(history, self._watcher.stale_after)
        for name, meaning, field in (
            ("score", "The score of the machine's last recording.", "score"),
            ("trend", "Its smoothed level: 0 is usual, and 1 the threshold.", "trend"),
            ("last_recording_timestamp_seconds", "When its last recording started.", "recorded"),
        ):
            gauge = GaugeMetricFamily(f"featstore_machine_{name}", meaning, labels=["machine"])
            for machine in machines:
                if (value := getattr(machine, field)) is not None:
                    gauge.add_metric([machine.id], value)
            yield gauge
        states = GaugeMetricFamily(
            "featstore_machine_state", "1 for the state that it is in.", labels=["machine", "state"]
        )
        for machine in machines:
            for state in get_args(State):
                states.add_metric([machine.id, state], machine.state == state)
        yield states
        yield GaugeMetricFamily(
            "featstore_watch_problems", "Problems of the watch itself.", len(self._watcher.problems())
        )
        yield GaugeMetricFamily(
            "featstore_watch_backlog", "Recordings that wait their turn.", len(self._watcher.arrivals)
        )


def add_routes(service: Service, watcher: Watcher) -> None:
    """Each request reads the history on a connection of its own, so none waits for the watch."""
    app, shell, recipe = service.app, PAGES.get_template("dashboard.html").render(), watcher.monitor.model.recipe
    service.registry.register(_Metrics(watcher))
    part: dict[str, Any] = {"include_in_schema": False, "response_class": HTMLResponse}

    def reading() -> closing[History]:
        return closing(History(watcher.history.path))

    def notes() -> list[str]:
        backlog = len(watcher.arrivals)
        return watcher.problems() + [f"Catching up: {counted(backlog, 'recording')} to go."] * (backlog > 0)

    @app.get("/", **part)
    async def page() -> HTMLResponse:
        return HTMLResponse(shell, headers={"Content-Security-Policy": POLICY})

    @app.get("/parts/plant", **part)
    def plant_part() -> str:
        with reading() as history:
            return pages.plant(history, overview(history, watcher.stale_after), notes())

    @app.get("/parts/machine", **part)
    def machine_part(machine: str, span: str | None = None) -> str:
        with reading() as history:
            shown = next((each for each in overview(history, watcher.stale_after) if each.id == machine), None)
            if not shown or span not in (None, *pages.RANGES):
                raise HTTPException(404, "There is no such machine." if not shown else "There is no such span of time.")
            return pages.machine(history, shown, notes(), span, updating.why_not_updatable(watcher.monitor.model))

    @app.get("/parts/events", **part)
    def events_part(machine: str, before: float = math.inf) -> str:
        with reading() as history:
            return pages.events(history, watcher.root, recipe, machine, before)

    @app.get("/v1/machines", summary="Each machine's state, the worst first, with its latest events")
    def machines() -> dict[str, Any]:
        with reading() as history:
            latest = "1 ORDER BY events.start DESC LIMIT 10"
            found = overview(history, watcher.stale_after)
            found = [replace(each, events=events_of(history, each.id, latest)[::-1]) for each in found]
        return {"machines": [each.as_dict() for each in found], "problems": watcher.problems()}

    @app.get("/v1/audio", summary="One judged clip, as WAV", response_class=Response)
    def audio(machine: str, start: float, name: str, clip: int = 0) -> Response:
        with reading() as history:
            if not (found := pages.sound(history, watcher.root, machine, start, name, clip)):
                raise HTTPException(404, "No such recording was judged, or it is no longer in the watched folder.")
        return Response(found.wav(watcher.root, recipe), media_type="audio/wav")

    @service.post_change("/v1/label", "Say that an event was fine or a fault, or take that back")
    def label(
        machine: str, start: float, end: float, label: Literal["fine", "fault", "none"], kind: str = "anomalous"
    ) -> dict[str, str]:
        """`start` and `end` are seconds since 1970. `fine` adds the event's clips up to `end` to the baseline.

        The `kind` is the event's, or `drift` for all recordings from `start` to `end`.
        """
        return {"message": feedback.label(watcher, machine, start, end, kind, None if label == "none" else label)}

    @service.post_change("/v1/retire", "Stop expecting recordings of a machine, or expect them again")
    def retire(machine: str, retired: bool = True) -> dict[str, str]:
        return {"message": feedback.retire(watcher, machine, retired=retired)}

    @service.post_change("/v1/learn", "Say that a new machine's recordings are healthy, which makes its baseline")
    def learn(machine: str, until: float = math.inf) -> dict[str, str]:
        return {"message": feedback.learn_machine(watcher, machine, until)}
