"""A CSV that lists recordings: ``path``, and optionally ``machine``, ``id``, ``label``, ``split`` and ``group``."""

import csv
import io
import posixpath
import re
from collections.abc import Mapping
from pathlib import Path

from featstore.audio.files import loose_file
from featstore.datasets.recording import LABEL_HELP, LABELS, SPLITS, Recording
from featstore.errors import FeatstoreError
from featstore.internal.names import DEFAULT_ID

NAME = "manifest.csv"
_COLUMNS = ("path", "machine", "id", "label", "split", "group")
# If a column of labels under another name were ignored, every fault would count as normal.
_LABEL_LIKE = re.compile(
    r"labels|.*[ _-]label|label[ _-].*|class|condition|status|state|target|.*(anomal|fault|defect).*"
)


def locate(root: Path) -> Path:
    """The manifest that ``root`` is, or holds."""
    if root.is_file():
        return root
    found = [path for path in root.glob("*") if path.suffix.lower() == ".csv" and not path.name.startswith(".")]
    found = [path for path in found if path.name.lower() == NAME] or found
    if len(found) != 1:
        raise FeatstoreError(f"There is no {NAME} at {root}. Point --root at the CSV file.")
    return found[0]


def _rows(manifest: Path) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """The header and the numbered rows below it. The header is the first row with a cell that says 'path'."""
    from charset_normalizer import from_path

    text = str(from_path(manifest, threshold=1, cp_isolation=["utf_8", "utf_16", "cp1252"]).best() or "")
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        try:
            rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        except csv.Error:
            continue
        for index, (_, row) in enumerate(rows):
            if "path" in (header := [cell.lower() for cell in row]):
                return header, rows[index + 1 :]
    raise FeatstoreError(f"{manifest} is not a CSV with a column named 'path'. Columns: {', '.join(_COLUMNS)}.")


def _word[T](cell: str, words: Mapping[str, T], where: str, choices: str) -> T | None:
    word = re.sub(r"^([01])[.,]0+$", r"\1", cell.lower())
    if word and word not in words:
        raise FeatstoreError(f"{where}: '{cell}' is not one of {choices}.")
    return words.get(word)


def _check_header(manifest: Path, header: list[str], rows: list[tuple[int, list[str]]]) -> None:
    for column, name in enumerate(header):
        if name in _COLUMNS:
            if header.count(name) > 1:
                raise FeatstoreError(f"{manifest} has two columns named '{name}'. Remove one.")
        elif "label" not in header:
            words = {cells[column].lower() for _, cells in rows if column < len(cells)} - {"", name}
            marks_faults = words <= LABELS.keys() and any(LABELS[word] == "anomaly" for word in words)
            if marks_faults or _LABEL_LIKE.fullmatch(name):
                raise FeatstoreError(f"{manifest} has a column '{name}' but none named 'label'. Rename it, or add one.")


def read(manifest: Path) -> list[Recording]:
    header, rows = _rows(manifest)
    _check_header(manifest, header, rows)
    recordings: dict[str, Recording] = {}
    spellings: dict[tuple[str, str], str | None] = {}
    for line, cells in rows:
        if not any(cells) or [cell.lower() for cell in cells] == header:
            continue
        where, row = f"{manifest}, line {line}", dict(zip(header, cells, strict=False))
        if any(cells[len(header) :]):
            raise FeatstoreError(f"{where} has more cells than the header. Put quotes around the path.")
        if not row.get("path"):
            raise FeatstoreError(f"{where} has no path.")
        path = posixpath.normpath(row["path"].replace("\\", "/"))
        # Names that differ only in case are one machine, or one ID, and keep their first spelling.
        machine, id_ = (spellings.setdefault((k, row.get(k, "").lower()), row.get(k)) for k in ("machine", "id"))
        recording = Recording(
            (loose_file(path, str(manifest.parent / path)),),
            machine or None,
            id_ or DEFAULT_ID,
            _word(row.get("label", ""), LABELS, where, f"the labels ({LABEL_HELP})") if "label" in header else "normal",
            _word(row.get("split", ""), SPLITS, where, "the splits (train, test)"),
            row.get("group") or None,
        )
        if recordings.setdefault(path, recording) != recording:
            raise FeatstoreError(f"{where} lists {path} again, differently. Keep one of the rows.")
    listed = sorted(recordings.values(), key=lambda recording: recording.path)
    if len({recording.machine is None for recording in listed}) > 1:
        blank = next(recording.path for recording in listed if recording.machine is None)
        raise FeatstoreError(f"{manifest} names no machine for {blank}, though it does for other files. Fill it in.")
    return listed
