"""What "that was fine" does on the Forward protocol, where machines move to modes that their baselines lack."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

import featstore
import train
from bench import protocols, report
from train.baseline.persistence import GAP, rule_for

_MOST_CONFIRMED, _SECONDS = 20, 10


class Replay(NamedTuple):
    """Rates are percentages."""

    before: float  # false alarms with no feedback
    during: float  # as they came, the confirmed events' own among them
    after: float  # with the final version, on the clips that were not confirmed
    confirmations: int
    caught_before: float
    caught_after: float
    caught_refitted: float  # by a new run that has learnt every other clip of the second half too


def replay(run: Path, id_: str, healthy: Any, faulty: Any, refitted: Path) -> Replay:
    """Judge the healthy clips in order. Confirm each event when it ends, or has 20 alarms."""

    def alarms(rows: Any, by: Path = run) -> Any:
        model = train.load(by).model
        return np.array([each.status != "normal" for each in model.assess(rows, [model.ids.find(id_)] * len(rows))])

    model = train.load(run).model
    needed = rule_for(0.05, model.correlations[id_], _SECONDS).alarms
    raised, caught, streak, confirmed = alarms(healthy), alarms(faulty), list[int](), list[list[int]]()
    before = raised.mean()
    for clip in range(len(healthy)):
        streak += [clip] * bool(raised[clip])
        ended = bool(streak) and clip - streak[-1] > GAP
        if len(streak) == _MOST_CONFIRMED or (ended and len(streak) >= needed):
            store = run / f"event{clip}.zarr"
            featstore.from_arrays(store, "mean", healthy[streak], ids=[id_] * len(streak))
            train.update(run, store)
            raised[clip + 1 :] = alarms(healthy)[clip + 1 :]
            confirmed.append(streak)
        streak = [] if ended or len(streak) == _MOST_CONFIRMED else streak
    after = np.delete(alarms(healthy), [clip for event in confirmed for clip in event]).mean()
    rates = 100 * np.array([before, raised.mean(), after, caught.mean(), alarms(faulty).mean()])
    rates = np.append(rates, 100 * alarms(faulty, refitted).mean())
    return Replay(*rates[:3], len(confirmed), *rates[3:])  # type: ignore[call-arg]


def replays(data: Path, work: Path, snr: str) -> Iterator[tuple[str, Replay]]:
    for task in protocols.forward(data, work / "feedback", snr):
        machine, folder = task.store.machine, work / "feedback" / f"{task.store.machine}{snr}"
        train.run(task.store.location, folder, model="signature")
        more = task.training + task.test[::2]
        arrays = list(task.store.read_many(more, "mean"))
        featstore.from_arrays(store := folder.with_suffix(".zarr"), "mean", arrays, ids=[clip.id for clip in more])
        refitted = train.run(store, folder.with_suffix(".refitted"), model="signature").folder
        for id_ in task.store.ids:
            with np.load(data / protocols.MEANS) as means:
                faulty = means[f"{machine}/{snr}/{id_}/abnormal"].astype(np.float32)
            healthy = np.stack(list(task.store.read_many(task.store.clips(id=id_, split="test"), "mean")))
            own = shutil.copytree(folder, folder.with_name(f"{folder.name}-{id_}"))
            yield f"{machine} {id_}, {snr}", replay(own, id_, healthy, faulty, refitted)


def section(data: Path, work: Path) -> str:
    found = dict(each for snr in protocols.SNRS for each in replays(data, work, snr))
    shown = {name: each for name, each in found.items() if each.confirmations}
    shown[f"mean of all {len(found)}"] = Replay(*map(fmean, zip(*found.values(), strict=True)))  # type: ignore[arg-type]
    header = ["", "false alarms before", "as they came", "afterwards", "confirmations", "caught before", "afterwards"]
    header.append("by a refitted run")
    rows = [[name, *(f"{value:.1f}".removesuffix(".0") for value in each)] for name, each in shown.items()]
    highest = max(each.after for each in found.values())
    return f"Confirming false events, in percent; at most {highest:.1f} afterwards\n\n{report.table(header, rows)}"
