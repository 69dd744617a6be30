"""``train.compare``: several stores, models and features in one go, and the paper's table and chart of them."""

import logging
import math
import shutil
import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, Unpack

from featstore import Store, UsageError
from featstore.internal import console
from train.clips.source import open_finished
from train.control import INTERRUPTED
from train.experiment.detection import run
from train.files import Location, listed, write_csv, write_json
from train.models import DEFAULT_DETECTOR, detector_class
from train.options import Keywords, Options
from train.report import bars, reports
from train.runs import findings
from train.runs.folder import METRICS, PLAN, claim, write_settings
from train.runs.results import Result, RunResult, percent, result_rows

log = logging.getLogger(__name__)
MEAN = "mean"
# AUC and pAUC on the DCASE 2020 Task 2 development set, from Hoang et al. (2021).
_PUBLISHED = {"published: baseline autoencoder": (0.7351, 0.5966), "published: FC U-Net": (0.8338, 0.6451)}
_DEVELOPMENT_IDS = {
    "ToyCar": (1, 2, 3, 4),
    "ToyConveyor": (1, 2, 3),
    **dict.fromkeys(("fan", "pump", "slider", "valve"), (0, 2, 4, 6)),
}
_FEWEST_PER_ID = 400  # the set has about 1,000 training clips per ID
Cell = dict[str, float]  # auc and pauc; with several trials, auc_std and pauc_std; stopped


@dataclass(frozen=True)
class Comparison(Result):
    methods: dict[str, dict[str, Cell]]  # by method, then by machine or "mean"
    table: list[list[str]]  # as printed
    notes: list[str]
    runs: list[RunResult]

    def summary(self) -> str:
        return "\n".join([console.table(self.table), *self.notes, findings.AUC, findings.PAUC])


def _cell(results: Sequence[RunResult]) -> Cell:
    """The mean over machines, and its spread over trials."""
    cell: Cell = {}
    for name in ("auc", "pauc"):
        per_run = ([trial[name] for trial in result.metrics.get("trials", [result.metrics])] for result in results)
        trials = [fmean(machines) for machines in zip(*per_run, strict=False)]
        cell |= {name: fmean(trials)} | ({f"{name}_std": stdev(trials)} if len(trials) > 1 else {})
    return cell | {"stopped": any(result.stopped for result in results)}


def _published(stores: Sequence[Store]) -> tuple[dict[str, tuple[float, float]], list[str]]:
    """The figures to set beside a run on DCASE 2020's six machines, and what to say of them."""
    if {store.machine for store in stores} != set(_DEVELOPMENT_IDS) or any(s.layout != "dcase" for s in stores):
        return {}, []
    whole = all(
        store.ids == [f"id_{number:02d}" for number in _DEVELOPMENT_IDS[store.machine]]
        and all(len(store.clips(id=id_, split="train")) >= _FEWEST_PER_ID for id_ in store.ids)
        for store in stores
    )
    if whole:
        return _PUBLISHED, ["The published figures are means of 10 trials by the protocol of --paper."]
    return _PUBLISHED, [
        "These stores are not the DCASE 2020 development set: they have other IDs, or far fewer clips. "
        "The published figures are for that set, and cannot be compared with these."
    ]


