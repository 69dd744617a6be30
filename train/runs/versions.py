"""A run's versions. The run as it was fitted is version 1, and each update is a file of its own beside it."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from filelock import FileLock
from safetensors import safe_open
from safetensors.numpy import load_file

from featstore.internal.paths import make_folder
from train.errors import TrainError
from train.files import Location, Weights, checksum, reporting_damage, write_weights
from train.runs.folder import UPDATES, read_settings
from train.runs.joining import copy_of, with_machine
from train.runs.trained import Confirmation, TrainedDetector
from train.wording import counted, series

FORMAT_VERSION = 2  # format 1 lacks a version's ``copies`` and ``label``
_REMEDY = "Restore it, or delete it and all later updates."
Action = Literal["confirm", "replace", "add", "undo"]


@dataclass(frozen=True)
class Version:
    number: int
    time: str  # ISO 8601
    action: Action
    clips: dict[str, int] = field(default_factory=dict)  # how many were learnt, by ID
    undoes: int | None = None
    copies: str | None = None  # the ID whose baseline this version's machine shared until now, and starts from
    label: dict[str, Any] | None = None  # the click on the dashboard that made it, so that no kill can part the two

    def __str__(self) -> str:
        learnt = series([f"{counted(count, 'clip')} of {name}" for name, count in self.clips.items()] or [""])
        did = {
            "confirm": f"learnt {learnt} as healthy",
            "replace": f"started afresh from {learnt}",
            "add": f"added a machine from {learnt}",
            "undo": f"undid version {self.undoes}",
        }
        return f"Version {self.number} {did[self.action]}."


class Change(NamedTuple):
    """What an update does to one ID: a ``Confirmation``, or a detector of its own."""

    id: str
    settings: dict[str, Any]
    weights: Weights
    fitted: list[str]  # the clips' fingerprints


def _path(run: Location, number: int) -> Path:
    return Path(run, UPDATES, f"{number:05d}.safetensors")


def latest_number(run: Location) -> int:
    return max((int(path.stem) for path in Path(run, UPDATES).glob("[0-9]" * 5 + ".safetensors")), default=1)


def _document(run: Location, number: int) -> dict[str, Any]:
    with reporting_damage(path := _path(run, number), _REMEDY), safe_open(path, "numpy") as file:
        if (document := json.loads(file.metadata()["update"]))["format"] > FORMAT_VERSION:
            raise TrainError(f"{path} has format {document['format']}, which this version cannot read. Upgrade it.")
        return document


def versions(run: Location) -> list[Version]:
    """The updates of a run, oldest first."""
    read_settings(run)
    return [Version(**_document(run, number)["version"]) for number in range(2, latest_number(run) + 1)]


def in_force(history: Sequence[Version]) -> list[Version]:
    undone = {version.undoes for version in history}
    return [version for version in history if version.action != "undo" and version.number not in undone]


@contextmanager
def locked(run: Location) -> Iterator[None]:
    """Updates take turns, so that each builds on the one before."""
    make_folder(Path(run, UPDATES))
    with FileLock(Path(run, UPDATES, ".lock")):
        yield


def _identity(run: Location) -> str:
    return checksum(read_settings(run), {})


def save(run: Location, version: Version, changes: Sequence[Change]) -> None:
    weights = {f"{n}/{name}": array for n, change in enumerate(changes) for name, array in change.weights.items()}
    document = {"format": FORMAT_VERSION, "run": _identity(run), "version": asdict(version)}
    document["changes"] = [[change.id, change.settings, change.fitted] for change in changes]
    document["checksum"] = checksum(document, weights)
    write_weights(_path(run, version.number), weights, {"update": json.dumps(document)})


def _changes(run: Location, number: int, identity: str) -> Iterator[Change]:
    document, weights = _document(run, number), load_file(_path(run, number))
    if document.pop("checksum") != checksum(document, weights) or document["run"] != identity:
        raise ValueError("it has changed, or is another run's")
    for n, (id_, settings, fitted) in enumerate(document["changes"]):
        own = {name.partition("/")[2]: array for name, array in weights.items() if name.startswith(f"{n}/")}
        yield Change(id_, settings, own, fitted)


def load_latest(run: Location, device: str, own_model: Any = None) -> TrainedDetector:
    """The run's detector, with every update that has not been undone."""
    model = TrainedDetector.load(run, device, own_model)
    if latest_number(run) == 1:
        return model
    history, settings, identity, fitted = versions(run), read_settings(run), _identity(run), set(model.fitted)
    for version in in_force(history):
        with reporting_damage(_path(run, version.number), _REMEDY):
            for name, own, weights, hashes in _changes(run, version.number, identity):
                fitted.update(hashes)
                if version.copies:
                    model = with_machine(model, copy_of(model, version.copies, name))
                if version.action == "confirm":
                    added = Confirmation(learnt=weights, **own)
                    model = replace(model, confirmed={**model.confirmed, name: (*model.confirmed.get(name, ()), added)})
                else:
                    model = with_machine(model, TrainedDetector.restored(settings | own, weights, device))
    return replace(model, fitted=frozenset(fitted), version=history[-1].number)
