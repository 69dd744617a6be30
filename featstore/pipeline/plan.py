"""From a store's table, the recordings and a request to the plan of a build. Planning changes nothing."""

import re
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace

from featstore.datasets import Dataset
from featstore.datasets.recording import Clip, Recording
from featstore.errors import FeatstoreError, StoreError
from featstore.features.recipes import Recipe, parameters_of
from featstore.pipeline import inventory, survey
from featstore.pipeline.inventory import Inventory, Name, by_name, describe, name_of, stamp_of
from featstore.pipeline.request import Request
from featstore.store.table import ARRAYS, Settings, Table, ValueKey


@dataclass(frozen=True)
class Plan:
    dataset: Dataset
    request: Request
    settings: Settings
    recipes: list[Recipe]
    previous: list[str]  # if the settings change, the options that would keep them
    intact: dict[str, frozenset[ValueKey]]  # by feature, the values that need no computing
    listed: list[Clip]  # the store's clips before the build, less any that are known to be superseded
    set_aside: list[Clip]
    known: dict[Name, list[Clip]]  # the clips of unchanged recordings, and of those outside --snr
    read: list[Recording]
    cached: int  # clips of the recordings that are not read
    files: dict[str, int]  # how many recordings are new, changed, incomplete and unchanged
    expected: Inventory | None = None  # only if the audio was read in advance

    @property
    def replaces_values(self) -> bool:
        """Whether a feature is recomputed. Another window only cuts the recordings anew."""
        return any(not option.startswith("--window") for option in self.previous)


def cannot_recompute(path: str, previous: Sequence[str], clips: Sequence[Clip]) -> FeatstoreError:
    return FeatstoreError(
        f"The settings have changed, but {len(clips):,} clips of {path} cannot be recomputed: their audio is missing, "
        f"unusable or outside --snr (such as {clips[0].path}). "
        f"Go back with {' '.join(previous)}, choose another --out, or drop missing clips with --prune."
    )


def _check_root(path: str, table: Table, dataset: Dataset, changed: Sequence[Recording]) -> None:
    """Under a new root or layout, the recordings must be the same audio, or new IDs or SNRs of the same data set."""
    if dataset.root in table.roots and dataset.layout == table.layout:
        return
    units, kinds = {name_of(clip)[:2] for clip in table.clips}, {re.sub(r"\d+", "", clip.id) for clip in table.clips}
    extends = all((r.id, r.snr) not in units and re.sub(r"\d+", "", r.id) in kinds for r in changed)
    if extends and dataset.layout == table.layout:
        return
    if not survey.holds_any(changed, table.settings.window, {clip.content for clip in table.clips}):
        raise FeatstoreError(
            f"{path} holds other recordings ({table.layout}, from {table.roots[-1]}) than those now in {dataset.root}. "
            "Choose another --out, add them under that root with new names, or replace the store's clips with --prune."
        )


def _check_depth(path: str, table: Table, dataset: Dataset) -> None:
    """A folder's IDs and labels come from the path below the root, so a deeper root would misread its clips."""
    if dataset.layout == "folder" and dataset.root.startswith(f"{table.roots[-1]}/"):
        raise FeatstoreError(
            f"{dataset.root} is only a part of {table.roots[-1]}, which {path} was built from. Use that --root, "
            "choose another --out, or replace the store's clips with --prune."
        )


def _previous_options(table: Table, settings: Settings, recipes: Sequence[Recipe]) -> list[str]:
    """How the stored values differ from those wanted, as the options that would keep them."""
    options = []
    if table.clips and table.settings.window != settings.window:
        options.append(f"--window {table.settings.window or 0:g}")
    stored = {name: table.columns[array].recipe for name, array in table.arrays().items()}
    for new in recipes:
        old = stored.get(new.name, new)
        options += [f"--sr {old.sr}"] * (old.sr != new.sr) + [f"--channel {old.channel}"] * (old.channel != new.channel)
        before, wanted = old.all_params, new.all_params
        changed = [key for key, value in before.items() if value != wanted.get(key)]
        options += [f"--set {new.name}.{key}={before[key]}" for key in changed if key in parameters_of(new.name)]
        if (old.version, old.code) != (new.version, new.code):
            options.append(f"the previous code of '{new.name}'" if new.code else "the previous featstore")
    return list(dict.fromkeys(options))


def _check_window(path: str, table: Table, settings: Settings, recipes: Sequence[Recipe]) -> None:
    """Clips that are cut anew lose the values that this build cannot compute."""
    if table.settings.window != settings.window and (left := table.arrays().keys() - {r.name for r in recipes}):
        raise FeatstoreError(
            f"Another --window would cost {path} the values of '{min(left)}', which this build cannot compute. "
            "Name its code with --features, choose another --out, or give them up with --prune."
        )


def _intact(table: Table, recipe: Recipe, damaged: Container[tuple[str, ValueKey]]) -> frozenset[ValueKey]:
    array = table.array_of(recipe)
    return (
        frozenset(key for key in table.columns[array].extents if (array, key) not in damaged) if array else frozenset()
    )


