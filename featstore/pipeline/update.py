"""Bringing one machine's store up to date."""

import logging
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from featstore.datasets import LAYOUTS, Dataset
from featstore.datasets.recording import Recording
from featstore.errors import StoreError
from featstore.features.recipes import Recipe
from featstore.internal import console
from featstore.pipeline import guards
from featstore.pipeline.extracting import Decoded, Extraction, Failure
from featstore.pipeline.ledger import Ledger, identity
from featstore.pipeline.request import Request, check_channel, common_rate
from featstore.store import arrays, summary, upkeep
from featstore.store.table import Clip, ValueKey
from featstore.store.writer import Writer

if TYPE_CHECKING:
    from featstore.pipeline.cluster import Cluster

log = logging.getLogger(__name__)
_COMMIT_SECONDS = 1.0
_COMMIT_SHARE = 0.02  # of the time at most, so large stores commit less often
_NAMED = 10


@dataclass
class StoreResult:
    """What a build did to one store. The numbers count clips."""

    path: str
    extracted: int = 0
    cached: int = 0
    removed: int = 0
    kept: int = 0  # though their audio is gone
    failures: dict[str, str] = field(default_factory=dict)  # each skipped file, and why
    counts: list[dict[str, Any]] = field(default_factory=list)


def _examples(clips: Sequence[Clip]) -> str:
    names = [clip.path if clip.window is None else f"{clip.path} at {clip.start:g} s" for clip in clips[:_NAMED]]
    return ", ".join(names) + (", ..." if len(clips) > _NAMED else "")


