"""The steps of every run: claim a folder, fit, evaluate, report and save."""

import logging
import math
import time
from abc import ABC, abstractmethod
from dataclasses import asdict
from pathlib import Path
from typing import Any

from train.clips.source import Source
from train.control import Control
from train.files import Location, Weights, write_json
from train.options import Options
from train.runs.folder import METRICS, claim, finished, write_model

log = logging.getLogger(__name__)


class Experiment(ABC):
    """One model on its clips. A subclass checks its input when it is made, so that a mistake leaves no folder."""

    model: str
    options: Options
    source: Source  # the first, if there are several

    @abstractmethod
    def fit(self, control: Control) -> None: ...

    @abstractmethod
    def evaluate(self) -> dict[str, Any]:
        """The figures for metrics.json."""

    @abstractmethod
    def report(self, folder: Path, metrics: dict[str, Any]) -> None:
        """Write the tables and the page."""

    @abstractmethod
    def saved(self) -> tuple[dict[str, Any], Weights]:
        """The settings and weights that this kind of model needs to be loaded."""

    def run(self, out: Location | None, name: str, plan: dict[str, Any]) -> Path:
        """``name`` starts a new folder's name. ``plan`` is what else, beside the options, a resumed run must keep."""
        options, about = self.options, {"model": self.model, "feature": self.source.feature}
        plan = about | options.plan() | plan
        with claim(out, name, plan, resume=options.resume) as folder:
            if finished(folder):
                log.info("The run in %s has already finished.", folder)
                return folder
            started = time.monotonic()
            self.fit(control := Control(folder, plan, started + (options.max_time or math.inf)))
            log.info("Fitted in %.1f s.", seconds := time.monotonic() - started)
            if control.stopped:
                log.warning("Stopped by %s, keeping the best model so far.", control.stopped)
            metrics = about | self.evaluate() | {"seconds": seconds, "stopped": control.stopped}
            write_json(folder / METRICS, metrics)
            self.report(folder, metrics)
            own, weights = self.saved()
            settings: dict[str, Any] = {"model": self.model, "stopped": control.stopped, "bins": self.source.bins}
            settings |= {"options": options.plan() | {"memory": options.memory}, "recipe": asdict(self.source.recipe)}
            write_model(folder, settings | own, weights)
        return folder