def _is_unchanged(recording: Recording, clips: Sequence[Clip] | None, settings: Settings) -> bool:
    """Whether these are all the recording's clips, cut under ``settings``. Format 1 did not note their source."""
    return bool(clips and clips[0].source and clips[0].stamp == stamp_of(recording, settings))


def _compare(
    table: Table, recordings: Sequence[Recording], settings: Settings
) -> tuple[dict[Name, list[Clip]], list[Recording], list[Recording]]:
    """The store's clips by recording; the recordings that are unchanged; and those that are new or changed."""
    stored, set_aside = by_name(table.clips), by_name(table.set_aside)
    unchanged: list[Recording] = []
    changed: list[Recording] = []
    for recording in recordings:
        inventory.group_of(recording, settings)  # a pattern that does not fit stops the build before it starts
        clips = stored.get(name := name_of(recording))
        if recording.files[0].stamp is None and clips:  # the file is gone, but a manifest still describes it
            described = describe(recording, clips, clips[0].stamp, settings)
            stored[name] = [clip._replace(archived=clips[0].archived) for clip in described]
        elif recording.files[0].stamp or name not in set_aside:
            (unchanged if _is_unchanged(recording, clips, settings) else changed).append(recording)
    return stored, unchanged, changed


def _with_forecast(plan: Plan, before: Settings) -> Plan:
    """Read the changed recordings in advance, cut as the store cut them, to know which clips will be lost."""
    stored = by_name(plan.listed)
    found = {
        name: [clip._replace(archived=False) for clip in stored[name]]
        for recording in plan.read
        if _is_unchanged(recording, stored.get(name := name_of(recording)), before)
    }
    found |= survey.clips_of([recording for recording in plan.read if name_of(recording) not in found], before.window)
    # Clips that will be cut anew are then known by their source.
    sources = {clip.content: clip.source for clips in found.values() for clip in clips}
    listed = [clip._replace(source=sources.get(clip.content, clip.source)) for clip in plan.listed]
    # Superseded clips can be recognised only while the old and the new are cut alike.
    set_aside = inventory.settle(listed, plan.set_aside, plan.known | found, final=False).set_aside
    leaving = {clip.content for clip in set_aside}
    listed = [clip for clip in listed if clip.content not in leaving]
    expected = inventory.settle(listed, set_aside, plan.known | found)
    return replace(plan, listed=listed, set_aside=set_aside, expected=expected)


def make_plan(
    path: str,
    table: Table,
    damaged: Container[tuple[str, ValueKey]],
    dataset: Dataset,
    recordings: Sequence[Recording],
    request: Request,
) -> Plan:
    """The plan for the store at ``path``, whose ``damaged`` values are given by array and key.

    Raises:
        FeatstoreError: The recordings do not belong in this store, or new settings would cost it clips that are in use.
    """
    if table.layout == ARRAYS:
        raise StoreError(f"{path} was made by from_arrays. Choose another --out.")
    settings = request.settings(table.settings)
    stored, unchanged, changed = _compare(table, recordings, settings)
    if table.clips and not request.prune:
        _check_depth(path, table, dataset)
        if not unchanged:
            _check_root(path, table, dataset, changed)
    if isinstance(request.channel, int):
        survey.check_channel(changed, request.channel)

    example = f"With --sr, {table.machine}"
    if not settings.resample:
        rate, example = survey.common_rate(changed, settings.sr if unchanged else None)
        # Without one readable file any rate will do: each is about to be skipped and named.
        settings = replace(settings, sr=rate or settings.sr or 48_000)
    recipes = request.recipes(table, settings, example)
    if not request.prune:
        _check_window(path, table, settings, recipes)
    previous = _previous_options(table, settings, recipes)
    other_snrs = {name: clips for name, clips in stored.items() if request.snr not in (None, name[1])}
    if previous and other_snrs:
        raise cannot_recompute(path, previous, [clip for clips in other_snrs.values() for clip in clips])

    intact = {recipe.name: _intact(table, recipe, damaged) for recipe in recipes}
    complete = frozenset.intersection(*intact.values())
    known = {name_of(r): describe(r, stored[name_of(r)], stamp_of(r, settings), settings) for r in unchanged}
    incomplete = [r for r in unchanged if not complete.issuperset([(c.id, c.content) for c in known[name_of(r)]])]
    new = sum(name_of(recording) not in stored for recording in changed)
    files = {"new": new, "changed": len(changed) - new, "incomplete": len(incomplete)}
    plan = Plan(
        dataset=dataset,
        request=request,
        settings=settings,
        recipes=recipes,
        previous=previous,
        intact=intact,
        listed=[clip for clips in stored.values() for clip in clips],
        set_aside=table.set_aside,
        known=known | other_snrs,
        read=sorted(incomplete + changed, key=lambda recording: recording.id),  # each array is written in one go
        cached=sum(map(len, known.values())) - sum(len(known[name_of(r)]) for r in incomplete),
        files={**files, "unchanged": len(unchanged) - len(incomplete)},
    )
    if previous or (request.dry_run and (table.set_aside or stored.keys() - plan.known.keys())):
        plan = _with_forecast(plan, table.settings)
    if previous and plan.expected and plan.expected.archived and not request.prune:
        raise cannot_recompute(path, previous, plan.expected.archived)
    return plan
