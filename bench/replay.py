"""A plant replayed from the gear clips, a recording every 10 minutes, with stops, two speeds and a fault."""

import time
from collections import defaultdict
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import soundfile
import soxr

import featstore
import train
from bench import plant, report
from train.plant.machines import State
from train.wording import local

MACHINES = ("steady", "stops", "two-speeds", "failing")
_INTERVAL, _FAST = 600, 1.25


def _faster(y: plant.Audio) -> plant.Audio:
    return soxr.resample(np.tile(y, 2), _FAST * plant.SR, plant.SR)[: len(y)]


def _sound(machine: str, step: int, y: plant.Audio) -> plant.Audio:
    """The second speed and the stops are synthetic."""
    if machine == "stops" and step % 48 >= 36:
        return plant.standing_still(1, step)[0]
    return _faster(y) if machine == "two-speeds" and step // 18 % 2 else y


class Replayed(NamedTuple):
    states: dict[str, list[State]]  # by machine, after each look
    last: train.Plant


def replay(data: Path, work: Path, steps: int, looks: int, model: str = "signature", **options: Any) -> Replayed:
    """The machines share a baseline, and repeat 60 clips of other recordings. The fault fades in after a third."""
    training, healthy, faulty = plant.gear(data)
    plant.recorded([*training, *plant.standing_still(15), *map(_faster, training)], work / "healthy")
    store = featstore.build(work / "healthy", work, features="logmel").stores[0].path
    run, now, states = train.run(store, work / "run", model=model).folder, time.time(), defaultdict(list)
    for part in np.array_split(np.arange(steps), looks):
        for step, (number, machine) in ((step, each) for step in part.tolist() for each in enumerate(MACHINES)):
            y = healthy[(step + 15 * number) % len(healthy)]
            share = max(1.5 * step / steps - 0.5, 0) ** 2 * (machine == "failing")
            y = np.sqrt(1 - share**2) * _sound(machine, step, y) + share * faulty[step % len(faulty)]
            (folder := work / "plant" / machine).mkdir(parents=True, exist_ok=True)
            moment = local(now - _INTERVAL * (steps - step))
            soundfile.write(folder / f"{moment:%Y-%m-%d_%H-%M-%S}.wav", y, plant.SR)
        # The replay runs ahead of the clock, so its first recordings are old.
        found = train.watch(run, work / "plant", once=True, stale_after=steps * _INTERVAL, **options)
        for each in found.machines:
            states[each.id].append(each.state)
    return Replayed(states, found)


def section(data: Path, work: Path) -> str:
    steps, rows = 3 * 144, []
    for model in ("signature", "fc-unet"):
        states, last = replay(data, work / f"replay-{model}", steps, steps // 6, model)
        for rank, machine in enumerate(last.machines, 1):
            changes = [state for state, _ in groupby(state.replace("off", "ok") for state in states[machine.id])]
            rows.append([model, machine.id, rank, ", ".join(changes), len(machine.events)])
    header = ["", "machine", "rank", "its states, but for stops", "events"]
    return f"Three days of a gear plant, looked at every hour\n\n{report.table(header, rows)}"
