"""The files of a run. docs/training.md describes them."""

import csv
import json
import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

from featstore import Clip
from train.errors import TrainError
from train.evaluation import Scored, Unit

FORMAT_VERSION = 1
SETTINGS, METRICS = "settings.json", "metrics.json"
_OURS = (SETTINGS, METRICS, "result.csv", "losses.csv", "*.safetensors", "anomaly_score_*", "decision_result_*")
# A spreadsheet runs such a cell as a formula. A plain path like -6dB_fan/fan/... cannot be one, and stays as it is.
_FORMULA = re.compile(r"[=+@\t\r]|-(?![\w.-]+/[\w./-]+$)")


def check_free(folder: Path) -> None:
    if folder.is_file() or any(next(folder.glob(pattern), None) for pattern in _OURS):
        raise TrainError(f"{folder} already holds a run, or files of those names. Choose another --out, or delete it.")


def create(out: Path | None, name: str) -> Path:
    """``out``, or a new folder under ./runs."""
    if out is not None:
        check_free(out)
        out.mkdir(parents=True, exist_ok=True)
        return out
    stem = f"{name}-{datetime.now():%Y%m%d-%H%M%S}"
    for attempt in count(1):
        folder = Path("runs", stem if attempt == 1 else f"{stem}-{attempt}")
        try:
            folder.mkdir(parents=True)
        except FileExistsError:
            continue
        break
    return folder


def _write_csv(path: Path, rows: Iterable[Sequence[Any]]) -> None:
    with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        csv.writer(file, lineterminator="\n").writerows(
            [f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row] for row in rows
        )


def _name(clip: Clip, layout: str) -> str:
    name = clip.path.rpartition("/")[2] if layout == "dcase" else clip.path
    return name if clip.window is None else f"{name}@{clip.start:g}s"


def write(
    folder: Path,
    settings: dict[str, Any],
    metrics: dict[str, Any],
    units: Sequence[tuple[Unit, list[Scored]]],
    history: Sequence[dict[str, Any]],
) -> None:
    machine, layout = settings["machine"], settings["layout"]
    for unit, scored in units:
        if scored:
            scores = [(_name(clip, layout), score) for clip, score in scored]
            # A dead microphone is never reported as normal.
            alarms = [(_name(clip, layout), int(score > unit.threshold or clip.silent)) for clip, score in scored]
            _write_csv(folder / f"anomaly_score_{machine}_{unit.name}.csv", scores)
            _write_csv(folder / f"decision_result_{machine}_{unit.name}.csv", alarms)
    results = [(u.name.removeprefix("id_"), u.auc, u.pauc) for u, _ in units if u.auc is not None]
    results += [("Average", metrics["auc"], metrics["pauc"])] if results else []
    _write_csv(folder / "result.csv", [[machine], ["id", "AUC", "pAUC"], *results, []])
    if history:
        _write_csv(
            folder / "losses.csv", [["epoch", *history[0]], *([i, *e.values()] for i, e in enumerate(history, 1))]
        )
    (folder / METRICS).write_text(json.dumps(metrics, indent=1))
    # Last, so that a folder with settings is a whole run.
    (folder / SETTINGS).write_text(json.dumps({"format": FORMAT_VERSION, **settings}, indent=1))
