"""``featstore.build``: from a folder of recordings to one store per machine."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from featstore import datasets
from featstore.errors import FeatstoreError, UsageError
from featstore.features.feature import Channel
from featstore.internal.devices import resolve_device
from featstore.internal.paths import check_local, is_url
from featstore.pipeline.request import Request
from featstore.pipeline.update import StoreResult, Update
from featstore.store.places import place_at
from featstore.store.table import Table
from featstore.store.writer import writing


@dataclass(frozen=True)
class BuildResult:
    """Counts over all stores: of clips, and for ``failed``, of skipped files."""

    extracted: int
    cached: int
    removed: int
    failed: int
    stores: list[StoreResult]


def _names_store(out: str | os.PathLike[str]) -> bool:
    return Path(out).suffix == ".zarr"


def _store_in(out: str | os.PathLike[str], machine: str) -> str:
    below = [] if _names_store(out) else [f"{machine}.zarr"]
    return "/".join([str(out).removesuffix("/"), *below]) if is_url(str(out)) else str(Path(out, *below))


def build(
    root: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] = ".",
    *,
    dataset: str | None = None,
    machine: str | None = None,
    features: str | Sequence[str] | None = None,
    params: Mapping[str, Mapping[str, Any]] | None = None,
    sr: int | None = None,
    channel: Channel | None = None,
    snr: int | None = None,
    window: float | None = None,
    group: str | None = None,
    prune: bool = False,
    device: str = "auto",
    frontend: str | None = None,
    scheduler: str | None = None,
) -> BuildResult:
    """Extract what the stores in ``out`` lack. The arguments are those of ``featstore build``.

    ``params`` stands for ``--set``, as in ``{"logmel": {"n_mels": 64}}``. What is left out is inherited from the store.
    Unreadable files do not raise: they are logged, and counted in ``failed``.

    Raises:
        UsageError: An argument is wrong.
        FeatstoreError: There is no usable data, or building would harm a store.
    """
    if isinstance(features, str):
        features = [name.strip() for name in features.split(",") if name.strip()]
    request = Request(features, params or {}, sr, channel, snr, window, group, prune, str(device), frontend)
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
    if _names_store(out) and len(machines) > 1:
        raise UsageError(
            f"--out names one store, but there are {', '.join(machines)}. Name a folder, or add --machine."
        )

    results = []
    with ExitStack() as stack:
        cluster = None
        if scheduler:
            from featstore.pipeline.cluster import Cluster

            cluster = stack.enter_context(closing(Cluster(scheduler, request.device, frontend)))
        for name, recordings in machines.items():
            with writing(_store_in(out, name), Table(name, found.layout)) as writer:
                if (held := writer.table.machine) != name and _names_store(out):
                    raise FeatstoreError(f"{writer.path} holds '{held}', not '{name}'. Check --out and --machine.")
                results.append(Update(writer, found, recordings, request, cluster).run())
    return BuildResult(
        extracted=sum(result.extracted for result in results),
        cached=sum(result.cached for result in results),
        removed=sum(result.removed for result in results),
        failed=sum(len(result.failures) for result in results) + len(found.broken),
        stores=results,
    )
