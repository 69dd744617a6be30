"""Reading other programs' score files, and finding the clips that they name."""

import csv
import io
import logging
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from charset_normalizer import from_bytes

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


def _cells(path: Path) -> list[tuple[int, list[str]]]:
    """The numbered rows that are not empty. A comma divides cells only if no tab or semicolon does."""
    text = str(from_bytes(path.read_bytes(), threshold=1, cp_isolation=["utf_8", "utf_16", "cp1252"]).best() or "")
    last = text.strip().rpartition("\n")[2]
    delimiter = next((each for each in "\t;" if each in last), ",")
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        return [(reader.line_num, cells) for row in reader if any(cells := [cell.strip() for cell in row])]
    except csv.Error as error:
        raise TrainError(f"{path} is no CSV file ({error}). It must hold name,score on each line.") from None


def _number(cell: str) -> float | None:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return None


def _columns(path: Path, header: list[str]) -> tuple[int, int]:
    """Those of the name and the score. Under a wider header, the second may well hold labels."""
    named = [at for at, cell in enumerate(header) if cell]  # pandas leaves its index without a name
    scores = [at for at in named if "score" in header[at].lower()]
    if len(named) > 2 and len(scores) != 1:
        raise TrainError(f"{path} has the columns {', '.join(header)}. Exactly one must have 'score' in its name.")
    if len(named) < 2:
        return 0, 1
    score = scores[-1] if scores else named[1]
    return next(at for at in named if at != score), score


def _rows(path: Path) -> Iterator[tuple[str, float]]:
    """Names and scores. Lines above the first that holds a number are a title and a header."""
    rows = _cells(path)
    first = next((at for at, (_, row) in enumerate(rows) if any(_number(cell) is not None for cell in row)), 0)
    name_at, score_at = _columns(path, rows[first - 1][1] if first else [])
    for number, row in rows[first:]:
        score = _number(row[score_at]) if max(name_at, score_at) < len(row) else None
        if score is None or not math.isfinite(score):
            raise TrainError(f"Line {number} of {path} is '{','.join(row)[:80]}', but must be name,score.")
        yield row[name_at].removeprefix("'").replace("\\", "/"), score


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
