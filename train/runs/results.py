"""An evaluation's files, in DCASE's formats, and the results that the Python calls return."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, Self

from featstore import Clip
from featstore.internal import console
from train.baseline.baseline import Baseline
from train.baseline.learning import REASONS, Member
from train.clips.ids import Ids
from train.files import read_json, reporting_damage, write_csv
from train.runs import dcase, findings
from train.runs.evaluation import Evaluation, IdResult, Metrics, mean_over_trials
from train.runs.folder import BASELINE, METRICS
from train.wording import series


@dataclass(frozen=True)
class Result:
    folder: Path
    metrics: Metrics = field(repr=False)

    @property
    def stopped(self) -> str | None:
        """Why training was cut short, if it was."""
        return self.metrics.get("stopped")


@dataclass(frozen=True)
class RunResult(Result):
    """``auc`` and ``pauc`` are means over IDs and trials, as fractions; None if there was nothing to evaluate."""

    machine: str
    model: str
    feature: str
    auc: float | None
    pauc: float | None
    ids: list[IdResult]  # of the first trial

    @classmethod
    def read(cls, folder: Path) -> Self:
        with reporting_damage(folder / METRICS):
            m = read_json(folder / METRICS)
            ids = [IdResult(**result) for result in m["ids"].values()]
            return cls(folder, m, m["machine"], m["model"], m["feature"], m.get("auc"), m.get("pauc"), ids)

    def summary(self) -> str:
        metrics, ids = self.metrics, self.ids
        lines, several = findings.lead(metrics, ids), len(ids) > 1 and any(r.normals or r.anomalies for r in ids)
        per_id = [f"  {finding.name}: {finding.text}" for finding in findings.per_id(ids) if several]
        if self.auc is None:
            return "\n".join(lines + per_id)
        lines[1:1] = per_id
        means = mean_over_trials(metrics)
        rows = [[r.name, r.normals, r.anomalies, *map(percent, means.get(r.name, (None, None)))] for r in ids]
        mean = ["mean", "", "", *(percent(metrics[name], metrics.get(f"{name}_std")) for name in ("auc", "pauc"))]
        lines += ["", console.table([[self.machine, "normal", "anomaly", "AUC", "pAUC"], *rows, mean])]
        if "official" in metrics:
            lines.append(f"DCASE score over both domains: {percent(metrics['official'], metrics.get('official_std'))}")
            if official := official_score([self]):
                parts = [f"{title} {percent(official[key])}" for key, title in dcase.TITLES.items() if key in official]
                lines.append(f"It is the harmonic mean of {series(parts)}.")
        if "trials" in metrics:
            lines.append(
                f"Means of {len(metrics['trials'])} trials, ± their standard deviation. Counts are the first's."
            )
        return "\n".join([*lines, findings.AUC, findings.PAUC])


def official_score(results: Sequence[RunResult]) -> dict[str, float]:
    """``dcase.official`` over the results' machines, as a mean over trials; for several, with ``official_std``."""
    trials = zip(*(result.metrics.get("trials", [result.metrics]) for result in results), strict=False)
    scores = [dcase.official([own.get("official_figures", {}) for own in machines]) for machines in trials]
    means = {name: fmean(score[name] for score in scores) for name in scores[0]}
    return means | ({"official_std": stdev(score["official"] for score in scores)} if means and scores[1:] else {})


def percent(fraction: float | None, spread: float | None = None) -> str:
    return "-" if fraction is None else f"{100 * fraction:.2f}" + ("" if spread is None else f" ±{100 * spread:.2f}")


def clip_name(clip: Clip, layout: str = "") -> str:
    name = clip.path.rpartition("/")[2] if layout == dcase.LAYOUT else clip.path
    return name if clip.window is None else f"{name}@{clip.start:g}s"


def result_rows(metrics: Metrics) -> list[list[Any]]:
    """One machine's block of result.csv."""
    rows = [[name.removeprefix("id_"), *means] for name, means in mean_over_trials(metrics).items()]
    rows += [["Average", metrics["auc"], metrics["pauc"]]] if rows else []
    return [[metrics["machine"]], ["id", "AUC", "pAUC"], *rows, []]


def write(folder: Path, layout: str, metrics: Metrics, evaluation: Evaluation) -> None:
    machine, judged = metrics["machine"], all(result.judged for result in evaluation.ids)
    if evaluation.rules:
        dcase.write_submission(folder, evaluation.rules, machine, evaluation.decisions, alarms=judged)
    for id_, decided in evaluation.decisions.items():
        name = f"{machine}_{id_}.csv"
        if decided:
            write_csv(folder / f"anomaly_score_{name}", [(clip_name(d.clip, layout), d.score) for d in decided])
        if decided and judged:
            write_csv(folder / f"decision_result_{name}", [(clip_name(d.clip, layout), int(d.alarm)) for d in decided])
    write_csv(folder / "result.csv", result_rows(metrics))


def write_baseline(folder: Path, layout: str, baseline: Baseline, ids: Ids, members: Sequence[Member]) -> None:
    """What became of each training clip, in order of time."""
    rows: list[list[Any]] = [["name", "id", "score", "state", "used", "reason"]]
    for clip, role, state, misfit, _ in members:
        name = baseline.name(state) if state is not None else "off" if role == "off" else ""
        id_ = ids.names[ids.find(clip.id, clip.snr)]
        rows.append([clip_name(clip, layout), id_, round(misfit, 3), name, int(role == "learnt"), REASONS[role]])
    write_csv(folder / BASELINE, rows)
