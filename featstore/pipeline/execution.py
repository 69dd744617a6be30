"""Carrying out a plan: storing what an executor computes, and committing as it goes."""

import logging
import math
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import PurePath
from typing import NamedTuple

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

    def pipeline(self) -> ClipPipeline:
        return ClipPipeline(self.arrays.values(), self.settings.channel, self.device, self.frontend, self.stored)


class Extracted(NamedTuple):
    recording: Recording
    clip: ClipFeatures
    extents: dict[str, Extent]  # by array, in place of the values that a worker has already written


Executor = Callable[[Job, Sequence[Recording]], Generator[Extracted, None, None]]


def extract_here(job: Job, recordings: Sequence[Recording]) -> Generator[Extracted, None, None]:
    with closing(read_clips(recordings, job.settings.window, job.pipeline())) as clips:
        yield from (Extracted(recording, clip, {}) for recording, clip in clips)


class Execution:
    """One run of a plan on one store."""

    def __init__(self, plan: Plan, writer: Writer):
        self._plan, self._writer, self._table = plan, writer, writer.table
        self._result = StoreResult.planned(writer.path, plan)
        self._found = dict(plan.known)  # the clips of the recordings that are known to their end
        self._windows: list[ClipFeatures] = []  # of the recording that is being read
        self._cached_windows = 0
        self._arrays: dict[str, Recipe] = {}
        self._due = math.inf  # the time of the next checkpoint, once there is something to commit
        self._intact = {name: set(keys) for name, keys in plan.intact.items()}
        self._copies = {name: {key[1]: key for key in keys} for name, keys in plan.intact.items()}  # by content
        left = {
            array: c for array, c in self._table.columns.items() if not c.staged and c.recipe.name not in plan.intact
        }
        self._left = {array: {key[1]: key for key in column.extents} for array, column in left.items()}  # likewise

    def run(self, executor: Executor) -> StoreResult:
        plan, table, listed = self._plan, self._table, self._table.clips
        self._open_arrays()
        table.layout, table.settings = plan.dataset.layout, plan.settings
        table.roots = [*(root for root in table.roots if root != plan.dataset.root), plan.dataset.root]
        if plan.read:
            self._extract(executor)
        settled = inventory.settle(plan.listed, plan.set_aside, self._found)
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
        """Store each clip as it arrives, and commit now and then."""
        plan, result = self._plan, self._result
        stored = {name: frozenset(copies) for name, copies in self._copies.items()}
        job = Job(self._arrays, stored, plan.settings, plan.request.device, plan.request.frontend)
        done = 0
        with (
            console.progress(log, PurePath(result.path).name, len(plan.read)) as show,
            closing(executor(job, plan.read)) as clips,
        ):
            for recording, clip, extents in clips:
                is_new = not clip.problem and any(clip.content not in contents for contents in stored.values())
                result.extracted += is_new
                if not clip.problem:
                    self._store(recording, clip, extents)
                    self._cached_windows += not is_new
                if clip.last:
                    self._end_recording(recording, clip.problem)
                    done += 1
                if self._due == math.inf and (is_new or (clip.last and not clip.problem)):
                    self._mark_unfinished()
                if time.monotonic() > self._due:
                    self._checkpoint(recording)
                show(done + (0 if clip.last else clip.progress), f"{result.extracted:,} clips extracted")

    def _store(self, recording: Recording, clip: ClipFeatures, extents: Mapping[str, Extent]) -> None:
        key = (recording.id, clip.content)
        for array, recipe in self._arrays.items():
            if key in self._intact[recipe.name]:
                continue
            if array in extents:
                self._table.columns[array].extents[key] = extents[array]
            elif recipe.name in clip.values:
                self._writer.put(array, key, clip.values[recipe.name])
            else:  # the same audio under another ID
                self._writer.put(array, key, self._writer.get(array, self._copies[recipe.name][clip.content]))
            self._intact[recipe.name].add(key)
            self._copies[recipe.name][clip.content] = key
        for array, copies in self._left.items():  # what this build cannot compute follows its audio to another ID
            if clip.content in copies and key not in self._table.columns[array].extents:
                self._writer.put(array, key, self._writer.get(array, copies[clip.content]))
        self._windows.append(clip._replace(values={}))

    def _end_recording(self, recording: Recording, problem: str | None) -> None:
        """A recording that fails part way gives no clips at all."""
        if problem:
            self._result.skip(str(recording.files[0]), problem)
            self._found.pop(name_of(recording), None)
        else:
            stamp = stamp_of(recording, self._plan.settings)
            self._found[name_of(recording)] = describe(recording, self._windows, stamp, self._plan.settings)
            self._result.cached += self._cached_windows
        self._windows, self._cached_windows = [], 0

    def _mark_unfinished(self) -> None:
        self._table.unfinished = True
        if self._table.clips:  # a new store is created with the mark
            self._writer.commit()
        self._due = time.monotonic() + _COMMIT_SECONDS

    def _checkpoint(self, recording: Recording) -> None:
        """Commit what is done, including the windows so far of the ``recording`` that is being read."""
        self._writer.flush()
        started, plan, table = time.monotonic(), self._plan, self._table
        clips, _, set_aside = inventory.settle(plan.listed, plan.set_aside, self._found, final=False)
        if self._windows:
            held = {clip.content for clip in clips + set_aside}
            windows = [c for c in describe(recording, self._windows, None, plan.settings) if c.content not in held]
            # A recording's old clips stay in the list until its last new one is in. Till then the new ones wait aside.
            (set_aside if name_of(recording) in map(name_of, clips) else clips).extend(windows)
        table.clips, table.set_aside = arranged(clips, table.layout), set_aside
        self._writer.commit()
        self._due = started + max(_COMMIT_SECONDS, (time.monotonic() - started) / _COMMIT_SHARE)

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
