"""``train.demo``: the whole job on synthetic sounds, with no download."""

import logging
import os

import featstore
from featstore.internal.devices import resolve_device
from train.errors import TrainError
from train.experiment import runfolder
from train.experiment.results import RunResult
from train.experiment.running import run

log = logging.getLogger(__name__)
_MACHINE = "synthetic-compressor"
_EPOCHS = 25


def demo(out: str | os.PathLike[str] | None = None, *, device: str = "auto") -> RunResult:
    """Make synthetic recordings, build their store, train and evaluate, all inside one run folder."""
    from train.synthetic import write_recordings

    resolve_device(device)
    folder = runfolder.create(out, "demo")
    root = folder / _MACHINE
    if root.exists():
        raise TrainError(f"{root} already exists. Choose another --out, or delete it.")
    log.info("Writing synthetic recordings to %s.", root)
    write_recordings(root)
    built = featstore.build(root, folder, device=device)
    log.info("Extracted %d clips into %s.", built.extracted, built.stores[0].path)
    return run(built.stores[0].path, folder, epochs=_EPOCHS, device=device)
