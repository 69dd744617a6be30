"""Which of a store's clips the arrays of ``from_arrays`` belong to, and which are new. Every function is pure."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import count, islice
from typing import Any

from featstore.datasets.recording import Clip
from featstore.errors import StoreError, UsageError
from featstore.internal.names import DEFAULT_ID
from featstore.store.table import ARRAYS, Table

Fields = Mapping[str, Any]  # of a clip, as far as they were given
_Match = int | str  # a clip's position in the table, or a new clip's name
_CARRIED = ("id", "label", "group", "snr", "domain", "attributes")


def _name(clip: Clip) -> str:
    """As a run's tables spell it."""
    return clip.path if clip.window is None else f"{clip.path}@{clip.start:g}s"


def _by_position(path: str, clips: Sequence[Clip], described: Sequence[Fields]) -> list[_Match]:
    ids = [fields.get("id") for fields in described]
    wanted = set(ids)
    own = [position for position, clip in enumerate(clips) if None in wanted or clip.id in wanted]
    if not own:
        taken = {clip.path for clip in clips}
        return list(islice((name for name in map(str, count(len(clips))) if name not in taken), len(ids)))
    if len(own) != len(ids) or any(id_ not in (None, clips[at].id) for id_, at in zip(ids, own, strict=True)):
        raise StoreError(
            f"These {len(ids):,} arrays are for other clips than the {len(own):,} in {path}. "
            "Say which with names=, or use another location."
        )
    return list(own)


def _by_name(path: str, clips: Sequence[Clip], names: Sequence[Any], described: Sequence[Fields]) -> Iterator[_Match]:
    known = defaultdict(list)
    for position, clip in enumerate(clips):
        known[_name(clip)].append(position)
    for given, fields in zip(names, described, strict=True):
        name, id_ = (_name(given), given.id) if isinstance(given, Clip) else (str(given), fields.get("id"))
        found = [position for position in known[name] if id_ in (None, clips[position].id)]
        if len(found) > 1:
            raise StoreError(f"{path} has {len(found)} clips called '{name}'. Say which with ids=.")
        yield found[0] if found else name


def _described(clip: Clip, fields: Fields) -> Clip:
    return clip._replace(**{name: value for name, value in fields.items() if value or name not in ("id", "group")})


def _new(name: str, given: Any) -> Clip:
    """A clip of another store brings its description along."""
    clip = Clip(DEFAULT_ID, name, "normal", "train", name, content=name)
    if not isinstance(given, Clip):
        return clip
    return clip._replace(listed_split=given.split, **{field: getattr(given, field) for field in _CARRIED})


def _check_unchanged(path: str, clip: Clip, fields: Fields) -> None:
    for name, value in fields.items():
        if value != (held := getattr(clip, name := name.removeprefix("listed_"))):
            raise StoreError(
                f"{path} was built from audio, whose layout gives {clip.path} the {name} {held}, not {value}. "
                "Check the order of the arrays, or leave that out."
            )


def placed(
    path: str, table: Table, names: Sequence[Any] | None, described: Sequence[Fields]
) -> tuple[list[Clip], list[Clip]]:
    """The store's clips as they will be, and among them each array's own."""
    listed = list(table.clips)
    found = _by_position(path, listed, described) if names is None else [*_by_name(path, listed, names, described)]
    clips: dict[tuple[str, str], Clip] = {}
    for match, given, fields in zip(found, names or found, described, strict=True):
        if table.layout != ARRAYS:
            if isinstance(match, str):
                example = f" Its clips have names such as {_name(listed[0])}." if listed else ""
                raise StoreError(f"{path} was built from audio, and has no clip '{match}'.{example}")
            _check_unchanged(path, clip := listed[match], fields)
        elif isinstance(match, str):
            listed.append(clip := _described(_new(match, given), fields))
        else:
            listed[match] = clip = _described(listed[match], {**fields, "id": None})
        if (clip.id, _name(clip)) in clips or not clip.path:
            raise UsageError(f"Each array needs a name of its own, but '{_name(clip)}' is empty or is given twice.")
        clips[clip.id, _name(clip)] = clip
    return listed, list(clips.values())
