"""``featstore.from_arrays``: features that were computed elsewhere, for new clips or for those that a store has."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import Any

import numpy as np

from featstore.datasets import splits as split_rules
from featstore.datasets.recording import LABEL_HELP, LABELS, SPLITS, Clip, check_name
from featstore.errors import StoreError, UsageError
from featstore.features.own import check_feature_name
from featstore.features.recipes import Recipe
from featstore.store import matching, upkeep
from featstore.store.chunks import Rows
from featstore.store.reader import Store
from featstore.store.table import ARRAYS, Table, ValueKey
from featstore.store.writer import Writer, writing


def _values(arrays: Iterable[Any]) -> list[Rows]:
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
    return values


def _cells(name: str, given: Iterable[Any], count: int) -> list[Any]:
    cells = [given] * count if isinstance(given, str) else list(given)
    if len(cells) != count:
        raise UsageError(f"There are {count} arrays but {len(cells)} {name}.")
    if any(not isinstance(cell, Clip) and np.ndim(cell) for cell in cells):
        raise UsageError(f"{name} must hold one value per array, not a row of them.")
    return [cell.item() if hasattr(cell, "item") else cell for cell in cells]


def _word(cell: Any, words: Mapping[str, str], choices: str) -> str:
    if (spelt := str(int(cell) if cell in (0, 1) else cell).lower()) not in words:
        raise UsageError(f"'{spelt}' is not one of {choices}, or None.")
    return words[spelt]


def _attributes(cell: Any) -> str:
    """As DCASE's file names spell them: speed_1_mic_2."""
    return "_".join(f"{key}_{value}" for key, value in cell.items()) if isinstance(cell, Mapping) else str(cell)


# Each argument's field of a clip, and how a cell other than None is read.
_FIELDS: dict[str, tuple[str, Any]] = {
    "ids": ("id", lambda cell: check_name("an ID", str(cell))),
    "labels": ("label", lambda cell: _word(cell, LABELS, f"the labels ({LABEL_HELP})")),
    "splits": ("listed_split", lambda cell: _word(cell, SPLITS, "the splits (train, test)")),
    "groups": ("group", str),
    "domains": ("domain", lambda cell: _word(cell, {d: d for d in ("source", "target")}, "source, target")),
    "attributes": ("attributes", _attributes),
}


def _descriptions(count: int, **columns: Iterable[Any] | None) -> list[dict[str, Any]]:
    """For each array, the fields of its clip that were given."""
    described: list[dict[str, Any]] = [{} for _ in range(count)]
    for name, (field, read) in _FIELDS.items():
        if (given := columns[name]) is not None:
            for fields, cell in zip(described, _cells(name, given, count), strict=True):
                fields[field] = None if cell is None else read(cell)
    return described


def _by_key(clips: Sequence[Clip], values: Sequence[Rows]) -> dict[ValueKey, Rows]:
    """Clips of one ID with the same audio share a value."""
    keyed: dict[ValueKey, Rows] = {}
    for clip, value in sorted(zip(clips, values, strict=True), key=lambda pair: pair[0].id):
        kept = keyed.setdefault((clip.id, clip.content), value)
        if kept is not value and not (kept.shape == value.shape and np.allclose(kept, value, 1e-3, 1e-3 * kept.std())):
            raise UsageError(f"{clip.path} has the same audio as another clip of {clip.id}, but another array.")
    return keyed


def _write(writer: Writer, feature: str, values: Mapping[ValueKey, Rows]) -> None:
    """Add to the feature's array or, if every value is replaced and so the width may change, fill a new one."""
    table = writer.table
    array = table.arrays().get(feature)
    if array is None or table.columns[array].extents.keys() <= values.keys():
        array = writer.add_column(Recipe.of_arrays(feature), staged=True)
    for key, value in values.items():
        writer.put(array, key, value)
    writer.publish(array)
    # Runs, and readers that are still open, tell the new values from the old by this digest.
    column = table.columns[array]
    digest = hash(tuple(checksum for *_, checksum in column.extents.values())) & (1 << 48) - 1
    column.recipe = replace(column.recipe, params={"digest": digest})


def from_arrays(
    location: str | os.PathLike[str],
    feature: str,
    arrays: Iterable[Any],
    *,
    names: Sequence[str | Clip] | None = None,
    ids: Sequence[str] | None = None,
    labels: Sequence[str | int | None] | None = None,
    splits: Sequence[str | None] | None = None,
    groups: Sequence[str] | None = None,
    domains: Sequence[str | None] | None = None,
    attributes: Sequence[str | Mapping[str, Any] | None] | None = None,
) -> Store:
    """Store a vector, or a (frames, bins) matrix, per clip. No other clip, and no other feature, is changed.

    ``names`` says which clips the arrays belong to, by path or as the store's own ``Clip``s. A new name adds a clip,
    unless the store was built from audio. Without ``names``, the arrays stand for all the clips that the store has
    (of these ``ids``), in their order; if it has none, they are new clips, named by number.

    Each other keyword takes a value per array, or one text for all. What is left out stays as it was, and new clips
    are normal clips of ``id_00``, each its own group.

    Raises:
        UsageError: The arrays or their descriptions do not fit together.
        StoreError: They do not fit the store's clips, or its feature of this name.
    """
    check_feature_name(feature)
    values, path = _values(arrays), os.fspath(location)
    named = None if names is None else _cells("names", names, len(values))
    described = _descriptions(
        len(values), ids=ids, labels=labels, splits=splits, groups=groups, domains=domains, attributes=attributes
    )
    with writing(path, Table(PurePath(path).name.removesuffix(".zarr"), ARRAYS)) as writer:
        table = writer.table
        if table.layout != ARRAYS and table.unfinished:
            raise StoreError(f"The build of {path} is unfinished. Finish it with featstore build.")
        if feature in table.arrays() and table.columns[table.arrays()[feature]].recipe.from_audio:
            raise StoreError(f"{path} has a '{feature}' that was built from audio. Give the arrays another name.")
        listed, clips = matching.placed(path, table, named, described)
        keyed = _by_key(clips, values)
        if writer.exists:
            upkeep.find_damage(writer)
            upkeep.finish(writer)
        _write(writer, feature, keyed)
        if table.layout == ARRAYS:
            table.clips = split_rules.assign(listed, balanced=False)
        upkeep.finish(writer)
    return Store(writer.path)
