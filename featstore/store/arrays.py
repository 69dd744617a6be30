"""``featstore.from_arrays``: a store of features that were computed elsewhere."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import PurePath
from typing import Any

import numpy as np

from featstore.datasets import splits as split_rules
from featstore.datasets.recording import DEFAULT_ID, LABEL_HELP, LABELS, SPLITS, Clip, check_name
from featstore.errors import StoreError, UsageError
from featstore.features.recipes import Recipe
from featstore.store import chunks, upkeep
from featstore.store.chunks import Rows
from featstore.store.reader import Store
from featstore.store.table import Table
from featstore.store.writer import writing

LAYOUT = "arrays"


def _matrices(arrays: Iterable[Any]) -> tuple[list[Rows], bool]:
    values: list[Rows] = []
    for position, array in enumerate(arrays):
        with np.errstate(over="ignore"):
            value = np.asarray(array.detach().float().cpu().numpy() if hasattr(array, "detach") else array, np.float32)
        first = values[0] if values else value
        if value.ndim not in (1, 2) or not value.size or (value.ndim, value.shape[-1]) != (first.ndim, first.shape[-1]):
            raise UsageError(
                f"Array {position} has shape {value.shape}. Give a vector, or a (frames, bins) matrix, per clip, "
                f"all as wide as the first: {first.shape}."
            )
        if not np.isfinite(value).all():
            raise UsageError(f"Array {position} holds NaN or infinite values.")
        values.append(value)
    if not values:
        raise UsageError("There are no arrays to store.")
    return [np.ascontiguousarray(np.atleast_2d(value)) for value in values], values[0].ndim == 1


def _column(name: str, given: Iterable[Any] | None, count: int, default: Any) -> list[Any]:
    cells = [default] * count if given is None else [given] * count if isinstance(given, str) else list(given)
    if len(cells) != count:
        raise UsageError(f"There are {count} arrays but {len(cells)} {name}.")
    if any(np.ndim(cell) for cell in cells):
        raise UsageError(f"{name} must hold one value per array, not a row of them.")
    return [cell.item() if hasattr(cell, "item") else cell for cell in cells]


def _words(cells: list[Any], words: dict[str, Any], choices: str) -> list[Any]:
    spelt = [None if cell is None else str(int(cell) if cell in (0, 1) else cell).lower() for cell in cells]
    if unknown := [word for word in spelt if word is not None and word not in words]:
        raise UsageError(f"'{unknown[0]}' is not one of {choices}, or None.")
    return [word and words[word] for word in spelt]


def from_arrays(
    location: str | os.PathLike[str],
    feature: str,
    arrays: Iterable[Any],
    *,
    ids: Sequence[str] | None = None,
    labels: Sequence[str | int | None] | None = None,
    splits: Sequence[str | None] | None = None,
    groups: Sequence[str] | None = None,
) -> Store:
    """Store a vector, or a (frames, bins) matrix, per clip. The clips are named by position: ``0``, ``1``, ...

    By default they are normal clips of ``id_00``, each its own group. Calling it again replaces the feature, or adds
    another to the same clips; IDs, labels, splits and groups that are left out then stay as they were.

    Raises:
        UsageError: The arrays or their descriptions do not fit together.
        StoreError: The store was built from audio, or holds other features for other clips.
    """
    if not re.fullmatch(r"[A-Za-z0-9][\w-]{0,63}", feature):
        raise UsageError(f"'{feature}' cannot name a feature. Use up to 64 letters, digits, '-' and '_'.")
    values, vector = _matrices(arrays)
    path, count = os.fspath(location), len(values)
    with writing(path, Table(PurePath(path).name.removesuffix(".zarr"), LAYOUT)) as writer:
        table = writer.table
        if table.layout != LAYOUT:
            raise StoreError(f"{path} was built from audio. Store the arrays in another location.")
        before = table.clips if len(table.clips) == count else []

        def described(name: str, given: Iterable[Any] | None, attribute: str, default: Any) -> list[Any]:
            kept = [getattr(clip, attribute) for clip in before] if before else None
            return _column(name, kept if given is None else given, count, default)

        columns = zip(
            [check_name("an ID", str(id_)) for id_ in described("ids", ids, "id", DEFAULT_ID)],
            _words(described("labels", labels, "label", "normal"), LABELS, f"the labels ({LABEL_HELP})"),
            _words(described("splits", splits, "listed_split", None), SPLITS, "the splits (train, test)"),
            described("groups", groups, "group", None),
            strict=True,
        )
        clips = [
            Clip(id_, str(i), label, "train", str(i if group is None else group), content=str(i), listed_split=split)
            for i, (id_, label, split, group) in enumerate(columns)
        ]
        others = [name for name in table.arrays() if name != feature]
        if others and [clip.id for clip in clips] != [clip.id for clip in table.clips]:
            raise StoreError(f"{path} holds {', '.join(others)} for other clips or IDs. Use another location.")

        # Readers that are still open tell the new values from the old by this digest.
        digest = hash(tuple(map(chunks.checksum, values))) & (1 << 48) - 1
        if writer.exists:
            upkeep.find_damage(writer)
            upkeep.finish(writer)
        array = writer.add_column(Recipe.of_arrays(feature, digest, vector=vector), staged=True)
        for clip, value in sorted(zip(clips, values, strict=True), key=lambda pair: pair[0].id):
            writer.put(array, (clip.id, clip.content), value)
        writer.publish(array)
        table.clips = split_rules.assign(clips, balanced=False)
        upkeep.finish(writer)
    return Store(writer.path)
