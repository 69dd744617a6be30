"""A run's folder: claiming it, and writing and reading its files. docs/training.md describes them."""

import csv
import json
import logging
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from featstore.internal.paths import check_local, write_atomically
from train.detectors import Weights
from train.errors import TrainError

log = logging.getLogger(__name__)
FORMAT_VERSION = 1
PLAN, SETTINGS, METRICS, REPORT, WEIGHTS = (
    "plan.json",
    "settings.json",
    "metrics.json",
    "report.html",
    "weights.safetensors",
)
CHECKPOINT, LOSSES = "checkpoint{}.safetensors", "losses{}.csv"  # with a suffix, for one of several fits
ONNX = "model.onnx"
_LOCK = ".lock"
_OURS = (PLAN, SETTINGS, METRICS, REPORT, WEIGHTS, CHECKPOINT.format("*"), LOSSES.format("*"))
_OURS += ("result.csv", "predictions.csv", "comparison.*", "anomaly_score_*", "decision_result_*")  # type: ignore[assignment]
# A spreadsheet runs such a cell as a formula. A plain path like -6dB_fan/fan/... cannot be one, and stays as it is.
_FORMULA = re.compile(r"[=+@\t\r]|-(?![\w.-]+/[\w./-]+$)")
Location = str | os.PathLike[str]


def listed(given: Location | Iterable[Location]) -> list[str]:
    """One name or path, or several."""
    return [os.fspath(each) for each in ([given] if isinstance(given, str | os.PathLike) else given)]


def write_json(path: Path, document: Mapping[str, Any]) -> None:
    write_atomically(path, json.dumps(document, indent=1).encode())


def write_csv(path: Path, rows: Iterable[Sequence[Any]], mode: str = "w") -> None:
    with path.open(mode, newline="", encoding="utf-8", errors="backslashreplace") as file:
        csv.writer(file, lineterminator="\n").writerows(
            [f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row] for row in rows
        )


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError):
        raise TrainError(f"{path} is damaged. Restore it, or train again.") from None


def check_free(folder: Path) -> None:
    if folder.is_file() or any(next(folder.glob(pattern), None) for pattern in _OURS):
        if (folder / PLAN).exists() and not finished(folder):
            raise TrainError(f"{folder} already holds a run, unfinished. Add --resume, or choose another --out.")
        raise TrainError(f"{folder} already holds a run, or files of those names. Choose another --out, or delete it.")


def create(out: Location | None, name: str) -> Path:
    """``out``, or a new folder under ./runs."""
    if out is not None:
        check_local(out, "A run folder")
        check_free(folder := Path(out))
        folder.mkdir(parents=True, exist_ok=True)
        return folder
    stem = f"{name}-{datetime.now():%Y%m%d-%H%M%S}"
    for attempt in count(1):
        folder = Path("runs", stem if attempt == 1 else f"{stem}-{attempt}")
        try:
            folder.mkdir(parents=True)
        except FileExistsError:
            continue
        break
    return folder


def finished(folder: Path) -> bool:
    """Whether there is nothing left to resume. A run that was stopped early has results, and is not finished."""
    return (folder / SETTINGS).exists() and not read_json(folder / SETTINGS).get("stopped")


def _to_resume(out: Location | None, plan: dict[str, Any]) -> Path | None:
    if out is None:
        plans = sorted(Path("runs").glob(f"*/{PLAN}"), key=lambda path: -path.stat().st_mtime)
        return next((path.parent for path in plans if read_json(path) == plan), None)
    if not Path(out, PLAN).exists():
        return None
    before = read_json(Path(out, PLAN))
    if changed := [name for name in plan if before.get(name) != plan[name]]:
        name = changed[0]
        cause = "on other clips or features" if name == "data" else f"with {name} {before.get(name)}, not {plan[name]}"
        raise TrainError(f"{out} was started {cause}. Resume it as it was started, or choose another --out.")
    return Path(out)


@contextmanager
def claim(out: Location | None, name: str, plan: Mapping[str, Any], *, resume: bool) -> Iterator[Path]:
    """The folder for a run of ``plan``, locked. If the run fails with nothing worth keeping, it leaves nothing."""
    plan = json.loads(json.dumps({"format": FORMAT_VERSION, **plan}))
    resumed = _to_resume(out, plan) if resume else None
    if resume and not resumed:
        log.warning("There is no run with these options to resume, so this one starts afresh.")
    folder = resumed or create(out, name)
    try:
        lock = FileLock(folder / _LOCK).acquire(blocking=False)
    except Timeout:
        raise TrainError(f"Another run is writing to {folder}. Wait for it, or choose another --out.") from None
    with lock:
        if not resumed:
            check_free(folder)  # again: another run may have finished there meanwhile
            write_json(folder / PLAN, plan)
        try:
            yield folder
        except BaseException:
            if not resumed and not any(folder.rglob("*.safetensors")):
                for path in (folder / PLAN, folder / _LOCK, *folder.glob(LOSSES.format("*"))):
                    path.unlink(missing_ok=True)
                if not any(folder.iterdir()):
                    folder.rmdir()
            raise


def write_model(folder: Path, settings: Mapping[str, Any], weights: Weights) -> None:
    """The settings come last, so that a folder which has them is whole."""
    if (folder / SETTINGS).exists():  # of a run that was stopped, and has gone on since
        (folder / ONNX).unlink(missing_ok=True)
        (folder / SETTINGS).unlink()
    write_atomically(folder / WEIGHTS, save({name: np.array(array, order="C") for name, array in weights.items()}))
    write_settings(folder, settings)
    for path in () if settings["stopped"] else folder.glob(CHECKPOINT.format("*")):
        path.unlink()


def write_settings(folder: Path, settings: Mapping[str, Any]) -> None:
    write_json(folder / SETTINGS, {"format": FORMAT_VERSION, **settings})


def read_settings(run: Location) -> dict[str, Any]:
    folder = Path(run)
    if not (folder / SETTINGS).is_file():
        if (folder / PLAN).exists():
            raise TrainError(f"The run in {folder} is unfinished. Repeat its train run command with --resume.")
        near = sorted(str(path.parent) for path in (folder if folder.is_dir() else Path("runs")).glob(f"*/{SETTINGS}"))
        remedy = f"Runs nearby: {', '.join(near[-5:])}." if near else "Make one with train run."
        raise TrainError(f"There is no run in {folder}. {remedy}")
    settings = read_json(folder / SETTINGS)
    if settings.get("format") != FORMAT_VERSION:
        raise TrainError(f"{folder} has format {settings.get('format')}, which this version cannot read. Upgrade it.")
    if "runs" in settings:
        runs = ", ".join(str(folder / name) for name in settings["runs"])
        raise TrainError(f"{folder} compares several runs. Name one of them: {runs}.")
    return settings


def read_weights(run: Location) -> Weights:
    try:
        return load_file(Path(run, WEIGHTS))
    except SafetensorError:
        raise TrainError(f"{Path(run, WEIGHTS)} is damaged. Restore it, or train again.") from None
