"""What a build did, in numbers and in words."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from featstore.datasets.recording import Clip
from featstore.pipeline.inventory import Inventory
from featstore.pipeline.plan import Plan
from featstore.store import summary
from featstore.store.table import Table

log = logging.getLogger(__name__)
_NAMED = 10


@dataclass
class StoreResult:
    """What a build did to one store or, in a dry run, would do. The numbers count clips, except in ``files``."""

    path: str
    files: dict[str, int]  # how many recordings were new, changed, incomplete (lacking a value) and unchanged
    extracted: int = 0
    cached: int = 0
    removed: int = 0  # from the store's list, by this build
    archived: int = 0  # in all: their audio is gone, and they are still in use
    set_aside: int = 0  # in all: their audio is gone, and they are kept out of use
    deleted: int = 0  # with their values, by --prune or a change of settings
    features: list[str] = field(default_factory=list)
    previous: list[str] = field(default_factory=list)  # if the settings change, the options that would keep them
    failures: dict[str, str] = field(default_factory=dict)  # each skipped file, and why
    counts: list[dict[str, Any]] = field(default_factory=list)

    @classmethod
    def planned(cls, path: str, plan: Plan) -> "StoreResult":
        names = [recipe.name for recipe in plan.recipes]
        return cls(path, plan.files, cached=plan.cached, features=names, previous=plan.previous)

    def skip(self, name: str, problem: str) -> None:
        log.warning("Skipped %s: it %s.", name, problem)
        self.failures[name] = problem

    def apply(self, plan: Plan, listed: Sequence[Clip], settled: Inventory) -> Inventory:
        """Count the lost clips. Returns those that stay after --prune, or a change of settings, has deleted some."""
        kept = settled._replace(archived=[]) if plan.request.prune else settled
        if plan.request.prune or plan.replaces_values:  # --snr spares the other SNRs
            kept = kept._replace(set_aside=[c for c in settled.set_aside if plan.request.snr not in (None, c.snr)])
        leaving = {clip.content for clip in settled.set_aside + settled.archived[len(kept.archived) :]}
        self.removed = sum(clip.content in leaving for clip in listed)
        self.archived = len(kept.archived) + sum(clip.archived for clip in kept.present)
        self.set_aside = len(kept.set_aside)
        self.deleted = sum(map(len, settled)) - sum(map(len, kept))
        return kept

    def _warn(self, clips: Sequence[Clip], remark: str) -> None:
        names = [clip.path if clip.window is None else f"{clip.path} at {clip.start:g} s" for clip in clips[:_NAMED]]
        more = ", ..." if len(clips) > _NAMED else ""
        log.warning("%s: %s %s: %s%s", self.path, f"{len(clips):,}", remark, ", ".join(names), more)

    def report(self, plan: Plan, table: Table) -> None:
        """Say what the user must know about the finished store."""
        self.counts = summary.counts(table.clips)
        if archived := [clip for clip in table.clips if clip.archived]:
            self._warn(archived, "clip(s) whose audio is gone are archived and still train (--prune deletes them)")
        if table.set_aside:
            self._warn(table.set_aside, "clip(s) whose audio is gone are set aside and do not train")
        if silent := [clip for clip in table.clips if clip.silent]:
            self._warn(silent, "silent clip(s), never used as normal")
        for column in table.columns.values():
            if lacking := [clip for clip in table.clips if (clip.id, clip.content) not in column.extents]:
                cause = " until a build sees their audio" * (column.recipe in plan.recipes)
                self._warn(lacking, f"clip(s) lack '{column.recipe.name}'{cause}")
        if self.deleted:
            cause = "--prune" if plan.request.prune else "the change of settings"
            kind = "clip(s)" if plan.request.prune else "set-aside clip(s)"
            log.warning("%s: %s dropped %s %s whose audio is gone.", self.path, cause, f"{self.deleted:,}", kind)
        for chunk in table.damaged:
            reason = "is damaged, and the audio to repair it is missing. Restore either, or use --prune"
            self.skip(f"{self.path}/{chunk}", reason)
