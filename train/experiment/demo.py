"""``train.demo``: the whole job on synthetic sounds, with no download."""

import logging

import featstore
from featstore.internal.devices import resolve_device
from train.errors import TrainError
from train.experiment.detection import run
from train.files import Location
from train.runs.folder import create
from train.runs.results import RunResult
from train.synthetic import write_recordings

log = logging.getLogger(__name__)
_MACHINE = "synthetic-compressor"
_EPOCHS = 25


def demo(out: Location | None = None, *, device: str = "auto") -> RunResult:
    """Make synthetic recordings, build their store, train and evaluate, all inside one run folder."""
    resolve_device(device)
    folder = create(out, "demo")
    root = folder / _MACHINE
    if root.exists():
        raise TrainError(f"{root} already exists. Choose another --out, or delete it.")
    log.info("Writing synthetic recordings to %s.", root)
    write_recordings(root)
    built = featstore.build(root, folder, device=device)
    log.info("Extracted %d clips into %s.", built.extracted, built.stores[0].path)
    return run(built.stores[0].path, folder, epochs=_EPOCHS, device=device)