def _write(
    folder: Path, stores: Sequence[Store], runs: dict[str, list[RunResult]], trials: int, stopped: str | None
) -> Comparison:
    machines, methods = [store.machine for store in stores], {}
    for method, results in runs.items():
        measured = [result for result in results if result.auc is not None]
        methods[method] = {result.machine: _cell([result]) for result in measured}
        if len(measured) == len(machines):  # a mean over fewer machines would not be comparable
            methods[method][MEAN] = _cell(measured)
    columns, (published, notes) = machines + [MEAN] * (len(machines) > 1), _published(stores)
    notes += [f"* Training was cut short by {stopped}, so these figures are not comparable."] if stopped else []

    def text(cell: Cell | None) -> str:
        if not cell:
            return "-"
        figures = " / ".join(percent(cell[name], cell.get(f"{name}_std")) for name in ("auc", "pauc"))
        return f"{figures} *" if cell.get("stopped") else figures

    table = [
        ["AUC / pAUC", *columns],
        *([name, *(text(cells.get(c)) for c in columns)] for name, cells in methods.items()),
    ]
    table += [[name, *["-"] * len(machines), text({"auc": a, "pauc": p})] for name, (a, p) in published.items()]
    keys = ("auc", "pauc", "auc_std", "pauc_std")
    rows = [
        [method, name, *map(cell.get, keys), int(cell["stopped"])]
        for method, cells in methods.items()
        for name, cell in cells.items()
    ]
    write_csv(folder / "comparison.csv", [["method", "machine", *keys, "stopped"], *rows])
    heights = {
        m: [[cells[c].get(k, 0) for k in keys] if c in cells else None for c in columns] for m, cells in methods.items()
    }
    bars.chart(columns, heights).savefig(folder / "comparison.png")

    # The first method's files lie at the top as well, which is the form of a DCASE submission.
    first, every = next(iter(runs.values())), [result for results in runs.values() for result in results]
    write_csv(folder / "result.csv", [row for result in first for row in result_rows(result.metrics)])
    for result, pattern in product(first, ("anomaly_score_*", "decision_result_*")):
        for path in result.folder.glob(pattern):
            shutil.copy(path, folder)
    measured = [result for result in first if result.auc is not None]
    metrics: dict[str, Any] = {**(_cell(measured) if measured else {}), "methods": methods, "stopped": stopped}
    metrics |= {"published": published} if published else {}
    write_json(folder / METRICS, metrics)
    names = [result.folder.name for result in every]
    reports.write_comparison(folder, runs, table, notes, trials)
    write_settings(folder, {"runs": names, "stopped": stopped})
    return Comparison(folder, metrics, methods, table, notes, every)


def compare(
    stores: Location | Sequence[Location],
    out: Location | None = None,
    *,
    models: str | Sequence[str] = DEFAULT_DETECTOR,
    features: str | Sequence[str] = (),
    **options: Unpack[Keywords],
) -> Comparison:
    """``train.run`` for each store, model and feature, each into a folder below ``out``.

    Each option goes to the models that take it, and the runs share ``max_time``.

    Raises:
        FeatstoreError: As ``train.run`` does, before any training where it can be known.
    """
    kinds, features = {model: detector_class(model) for model in listed(models)}, listed(features)
    chosen = Options.checked(options, kinds, {name for kind in kinds.values() for name in kind.options})
    opened, jobs = open_finished(stores), {}
    for (model, kind), asked, store in product(kinds.items(), features or [""], opened):
        feature = asked or kind.choose_feature(store, paper=chosen.paper)[0]
        if store.recipe(feature).vector and not kind.takes_vectors:
            log.warning("Leaving out %s on '%s' for %s: it needs frames.", model, feature, store.machine)
        else:
            jobs[f"{store.machine}-{model}-{feature}"] = store, model, feature
    if not jobs:
        raise UsageError("None of these models takes these features.")

    with claim(out, "comparison", {"runs": list(jobs), **chosen.plan()}, resume=chosen.resume) as folder:
        runs: dict[str, list[RunResult]] = {}
        deadline, stopped = time.monotonic() + (chosen.max_time or math.inf), None
        for done, (name, (store, model, feature)) in enumerate(jobs.items()):
            own: Any = {key: value for key, value in options.items() if key in kinds[model].options}
            own["max_time"] = chosen.max_time and max((deadline - time.monotonic()) / (len(jobs) - done), 1e-3)
            own["resume"] = chosen.resume and (folder / name / PLAN).exists()
            result = run(store.location, folder / name, model=model, feature=feature, **own)
            runs.setdefault(f"{model} on {feature}" if len(features) > 1 else model, []).append(result)
            if (stopped := result.stopped or stopped) == INTERRUPTED:
                break
        return _write(folder, opened, runs, chosen.trials, stopped)