class Update:
    """With a ``cluster``, its workers do the extracting."""

    def __init__(
        self,
        writer: Writer,
        dataset: Dataset,
        recordings: Sequence[Recording],
        request: Request,
        cluster: "Cluster | None",
    ):
        self._cluster = cluster
        self._writer, self._table, self._dataset, self._request = writer, writer.table, dataset, request
        if self._table.layout == arrays.LAYOUT:
            raise StoreError(f"{writer.path} was made by from_arrays. Choose another --out.")
        self._settings = request.settings(self._table.settings)
        self._ledger = Ledger(self._table.clips, recordings, self._settings, request.snr)
        self._result = StoreResult(writer.path)
        self._targets: dict[str, Recipe] = {}  # by array
        self._sound: dict[str, set[ValueKey]] = {}  # the values that are there and undamaged
        self._copies: dict[str, dict[str, ValueKey]] = {}  # where such a value can be found, by content

    def run(self) -> StoreResult:
        table, ledger, path = self._table, self._ledger, self._writer.path
        if not self._request.prune:
            guards.check_same_data(path, table, ledger, self._dataset)
        check_channel(ledger.changed, self._request.channel)
        recipes = self._recipes()
        if previous := guards.changes(table, self._settings, recipes):
            guards.check_recomputable(path, table, ledger, previous, prune=self._request.prune)
            log.info("%s was built with %s. Recomputing under the new settings.", path, " ".join(previous))
        self._choose_columns(recipes)

        table.layout, table.settings = self._dataset.layout, self._settings
        table.roots = [*(root for root in table.roots if root != self._dataset.root), self._dataset.root]
        self._extract(self._incomplete() + ledger.changed)

        self._result.removed, staying = ledger.close(prune=self._request.prune)
        if previous and staying:
            raise guards.cannot_recompute(path, previous, staying)
        if not staying and not ledger.out_of_scope:
            table.roots = [self._dataset.root]
        self._refresh_clips()
        for array in self._targets:
            self._writer.publish(array)
        if table.clips or self._writer.exists:
            upkeep.finish(self._writer)
        self._report(staying)
        return self._result

    def _recipes(self) -> list[Recipe]:
        source = f"With --sr, {self._table.machine}"
        if not self._settings.resample:
            changed = self._ledger.changed
            others_stay = self._ledger.entries.keys() - map(identity, changed) if changed else self._ledger.entries
            stored = self._settings.sr if self._ledger.unchanged or (others_stay and not self._request.prune) else None
            rate, source = common_rate(changed, stored)
            # Without one readable file any rate will do: each is about to be skipped and named.
            self._settings = replace(self._settings, sr=rate or self._settings.sr or 48_000)
        return self._request.recipes(self._table, self._settings, source)

    def _choose_columns(self, recipes: Sequence[Recipe]) -> None:
        """A feature is filled in place, unless it is new or changed: then it stays hidden until it is complete."""
        writer, table = self._writer, self._table
        for array in [array for array, c in table.columns.items() if c.staged and c.recipe not in recipes]:
            abandoned = table.columns.pop(array)
            if shown := table.columns.get(table.arrays().get(abandoned.recipe.name, "")):
                # Clips that came in meanwhile have no other value, and were hidden.
                only = abandoned.extents.keys() - shown.extents.keys()
                hidden = {identity(clip) for clip in table.clips if (clip.id, clip.content) in only}
                table.clips = [clip for clip in table.clips if identity(clip) not in hidden]
                self._ledger.forget(hidden)
            writer.commit()  # before its rows are written over
        damaged = upkeep.find_damage(writer)
        if damaged:
            log.warning(
                "%s: repairing %d damaged chunk(s), such as %s.", writer.path, len(table.damaged), table.damaged[0]
            )
        for recipe in recipes:
            filled = [name for name, column in table.columns.items() if column.recipe == recipe]
            staged = bool(table.clips) or recipe.name in table.arrays()
            array = filled[0] if filled else writer.add_column(recipe, staged=staged)
            self._targets[array] = recipe
            self._sound[array] = table.columns[array].extents.keys() - {key for name, key in damaged if name == array}

    def _incomplete(self) -> list[Recording]:
        """The unchanged recordings that lack a value. The others count as cached."""
        complete = set.intersection(*self._sound.values())
        incomplete = []
        for recording in self._ledger.unchanged:
            clips = self._ledger.entries[identity(recording)]
            if complete.issuperset([(clip.id, clip.content) for clip in clips]):
                self._result.cached += len(clips)
            else:
                incomplete.append(recording)
        return incomplete

    def _extract(self, recordings: list[Recording]) -> None:
        if not recordings:
            return
        recordings.sort(key=lambda recording: recording.id)  # so that each array is written in one go
        self._copies = {array: {key[1]: key for key in keys} for array, keys in self._sound.items()}
        held = {array: set(copies) for array, copies in self._copies.items()}
        if self._cluster:
            outcomes = self._cluster.extract(self._writer, self._targets, held, self._settings, recordings)
        else:
            extraction = Extraction(self._targets, held, self._settings, self._request.device, self._request.frontend)
            outcomes = extraction.run(recordings)
        done, due = 0, None
        with console.progress(log, PurePath(self._writer.path).name, len(recordings)) as show, closing(outcomes):
            for outcome in outcomes:
                if isinstance(outcome, Failure):
                    name = str(outcome.recording.files[0])
                    log.warning("Skipped %s: it %s.", name, outcome.reason)
                    self._result.failures[name] = outcome.reason
                    self._ledger.fail(outcome.recording)
                else:
                    self._store(outcome)
                    now = time.monotonic()
                    due = due or now + _COMMIT_SECONDS
                    if now > due:
                        self._writer.flush()
                        now = time.monotonic()
                        self._refresh_clips()
                        self._writer.commit()
                        due = now + max(_COMMIT_SECONDS, (time.monotonic() - now) / _COMMIT_SHARE)
                within = outcome.progress if isinstance(outcome, Decoded) and not outcome.last else None
                done += within is None
                show(done + (within or 0), f"{self._result.extracted:,} clips extracted")

    def _store(self, item: Decoded) -> None:
        key = (item.recording.id, item.clip.content)
        for array, sound in self._sound.items():
            if key not in sound:
                if array in item.extents:
                    self._table.columns[array].extents[key] = item.extents[array]
                elif array in item.values:
                    self._writer.put(array, key, item.values[array])
                else:  # the same audio under another ID
                    self._writer.put(array, key, self._writer.get(array, self._copies[array][item.clip.content]))
                sound.add(key)
                self._copies[array][item.clip.content] = key
        self._ledger.add(item.recording, item.clip, last=item.last)
        self._result.extracted += bool(item.lacking)
        self._result.cached += not item.lacking

    def _refresh_clips(self) -> None:
        layout = LAYOUTS.get(self._dataset.layout)
        self._table.clips = self._ledger.clips(balanced=bool(layout and layout.balanced))

    def _report(self, staying: Sequence[Clip]) -> None:
        table, path = self._table, self._writer.path
        self._result.kept = len(staying)
        self._result.counts = summary.counts(table.clips)
        if staying:
            log.warning(
                "%s keeps %s clips whose audio is missing, such as %s. Remove them with --prune.",
                *(path, f"{len(staying):,}", min(clip.path for clip in staying)),
            )
        for column in table.columns.values():
            away = [*staying, *self._ledger.out_of_scope]
            if lacking := sum((clip.id, clip.content) not in column.extents for clip in away):
                log.warning("%s: %d clips lack '%s' until a build sees their audio.", path, lacking, column.recipe.name)
        if silent := [clip for clip in table.clips if clip.silent]:
            log.warning("%s: %d silent clip(s), never used as normal: %s", path, len(silent), _examples(silent))
        for chunk in table.damaged:
            reason = "is damaged, and the audio to repair it is missing. Restore either, or use --prune"
            log.warning("%s/%s %s.", path, chunk, reason)
            self._result.failures[f"{path}/{chunk}"] = reason
