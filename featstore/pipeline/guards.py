"""Refusing builds that would cost a store what cannot be computed again."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from featstore.audio.decode import decode
from featstore.datasets import Dataset
from featstore.datasets.recording import Recording
from featstore.errors import AudioError, FeatstoreError
from featstore.pipeline.ledger import Ledger, identity
from featstore.store.table import Clip, Table

_SAMPLE = 64


def _contents(recording: Recording, window: float | None) -> Iterator[str]:
    with suppress(AudioError):
        yield from (piece.content() for piece in decode(recording.files, window))


def _kind(id_: str) -> str:
    return re.sub(r"\d+", "", id_)


def _is_same_data(table: Table, ledger: Ledger, dataset: Dataset) -> bool:
    replacing = [recording for recording in ledger.changed if identity(recording) in ledger.entries]
    familiar = dataset.root in table.roots and dataset.layout == table.layout
    # Under a known root, files may all change or mostly vanish. Both at once is other audio under the same names.
    if ledger.unchanged or (familiar and not (replacing and ledger.much_is_missing())):
        return True
    held = {clip.content for clip in table.clips}

    def known(recording: Recording) -> bool:
        return not held.isdisjoint(islice(_contents(recording, table.settings.window), 1))

    # A copy of the root: the files that would replace clips are mostly those very clips.
    if replacing and not familiar:
        sample = replacing[:: -(-len(replacing) // _SAMPLE)]
        return 2 * sum(map(known, sample)) >= len(sample)
    # More of the same data set: only new IDs or SNRs.
    units, kinds = {(clip.id, clip.snr) for clip in table.clips}, {_kind(clip.id) for clip in table.clips}
    if dataset.layout == table.layout and all(
        (r.id, r.snr) not in units and _kind(r.id) in kinds for r in ledger.changed
    ):
        return True
    return any(map(known, ledger.changed))  # moved and rearranged


def check_same_data(path: Path, table: Table, ledger: Ledger, dataset: Dataset) -> None:
    """Recordings that may be another data set's must show that they belong in this store."""
    if table.clips and not _is_same_data(table, ledger, dataset):
        raise FeatstoreError(
            f"{path} holds other recordings ({table.layout}, from {table.roots[-1]}) than those now in {dataset.root}. "
            "Choose another --out, add them under that root with new names, or replace the store's clips with --prune."
        )


def cannot_recompute(path: Path, features: Iterable[str], clips: Sequence[Clip]) -> FeatstoreError:
    return FeatstoreError(
        f"The new settings change {', '.join(features)}, but {len(clips):,} clips of {path} cannot be recomputed: this "
        f"build lacks their audio (such as {clips[0].path}). "
        "Choose another --out, or drop them with --prune (and no --snr)."
    )


def check_recomputable(path: Path, table: Table, ledger: Ledger, features: Sequence[str], *, prune: bool) -> None:
    """Changing a recipe must not strand the clips whose audio is away."""
    stranded = ledger.out_of_scope
    if not stranded and not prune and ledger.staying():
        renamed = (content for r in ledger.changed for content in _contents(r, table.settings.window))
        stranded = ledger.staying(renamed)
    if stranded:
        raise cannot_recompute(path, features, stranded)
