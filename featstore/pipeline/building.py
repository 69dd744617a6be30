"""``featstore.build``: from a folder of recordings to one store per machine."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from featstore import datasets
from featstore.devices import resolve_device
from featstore.errors import FeatstoreError, UsageError
from featstore.features.recipes import Channel
from featstore.pipeline.request import Request
from featstore.pipeline.update import StoreResult, Update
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
    if "://" in os.fspath(out):
        raise UsageError(f"--out is {out}, but stores can only be written to a folder.")
    if request.device.startswith("cuda"):
        resolve_device(request.device)

    found = datasets.scan(datasets.root_or_default(root), dataset, machine)
    machines = {name: [r for r in members if snr in (None, r.snr)] for name, members in found.machines.items()}
    machines = {name: members for name, members in machines.items() if members}
    if not machines:
        levels = sorted({r.snr for members in found.machines.values() for r in members if r.snr is not None})
        raise FeatstoreError(
            f"Nothing in {found.root} is at --snr {snr}. Its folders name these SNRs: {levels or 'none'}."
        )
    folder = Path(out).expanduser()
    if folder.suffix == ".zarr" and len(machines) > 1:
        raise UsageError(
            f"--out names one store, but there are {', '.join(machines)}. Name a folder, or add --machine."
        )

    results = []
    for name, recordings in machines.items():
        path = folder if folder.suffix == ".zarr" else folder / f"{name}.zarr"
        with writing(path, Table(name, found.layout)) as writer:
            if writer.table.machine != name and folder.suffix == ".zarr":
                raise FeatstoreError(f"{path} holds '{writer.table.machine}', not '{name}'. Check --out and --machine.")
            results.append(Update(writer, found, recordings, request).run())
    return BuildResult(
        extracted=sum(result.extracted for result in results),
        cached=sum(result.cached for result in results),
        removed=sum(result.removed for result in results),
        failed=sum(len(result.failures) for result in results) + len(found.broken),
        stores=results,
    )
