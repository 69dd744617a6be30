"""Carrying out a plan: storing what an executor computes, and committing as it goes."""

import logging
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import PurePath
from typing import NamedTuple

import numpy as np

from featstore.compute.clips import ClipFeatures, ClipPipeline
from featstore.datasets.recording import Recording
from featstore.features.recipes import Recipe
from featstore.internal import console
from featstore.pipeline import inventory
from featstore.pipeline.inventory import arranged, describe, name_of, stamp_of
from featstore.pipeline.plan import Plan, cannot_recompute
from featstore.pipeline.results import StoreResult
from featstore.pipeline.survey import read_clips
from featstore.store import upkeep
from featstore.store.chunks import Extent
from featstore.store.table import Settings
from featstore.store.writer import Writer

log = logging.getLogger(__name__)
_COMMIT_SECONDS = 1.0
_COMMIT_SHARE = 0.02  # of the time at most, so large stores commit less often


class Job(NamedTuple):
    """What an executor computes for each recording."""

    arrays: Mapping[str, Recipe]
    stored: Mapping[str, frozenset[str]]  # by feature, the contents that need no computing
    settings: Settings
    device: str
    frontend: str | None


class Extracted(NamedTuple):
    recording: Recording
    clip: ClipFeatures
    extents: dict[str, Extent]  # by array, in place of the values that a Dask worker has already written


Executor = Callable[[Job, Sequence[Recording]], Generator[Extracted, None, None]]


def extract_here(job: Job, recordings: Sequence[Recording]) -> Generator[Extracted, None, None]:
    pipeline = ClipPipeline(job.arrays.values(), job.settings.channel, job.device, job.frontend, job.stored)
    with closing(read_clips(pipeline, recordings, job.settings.window)) as clips:
        yield from (Extracted(recording, clip, {}) for recording, clip in clips)


class Execution:
    def __init__(self, plan: Plan, writer: Writer):
        self._plan, self._writer, self._table = plan, writer, writer.table
        self._result = StoreResult.planned(writer.path, plan)
        self._found = dict(plan.known)
        self._windows: list[ClipFeatures] = []  # of the recording that is being read
        self._arrays: dict[str, Recipe] = {}
        self._intact = {name: set(keys) for name, keys in plan.intact.items()}
        self._copies = {name: {key[1]: key for key in keys} for name, keys in plan.intact.items()}  # by content

    def run(self, executor: Executor) -> StoreResult:
        plan, table, listed = self._plan, self._table, self._table.clips
        self._open_arrays()
        table.layout, table.settings = plan.dataset.layout, plan.settings
        table.roots = [*(root for root in table.roots if root != plan.dataset.root), plan.dataset.root]
        if plan.read:
            self._extract(executor)
        settled = plan.settle(self._found)
        if plan.previous and settled.archived and not plan.request.prune:
            raise cannot_recompute(self._writer.path, plan.previous, settled.archived)
        self._finish(self._result.apply(plan, listed, settled))
        self._result.report(plan, table)
        return self._result

    def _open_arrays(self) -> None:
        """A feature is filled in place, unless it is new or changed: then it stays hidden until it is complete."""
        writer, table = self._writer, self._table
        for array in [array for array, c in table.columns.items() if c.staged and c.recipe not in self._plan.recipes]:
            del table.columns[array]  # of a change that was begun and given up
            writer.commit()  # before its rows are written over
        for recipe in self._plan.recipes:
            staged = bool(table.clips) or recipe.name in table.arrays()
            self._arrays[table.array_of(recipe) or writer.add_column(recipe, staged=staged)] = recipe

    def _extract(self, executor: Executor) -> None:
        plan, result = self._plan, self._result
        stored = {name: frozenset(copies) for name, copies in self._copies.items()}
        job = Job(self._arrays, stored, plan.settings, plan.request.device, plan.request.frontend)
        done, due = 0, None
        with (
            console.progress(log, PurePath(result.path).name, len(plan.read)) as show,
            closing(executor(job, plan.read)) as clips,
        ):
            for recording, clip, extents in clips:
                if clip.problem:
                    result.skip(str(recording.files[0]), clip.problem)
                    self._found.pop(name_of(recording), None)
                else:
                    self._store(recording, clip, extents)
                    is_new = any(clip.content not in contents for contents in stored.values())
                    result.extracted += is_new
                    result.cached += not is_new
                    due = due or self._begin()
                    if clip.last or time.monotonic() > due:
                        self._note(recording)
                    if time.monotonic() > due:
                        due = self._checkpoint()
                done += clip.last
                self._windows = [] if clip.last else self._windows
                show(done + (0 if clip.last else clip.progress), f"{result.extracted:,} clips extracted")

    def _store(self, recording: Recording, clip: ClipFeatures, extents: Mapping[str, Extent]) -> None:
        key = (recording.id, clip.content)
        for array, recipe in self._arrays.items():
            if key in self._intact[recipe.name]:
                continue
            if array in extents:
                self._table.columns[array].extents[key] = extents[array]
            elif recipe.name in clip.values:
                self._writer.put(array, key, np.atleast_2d(clip.values[recipe.name]))
            else:  # the same audio under another ID
                self._writer.put(array, key, self._writer.get(array, self._copies[recipe.name][clip.content]))
            self._intact[recipe.name].add(key)
            self._copies[recipe.name][clip.content] = key
        self._windows.append(clip._replace(values={}))

    def _note(self, recording: Recording) -> None:
        """Enter the windows that are stored so far. Only a whole recording gets its stamp."""
        if self._windows[-1].last or name_of(recording) not in self._plan.known:
            stamp = stamp_of(recording, self._plan.settings) if self._windows[-1].last else None
            self._found[name_of(recording)] = describe(recording, self._windows, stamp, self._plan.settings)

    def _begin(self) -> float:
        """Mark the store as unfinished. Returns when the first checkpoint is due."""
        self._table.unfinished = True
        if self._table.clips:  # a new store is created with the mark
            self._writer.commit()
        return time.monotonic() + _COMMIT_SECONDS

    def _checkpoint(self) -> float:
        """Commit what is done, and keep every clip that has not turned up yet. Returns when the next one is due."""
        self._writer.flush()
        started, plan, table = time.monotonic(), self._plan, self._table
        present = [clip for clips in self._found.values() for clip in clips]
        table.clips = arranged(present + inventory.lost(plan.listed, self._found), table.layout)
        self._writer.commit()
        return started + max(_COMMIT_SECONDS, (time.monotonic() - started) / _COMMIT_SHARE)

    def _finish(self, settled: inventory.Inventory) -> None:
        plan, table = self._plan, self._table
        for array in self._arrays:
            self._writer.publish(array)
        # A clip that came in during an abandoned change of settings has no value left to keep.
        archived = [
            clip._replace(group=inventory.matched_group(clip.path, plan.settings) or clip.group)
            for clip in settled.archived
            if any((clip.id, clip.content) in column.extents for column in table.columns.values())
        ]
        table.clips, table.set_aside = arranged(settled.present + archived, table.layout), settled.set_aside
        table.settings = replace(table.settings, lowest_sr=min((clip.sr or 0 for clip in table.clips), default=0))
        if not archived and all(plan.request.snr in (None, clip.snr) for clip in table.clips):
            table.roots = [plan.dataset.root]
        if table.clips or self._writer.exists:
            upkeep.finish(self._writer)
