"""``featstore.build``: from a folder of recordings to one store per machine."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

from featstore import datasets
from featstore.datasets.recording import Recording
from featstore.errors import FeatstoreError, UsageError
from featstore.features.feature import Channel
from featstore.internal.devices import resolve_device
from featstore.internal.paths import check_local, is_url
from featstore.pipeline.execution import Execution, Executor
from featstore.pipeline.inventory import settle
from featstore.pipeline.local import LocalWorkers
from featstore.pipeline.plan import make_plan
from featstore.pipeline.request import Request, feature_names
from featstore.pipeline.results import StoreResult
from featstore.store import upkeep
from featstore.store.places import place_at
from featstore.store.table import Table
from featstore.store.writer import Writer, writing

if TYPE_CHECKING:
    from featstore.pipeline.cluster import Cluster

log = logging.getLogger(__name__)
Named = str | Callable[..., Any]  # a feature


@dataclass(frozen=True)
class BuildResult:
    """Counts over all stores: of clips, as ``StoreResult`` explains them, and for ``failed``, of skipped files."""

    extracted: int
    cached: int
    removed: int
    archived: int
    set_aside: int
    failed: int
    stores: list[StoreResult]


def _names_store(out: str | os.PathLike[str]) -> bool:
    return Path(out).suffix == ".zarr"


def _store_in(out: str | os.PathLike[str], machine: str) -> str:
    below = [] if _names_store(out) else [f"{machine}.zarr"]
    return "/".join([str(out).removesuffix("/"), *below]) if is_url(str(out)) else str(Path(out, *below))


def _connect(scheduler: str) -> "Cluster":
    from featstore.pipeline.cluster import Cluster

    return Cluster(scheduler)


def _build_store(
    writer: Writer, dataset: datasets.Dataset, recordings: Sequence[Recording], request: Request, executor: Executor
) -> StoreResult:
    path, table = writer.path, writer.table
    damaged = upkeep.find_damage(writer, remember=not request.dry_run)
    plan = make_plan(path, table, damaged, dataset, recordings, request)
    if damaged:
        log.warning("%s has %d damaged chunk(s) to repair, such as %s.", path, len(table.damaged), table.damaged[0])
    if plan.previous:
        log.info("%s was built with %s. Its values will be recomputed.", path, " ".join(plan.previous))
    for recipe in plan.recipes:
        if plan.read and recipe.feature.warning:
            log.warning("%s: %s.", recipe.name, recipe.feature.warning)
    if not request.dry_run:
        return Execution(plan, writer).run(executor)
    result = StoreResult.planned(path, plan)
    result.apply(plan, table.clips, plan.expected or settle(plan.listed, plan.set_aside, plan.known))
    return result


def build(
    root: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] = ".",
    *,
    dataset: str | None = None,
    machine: str | None = None,
    features: Named | Sequence[Named] | None = None,
    params: Mapping[str, Mapping[str, Any]] | None = None,
    sr: int | None = None,
    channel: Channel | None = None,
    snr: int | None = None,
    window: float | None = None,
    group: str | None = None,
    prune: bool = False,
    dry_run: bool = False,
    device: str = "auto",
    frontend: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> BuildResult:
    """Extract what the stores in ``out`` lack. The arguments are those of ``featstore build``.

    ``features`` may hold functions and ``nn.Module``s: see ``featstore.feature``.
    ``params`` stands for ``--set``, as in ``{"logmel": {"n_mels": 64}}``. What is left out is inherited from the store.
    Unreadable files do not raise: they are logged, and counted in ``failed``. With ``dry_run`` nothing is
    written, and the result says which files would be read and what would become of clips whose audio is gone.

    Raises:
        UsageError: An argument is wrong.
        FeatstoreError: There is no usable data, or building would harm a store.
    """
    names = feature_names(features)
    request = Request(names, params or {}, sr, channel, snr, window, group, prune, dry_run, str(device), frontend)
    if workers is not None and not (isinstance(workers, Integral) and workers >= 1):
        raise UsageError(f"--workers is {workers!r}, but must be a whole number from 1.")
    if workers and scheduler:
        raise UsageError("--workers starts processes on this machine, and --scheduler uses Dask's. Give only one.")
    check_local(root or "", "The recordings")
    place_at(_store_in(out, "MACHINE"))  # refuses what cannot be written, before the scan
    if request.device.startswith("cuda") and not scheduler:
        resolve_device(request.device)

    found = datasets.scan(datasets.root_or_default(root), dataset, machine)
    machines = {name: [r for r in members if snr in (None, r.snr)] for name, members in found.machines.items()}
    machines = {name: members for name, members in machines.items() if members}
    if not machines:
        levels = sorted({r.snr for members in found.machines.values() for r in members if r.snr is not None})
        raise FeatstoreError(
            f"Nothing in {found.root} is at --snr {snr}. Its folders name these SNRs: {levels or 'none'}."
        )
    if prune and not any(r.files[0].stamp for members in machines.values() for r in members):
        raise FeatstoreError(
            f"None of the files in {found.root} can be found, so --prune would delete every clip. "
            "Check their paths, and that their drive is mounted."
        )
    if _names_store(out) and len(machines) > 1:
        raise UsageError(
            f"--out names one store, but there are {', '.join(machines)}. Name a folder, or add --machine."
        )

    results = []
    with closing(_connect(scheduler) if scheduler and not dry_run else LocalWorkers(workers)) as pool:
        for name, recordings in machines.items():
            with writing(_store_in(out, name), Table(name, found.layout), lock=not dry_run) as writer:
                if (held := writer.table.machine) != name and _names_store(out):
                    raise FeatstoreError(f"{writer.path} holds '{held}', not '{name}'. Check --out and --machine.")
                results.append(_build_store(writer, found, recordings, request, partial(pool.extract, writer)))
    return BuildResult(
        extracted=sum(result.extracted for result in results),
        cached=sum(result.cached for result in results),
        removed=sum(result.removed for result in results),
        archived=sum(result.archived for result in results),
        set_aside=sum(result.set_aside for result in results),
        failed=sum(len(result.failures) for result in results) + len(found.broken),
        stores=results,
    )
