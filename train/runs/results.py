"""An evaluation's files, in DCASE's formats, and the results that the Python calls return."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from featstore import Clip
from featstore.internal import console
from train.baseline.baseline import Baseline
from train.baseline.learning import REASONS, Member
from train.clips.ids import Ids
from train.files import read_json, reporting_damage, write_csv
from train.runs import findings
from train.runs.evaluation import Decision, IdResult, Metrics, mean_over_trials
from train.runs.folder import BASELINE, METRICS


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
        if "trials" in metrics:
            lines.append(
                f"Means of {len(metrics['trials'])} trials, ± their standard deviation. Counts are the first's."
            )
        return "\n".join([*lines, findings.AUC, findings.PAUC])


def percent(fraction: float | None, spread: float | None = None) -> str:
    return "-" if fraction is None else f"{100 * fraction:.2f}" + ("" if spread is None else f" ±{100 * spread:.2f}")


def clip_name(clip: Clip, layout: str = "") -> str:
    name = clip.path.rpartition("/")[2] if layout == "dcase" else clip.path
    return name if clip.window is None else f"{name}@{clip.start:g}s"


def result_rows(metrics: Metrics) -> list[list[Any]]:
    """One machine's block of result.csv."""
    rows = [[name.removeprefix("id_"), *means] for name, means in mean_over_trials(metrics).items()]
    rows += [["Average", metrics["auc"], metrics["pauc"]]] if rows else []
    return [[metrics["machine"]], ["id", "AUC", "pAUC"], *rows, []]


def write(folder: Path, layout: str, metrics: Metrics, decisions: Mapping[str, Sequence[Decision]]) -> None:
    for id_, decided in decisions.items():
        if decided:
            name = f"{metrics['machine']}_{id_}.csv"
            write_csv(folder / f"anomaly_score_{name}", [(clip_name(d.clip, layout), d.score) for d in decided])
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
