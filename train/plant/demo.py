"""``train.demo_plant``: synthetic weeks of a small plant, to show the dashboard. They prove nothing about accuracy."""

import logging
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import soundfile

import featstore
from featstore.internal.devices import resolve_device
from featstore.internal.parallel import cores
from train.experiment.detection import run
from train.files import Location
from train.plant.watching import Plant, watch
from train.runs.folder import create
from train.synthetic import SR, sound
from train.wording import local

log = logging.getLogger(__name__)
_HOURS, _HEALTHY_HOURS = 3 * 7 * 24, 4 * 24  # with a recording each; the latter come first, and train the detector
_MACHINES = {  # shaft speed and the valve plate's ring, in Hz
    "compressor1": (49.0, 1400.0),  # a bearing wears out over the last week
    "compressor2": (58.0, 1900.0),  # runs at two speeds, and stops at night
    "compressor3": (45.0, 1600.0),  # knocked for some hours, nine days ago
    "compressor4": (53.0, 1200.0),  # its recorder stopped yesterday
    "compressor5": (62.0, 2100.0),  # is new
}


def _record(name: str, folder: Path, hours_ago: int, now: float) -> None:
    (shaft, ring), number = _MACHINES[name], int(name[-1])
    rng, moment = np.random.default_rng([number, hours_ago]), local(now - 3600 * hours_ago)
    if (number == 4 and hours_ago < 24) or (number == 5 and hours_ago > 48):
        return
    if number == 2 and moment.hour < 5:
        y = 1e-3 * rng.standard_normal(3 * SR)
    elif number == 1 and hours_ago < 7 * 24:
        y = sound(rng, shaft, ring, "bearing", 1.2 * (1 - hours_ago / (7 * 24)) ** 2)
    elif number == 3 and 0 <= hours_ago - 9 * 24 < 10:
        y = sound(rng, shaft, ring, "knock")
    else:
        y = sound(rng, shaft * (1.5 if number == 2 and 9 <= moment.hour < 17 else 1), ring, None)
    folder.mkdir(parents=True, exist_ok=True)
    soundfile.write(folder / f"{moment:%Y-%m-%d_%H-%M-%S}.wav", y, SR, "PCM_16")


def demo_plant(
    out: Location | None = None, *, host: str = "127.0.0.1", port: int = 8000, device: str = "auto"
) -> Plant:
    """Make the recordings, fit a detector on the first days, and watch the rest, until SIGTERM or Ctrl-C."""
    resolve_device(device)
    folder, now = create(out, "plant"), time.time() // 60 * 60
    healthy, plant = folder / "healthy", folder / "plant"
    if healthy.exists() or plant.exists():
        raise featstore.UsageError(f"{folder} already holds recordings. Choose another --out, or delete it.")
    log.info("Writing three weeks of synthetic recordings to %s.", plant)
    with ThreadPoolExecutor(cores()) as pool:
        jobs = [
            pool.submit(_record, name, plant / name if ago < _HOURS else healthy / name / "normal", ago, now)
            for name in _MACHINES
            for ago in range(_HOURS + _HEALTHY_HOURS)
        ]
        for job in jobs:
            job.result()
    store = featstore.build(healthy, folder, features="logmel", device=device).stores[0].path
    run(store, folder, model="signature", device=device)
    watch(folder, plant, once=True, device=device)
    log.info("The sounds are synthetic: they show how the watch works, not how well it finds real faults.")
    return watch(folder, plant, host=host, port=port, device=device)
