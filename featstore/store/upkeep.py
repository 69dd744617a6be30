"""Finding damaged chunks, and reclaiming the space of values that no clip uses."""

import re
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress

from featstore.errors import DamagedError
from featstore.store import chunks
from featstore.store.places import Place
from featstore.store.table import DRAFTS, RECORD, Column, Table, ValueKey
from featstore.store.values import ValueReader
from featstore.store.writer import Writer

_CHEAP_BYTES = 1 << 24  # a hole is closed at once if no more than this has to move
_CHUNK = re.compile(r"c\.(\d+)\.0")
_PARTIAL = re.compile(r"\.(zarr\.json|c\.\d+\.0)\.partial")


def _by_id(column: Column) -> dict[str, list[ValueKey]]:
    """Each ID's values in the order of their rows."""
    keys = defaultdict(list)
    for key in sorted(column.extents, key=column.extents.__getitem__):
        keys[key[0]].append(key)
    return keys


def _unreadable(
    table: Table, values: ValueReader, suspects: dict[tuple[str, str], Container[int]]
) -> Iterator[tuple[str, ValueKey, DamagedError]]:
    """The values that cannot be read, with their array. ``suspects`` are the chunks to look in, per ID and array."""
    for array, column in table.columns.items():
        for id_, keys in _by_id(column).items():
            wanted = suspects.get((id_, array), ())
            for key in keys if wanted else ():
                start, rows, _ = extent = column.extents[key]
                if any(index in wanted for index in chunks.spanned(start, rows, column.chunk_rows)):
                    try:
                        values.value(id_, array, column, extent)
                    except DamagedError as error:
                        yield array, key, error


def flag(place: Place, damaged: Iterable[str]) -> None:
    """Touch chunks, so that the next build reads them and finds the damage for itself."""
    for chunk in damaged:
        with suppress(OSError):
            place.touch(chunk)


def find_damage(writer: Writer, *, remember: bool = True) -> set[tuple[str, ValueKey]]:
    """The values that need repair. Reads only the chunks that are missing, touched since the commit, or known bad.

    With ``remember``, chunks that prove intact are not read again.
    """
    if not writer.exists:
        return set()
    table, files = writer.table, writer.place.files()
    trusted = {key for key, changed in files.items() if changed < files[RECORD]}.difference(table.damaged)
    suspects: dict[tuple[str, str], Container[int]] = {}
    for array, column in table.columns.items():
        for id_, end in column.ends().items():
            every = chunks.spanned(0, end, column.chunk_rows)
            if doubted := {index for index in every if chunks.key(id_, array, index) not in trusted}:
                suspects[id_, array] = doubted
    found = list(_unreadable(table, writer.values, suspects)) if suspects else []
    table.damaged = sorted({chunk for *_, error in found for chunk in error.chunks})
    if remember and suspects and not found:
        writer.place.touch(RECORD)  # a copied store is read through once, not at every build
    return {(array, key) for array, key, _ in found}


def _move(writer: Writer, keys: list[ValueKey], source: str, target: str, row: int) -> None:
    writer.seek(keys[0][0], target, row)
    for key in keys:
        writer.put(target, key, writer.get(source, key))


def _above_hole(column: Column, keys: list[ValueKey], *, force: bool) -> tuple[int, list[ValueKey]]:
    """The first unused row of one ID's array, and the values above it if moving them down is worth it."""
    hole = settled = 0
    while settled < len(keys) and column.extents[keys[settled]][0] == hole:
        hole += column.extents[keys[settled]][1]
        settled += 1
    rows, end = sum(column.extents[key][1] for key in keys[settled:]), sum(column.extents[keys[-1]][:2])
    worth_it = force or end - hole - rows > chunks.MOST_UNUSED * end or rows * column.width * 4 <= _CHEAP_BYTES
    return hole, keys[settled:] if worth_it else []


def _compact(writer: Writer, array: str, holes: list[tuple[int, list[ValueKey]]]) -> None:
    """Move each ID's values down into its hole. All IDs share the two commits, since each writes the whole table."""
    extents, size = writer.table.columns[array].extents, writer.table.columns[array].chunk_rows
    for hole, keys in holes:
        if -(-(hole + sum(extents[key][1] for key in keys)) // size) * size > extents[keys[0]][0]:
            # They would land on themselves, so they go by way of the free rows at the end.
            _move(writer, keys, array, array, -(-sum(extents[keys[-1]][:2]) // size) * size)
    writer.commit()
    for hole, keys in holes:
        _move(writer, keys, array, array, hole)
    writer.commit()


def sweep(writer: Writer) -> None:
    """Delete those of our files that the commit does not refer to. Someone else's groups and arrays stay."""
    used = {}  # the number of chunks, by array
    for array, column in writer.table.columns.items():
        for id_, end in column.ends().items():
            writer.describe(id_, array, end)
            used[f"{id_}/{array}"] = -(-end // column.chunk_rows)
    folders = defaultdict(set)
    for folder, _, name in (key.rpartition("/") for key in writer.place.files()):
        folders[folder].add(name)
    doomed, occupied = [f"{DRAFTS}/{name}" for name in folders.pop(DRAFTS, ())], set()
    for folder, names in sorted(folders.items(), reverse=True):  # each after those inside it
        unused = {name for name in names if _PARTIAL.fullmatch(name)}
        if folder in used:
            unused |= {name for name in names if (match := _CHUNK.fullmatch(name)) and int(match[1]) >= used[folder]}
        elif folder and folder not in occupied and (writer.owns(folder) if RECORD in names else folder.count("/") == 1):
            unused |= {name for name in names if name == RECORD or _CHUNK.fullmatch(name)}
        doomed += [f"{folder}/{name}".lstrip("/") for name in sorted(unused)]  # the metadata last
        if names - unused:
            occupied.add(folder.partition("/")[0])
    writer.remove(doomed)


def finish(writer: Writer) -> None:
    """Commit, then leave each feature in the array of its own name, densely packed, with nothing else on disk."""
    table = writer.table
    table.unfinished = False
    live = {(clip.id, clip.content) for clip in table.clips + table.set_aside}
    for column in table.columns.values():
        column.extents = {key: extent for key, extent in column.extents.items() if key in live}
    writer.commit()

    hurt = {(id_, array) for id_, array, _ in (chunk.split("/") for chunk in table.damaged)}
    everywhere: dict[tuple[str, str], Container[int]] = dict.fromkeys(hurt, range(1 << 62))
    beyond_repair = list(_unreadable(table, writer.values, everywhere)) if hurt else []
    stuck = {(key[0], array) for array, key, _ in beyond_repair}
    try:
        for array, column in list(table.columns.items()):
            if array != column.recipe.name and not any(array == name for _, name in stuck):
                home = writer.add_column(column.recipe, staged=True)
                for keys in _by_id(column).values():
                    _move(writer, keys, array, home, 0)
                writer.publish(home)
                writer.commit()
            else:
                movable = {id_: keys for id_, keys in _by_id(column).items() if (id_, array) not in stuck}
                holes = [_above_hole(column, keys, force=(id_, array) in hurt) for id_, keys in movable.items()]
                if holes := [(hole, keys) for hole, keys in holes if keys]:
                    _compact(writer, array, holes)
    except DamagedError as error:  # decay that no timestamp showed
        flag(writer.place, error.chunks)
        raise
    if hurt:
        table.damaged = sorted({chunk for *_, error in beyond_repair for chunk in error.chunks})
        writer.commit()
    sweep(writer)
