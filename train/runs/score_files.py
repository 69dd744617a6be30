"""Reading other programs' score files, and finding the clips that they name."""

import csv
import logging
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from featstore import Clip, Store
from train.errors import TrainError
from train.runs import dcase
from train.runs.results import clip_name

log = logging.getLogger(__name__)


def _files(paths: Sequence[Path], store: Store, *, several: bool) -> list[Path]:
    """DCASE's machines share their clips' names. So in a folder, or for several stores, a file's name must tell."""
    ids = "|".join(map(re.escape, store.ids))
    ours = re.compile(rf"anomaly_score_(DCASE\d+T2)?{re.escape(store.machine)}_({ids})(_.*)?\.csv").fullmatch
    files = [file for path in paths if path.is_dir() for file in sorted(path.iterdir()) if ours(file.name)]
    files += [path for path in paths if not path.is_dir() and (ours(path.name) or not several)]
    if not files:
        example = f"anomaly_score_{store.machine}_{store.ids[0]}.csv"
        raise TrainError(f"There are no scores for {store.machine}. Their files must be named like {example}.")
    return files


def _rows(path: Path) -> Iterator[tuple[str, float]]:
    """The first two columns. The first line may be a header."""
    with path.open(newline="", encoding="utf-8-sig", errors="backslashreplace") as file:
        try:
            rows = list(csv.reader(file))
        except csv.Error as error:
            raise TrainError(f"{path} is no CSV file ({error}). It must hold name,score on each line.") from None
    for number, row in enumerate(rows, 1):
        try:
            score = float(row[1])
        except (IndexError, ValueError):
            if number == 1 or not any(row):
                continue
            score = math.nan
        if not math.isfinite(score):
            raise TrainError(f"Line {number} of {path} is '{','.join(row)[:80]}', but must be name,score.")
        yield row[0].strip().removeprefix("'").replace("\\", "/"), score


def _by_name(store: Store) -> dict[str, Clip]:
    """A clip goes by its path below the root, and by its file's name if no other clip has that."""
    short = {clip: clip_name(clip, dcase.LAYOUT) for clip in store.clips()}
    counts = Counter(short.values())
    return {name: clip for clip, name in short.items() if counts[name] == 1} | {clip_name(clip): clip for clip in short}


def _find(name: str, clips: dict[str, Clip]) -> Clip | None:
    """A name may have more folders in front than the store knows of."""
    parts = name.split("/")
    return next(filter(None, (clips.get("/".join(parts[start:])) for start in range(len(parts)))), None)


def read(paths: Sequence[str], store: Store, *, several: bool) -> dict[Clip, float]:
    """The store's clips that ``paths`` give a score. With ``several`` stores, some files are other machines'."""
    clips, scores, unknown = _by_name(store), dict[Clip, float](), []
    for path in _files(list(map(Path, paths)), store, several=several):
        for name, score in _rows(path):
            if (clip := _find(name, clips)) is None:
                unknown.append(name)
            elif scores.setdefault(clip, score) != score:
                raise TrainError(f"{path} gives {clip_name(clip)} a second score. Give one system's scores at a time.")
    if not scores:
        example = clip_name(store.clips()[0], store.layout)
        raise TrainError(f"No line of {', '.join(paths)} names a clip of {store.location}, as in: {example},1.5")
    if unknown:
        log.warning("Ignoring %d scores that name no clip of %s, such as %s.", len(unknown), store.location, unknown[0])
    return scores
