"""The formats of a run's files, and how damage to them is found and reported."""

import csv
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import save
from xxhash import xxh3_64

from featstore.internal.paths import write_atomically
from train.errors import TrainError

Location = str | os.PathLike[str]
Weights = dict[str, NDArray[Any]]
# A spreadsheet runs such a cell as a formula. A plain path like -6dB_fan/fan/... cannot be one, and stays as it is.
_FORMULA = re.compile(r"[=+@\t\r]|-(?![\w.-]+/[\w./-]+$)")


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


def write_weights(path: Path, weights: Weights, metadata: dict[str, str] | None = None) -> None:
    write_atomically(path, save({name: np.array(array, order="C") for name, array in weights.items()}, metadata))


def checksum(document: Mapping[str, Any], weights: Weights) -> str:
    """Covers the arrays and the JSON document that describes them, so that neither fits another run's."""
    total = xxh3_64(json.dumps([document, sorted(weights)], sort_keys=True).encode())
    for name in sorted(weights):
        total.update(weights[name].tobytes())
    return total.hexdigest()


@contextmanager
def reporting_damage(what: Location, remedy: str = "Restore it, or train again.") -> Iterator[None]:
    """Around code that reads a run's files: whatever is missing from them, or does not fit, becomes one message."""
    try:
        yield
    except (SafetensorError, FileNotFoundError, LookupError, TypeError, ValueError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise TrainError(f"{what} is damaged ({cause}). {remedy}") from None


def read_json(path: Path) -> dict[str, Any]:
    with reporting_damage(path):
        return dict(json.loads(path.read_bytes()))
