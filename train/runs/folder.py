"""A run's folder: claiming it, and writing and reading its files. docs/training.md describes them."""

import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from safetensors.numpy import load_file

from featstore.internal.devices import check_device_name
from featstore.internal.paths import check_local, is_gone, make_folder
from train.control import CHECKPOINT, LOSSES
from train.errors import TrainError
from train.files import Location, Weights, checksum, read_json, reporting_damage, write_json, write_weights
from train.models import CLASSIFIERS, DETECTORS

log = logging.getLogger(__name__)
FORMAT_VERSION = 2  # 1 has no checksum and no baseline
PLAN, SETTINGS, WEIGHTS = "plan.json", "settings.json", "weights.safetensors"
METRICS, REPORT, ONNX = "metrics.json", "report.html", "model.onnx"
BASELINE, UPDATES, HISTORY = "baseline.csv", "updates", "history.sqlite"
_LOCK = ".lock"
_TABLES = (
    BASELINE,
    "result.csv",
    "predictions.csv",
    "comparison.*",
    "anomaly_score_*",
    "decision_result_*",
    "submission/*",
)
_OURS = (PLAN, SETTINGS, METRICS, REPORT, WEIGHTS, UPDATES, CHECKPOINT.format("*"), LOSSES.format("*"), *_TABLES)


def _check_free(folder: Path) -> None:
    if folder.is_file() or any(next(folder.glob(pattern), None) for pattern in _OURS):
        if (folder / PLAN).exists() and not finished(folder):
            raise TrainError(f"{folder} already holds a run, unfinished. Add --resume, or choose another --out.")
        raise TrainError(f"{folder} already holds a run, or files of those names. Choose another --out, or delete it.")


def create(out: Location | None, name: str) -> Path:
    """``out``, or a new folder under ./runs."""
    if out is not None:
        check_local(out, "A run folder")
        _check_free(folder := Path(out))
        make_folder(folder)
        return folder
    stem = f"{name}-{datetime.now():%Y%m%d-%H%M%S}"
    for attempt in count(1):
        folder = Path("runs", stem if attempt == 1 else f"{stem}-{attempt}")
        with suppress(FileExistsError):
            folder.mkdir(parents=True)
            break
    return folder


def finished(folder: Path) -> bool:
    """Whether there is nothing left to resume. A run that was stopped early has results, and is not finished."""
    return (folder / SETTINGS).exists() and not read_json(folder / SETTINGS).get("stopped")


def _to_resume(out: Location | None, plan: dict[str, Any]) -> Path | None:
    if out is None:
        plans = sorted(Path("runs").glob(f"*/{PLAN}"), key=lambda path: -path.stat().st_mtime)
        return next((path.parent for path in plans if plan.items() <= read_json(path).items()), None)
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
    plan = json.loads(json.dumps(plan))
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
            _check_free(folder)  # again: another run may have finished there meanwhile
            write_json(folder / PLAN, {"format": FORMAT_VERSION, **plan})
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
    write_weights(folder / WEIGHTS, weights)
    write_settings(folder, {**settings, "checksum": checksum({"format": FORMAT_VERSION, **settings}, weights)})
    for path in () if settings["stopped"] else folder.glob(CHECKPOINT.format("*")):
        path.unlink()


def write_settings(folder: Path, settings: Mapping[str, Any]) -> None:
    write_json(folder / SETTINGS, {"format": FORMAT_VERSION, **settings})


def read_settings(run: Location) -> dict[str, Any]:
    folder = Path(run)
    if is_gone(folder / SETTINGS):
        if (folder / PLAN).exists():
            raise TrainError(f"The run in {folder} is unfinished. Repeat its train run command with --resume.")
        near = sorted(str(path.parent) for path in (folder if folder.is_dir() else Path("runs")).glob(f"*/{SETTINGS}"))
        remedy = f"Runs nearby: {', '.join(near[-5:])}." if near else "Make one with train run."
        raise TrainError(f"There is no run in {folder}. {remedy}")
    settings = read_json(folder / SETTINGS)
    with reporting_damage(folder / SETTINGS):
        if settings["format"] not in (1, FORMAT_VERSION):
            raise TrainError(f"{folder} has format {settings['format']}, which this version cannot read. Upgrade it.")
        if "runs" not in settings and "own" not in settings and settings["model"] not in DETECTORS | CLASSIFIERS:
            raise TrainError(f"{folder} holds the model {settings['model']}, which this version lacks. Upgrade it.")
    if "runs" in settings:
        runs = ", ".join(str(folder / name) for name in settings["runs"])
        raise TrainError(f"{folder} compares several runs. Name one of them: {runs}.")
    return settings


@contextmanager
def loading(run: Location, device: str) -> Iterator[tuple[dict[str, Any], Weights]]:
    """A run's settings and weights. Inside the block, whatever is missing from them is reported as damage."""
    check_device_name(str(device))
    settings = read_settings(run)
    with reporting_damage(f"The run in {run}"):
        weights = load_file(Path(run, WEIGHTS))
        if settings["format"] > 1 and settings.pop("checksum") != checksum(settings, weights):
            raise ValueError(f"{WEIGHTS} or {SETTINGS} has changed, or is another run's")
        yield settings, weights
