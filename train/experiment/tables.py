"""Several runs' figures side by side: a comparison's tables, chart and files."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from featstore import Store
from featstore.internal import console
from train.experiment import published
from train.files import write_csv, write_json
from train.report import bars, reports
from train.runs import dcase, findings
from train.runs.folder import METRICS, write_settings
from train.runs.results import Result, RunResult, official_score, percent, result_rows

MEAN = "mean"
_KEYS = ("auc", "pauc", "auc_std", "pauc_std")
# auc and pauc; with several trials, auc_std and pauc_std; stopped; with DCASE's domains, official and its parts
Cell = dict[str, float]
Methods = dict[str, dict[str, Cell]]  # by method, then by machine or "mean"


@dataclass(frozen=True)
class Comparison(Result):
    methods: Methods
    table: list[list[str]]  # as printed
    notes: list[str]
    runs: list[RunResult]
    domain_table: list[list[str]] = field(default_factory=list)  # empty without DCASE's domains

    def summary(self) -> str:
        domains = ["", console.table(self.domain_table), findings.OFFICIAL] if self.domain_table else []
        return "\n".join([console.table(self.table), *self.notes, findings.AUC, findings.PAUC, *domains])


def _cell(results: Sequence[RunResult]) -> Cell:
    """The mean over machines, and its spread over trials."""
    cell: Cell = {}
    for name in ("auc", "pauc"):
        per_run = ([trial[name] for trial in result.metrics.get("trials", [result.metrics])] for result in results)
        trials = [fmean(machines) for machines in zip(*per_run, strict=False)]
        cell |= {name: fmean(trials)} | ({f"{name}_std": stdev(trials)} if len(trials) > 1 else {})
    official = {(f"official_{k}" if k in dcase.TITLES else k): v for k, v in official_score(results).items()}
    return cell | official | {"stopped": any(result.stopped for result in results)}


def _text(cell: Cell | None, *names: str) -> str:
    if not cell or not cell.keys() >= {*names}:
        return "-"
    return " / ".join(percent(cell[name], cell.get(f"{name}_std")) for name in names) + " *" * bool(cell.get("stopped"))


def _domain_columns(methods: Methods) -> dict[str, str]:
    """Titles by key, of the figures that any cell has."""
    titles = {f"official_{name}": title for name, title in dcase.TITLES.items()} | {"official": "DCASE score"}
    return {key: title for key, title in titles.items() if any(key in c for m in methods.values() for c in m.values())}


def _domain_table(methods: Methods) -> list[list[str]]:
    columns = _domain_columns(methods)
    rows = [
        [method, "all" if machine == MEAN else machine, *(_text(cell, key) for key in columns)]
        for method, cells in methods.items()
        for machine, cell in cells.items()
        if "official" in cell
    ]
    return [["method", "machine", *columns.values()], *rows] if rows else []


def _write_files(folder: Path, methods: Methods, columns: Sequence[str], first: Sequence[RunResult]) -> None:
    more = [*_domain_columns(methods), "official_std"] if _domain_columns(methods) else []
    rows = [
        [method, name, *map(cell.get, _KEYS), int(cell["stopped"]), *map(cell.get, more)]
        for method, cells in methods.items()
        for name, cell in cells.items()
    ]
    write_csv(folder / "comparison.csv", [["method", "machine", *_KEYS, "stopped", *more], *rows])
    heights = {
        m: [[cells[c].get(k, 0) for k in _KEYS] if c in cells else None for c in columns]
        for m, cells in methods.items()
    }
    bars.chart(columns, heights).savefig(folder / "comparison.png")

    # The first method's files lie at the top as well, for all machines together.
    write_csv(folder / "result.csv", [row for result in first for row in result_rows(result.metrics)])
    for result, pattern in product(first, ("anomaly_score_*", "decision_result_*", f"{dcase.SUBMISSION}/*")):
        for path in result.folder.glob(pattern):
            (copy := folder / path.relative_to(result.folder)).parent.mkdir(exist_ok=True)
            shutil.copy(path, copy)


def write_comparison(
    folder: Path, stores: Sequence[Store], runs: Mapping[str, Sequence[RunResult]], stopped: str | None
) -> Comparison:
    """``runs`` holds each method's results."""
    machines, methods = [store.machine for store in stores], Methods()
    for method, results in runs.items():
        measured = [result for result in results if result.auc is not None]
        methods[method] = {result.machine: _cell([result]) for result in measured}
        if len(measured) == len(machines):  # a mean over fewer machines would not be comparable
            methods[method][MEAN] = _cell(measured)
    columns, (figures, notes) = machines + [MEAN] * (len(machines) > 1), published.beside(stores)
    notes += [f"* Training was cut short by {stopped}, so these figures are not comparable."] if stopped else []
    shown = {name: {c: cells[c] for c in columns if c in cells} for name, cells in methods.items()}
    beside = {name: {MEAN: {"auc": auc, "pauc": pauc}} for name, (auc, pauc) in figures.items()}
    table = [["AUC / pAUC", *columns]]
    table += [[name, *(_text(own.get(c), "auc", "pauc") for c in columns)] for name, own in (shown | beside).items()]

    first, every = next(iter(runs.values())), [result for results in runs.values() for result in results]
    _write_files(folder, methods, columns, first)
    measured = [result for result in first if result.auc is not None]
    metrics: dict[str, Any] = {**(_cell(measured) if measured else {}), "methods": methods, "stopped": stopped}
    write_json(folder / METRICS, metrics := metrics | ({"published": figures} if figures else {}))
    reports.write_comparison(folder, runs, table, domain_table := _domain_table(shown), notes)
    write_settings(folder, {"runs": [result.folder.name for result in every], "stopped": stopped})
    return Comparison(folder, metrics, methods, table, notes, every, domain_table)
