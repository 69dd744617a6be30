"""Extraction in memory: ours beside each peer at its best, on the same cores and clips."""

import logging
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from bench import report, sounds, tools
from bench.contenders import Contender, Setup
from bench.sounds import Case
from featstore.features import FEATURES
from featstore.internal.parallel import cores

log = logging.getLogger("featstore.bench")
_MAIN = ("logmel", "mixed")
_CONTESTED = ("logmel", "mel", "mfcc", "stft", "mixed")  # which more than one peer offers
_USUAL = Case(128, 10)
_SHAPES = [
    Case(1, 1),
    Case(2000, 10),
    Case(4000, 1),
    Case(128, 20, ragged=True),
    Case(64, 10, 48_000),
    Case(16, 10, channels=8),
    Case(1, 600, 48_000),
]
_ON_GPU = {_USUAL: Case(1024, 10)}  # a batch that fills the card
_PEERS = [name for name in tools.TOOLS if not name.startswith((tools.OURS, tools.FLOOR))]


class Job(NamedTuple):
    feature: str
    case: Case
    cores: int


class Result(NamedTuple):
    milliseconds: list[float]  # per clip, in each round
    memory: int
    error: float  # as a share of the tolerance


Results = dict[Job, dict[tuple[str, str], Result]]  # by tool and device


def jobs(features: Sequence[str], *, full: bool) -> list[Job]:
    listed = [Job(name, _USUAL, 1) for name in features or (FEATURES if full else _MAIN)]
    listed += [Job(name, _USUAL, cores()) for name in features or (_CONTESTED if full else _MAIN)]
    listed += [Job(name, case, cores()) for name in features or _MAIN for case in (Case(1, 10), *_SHAPES * full)]
    return list(dict.fromkeys(listed))


def _setups(job: Job, device: str) -> list[Setup]:
    offered = [
        n for n in tools.INSTALLED if job.feature in tools.TOOLS[n].features and device in tools.TOOLS[n].devices
    ]
    if device == "cuda":
        return [Setup(name, job.feature, _ON_GPU.get(job.case, job.case), device, job.cores, 1) for name in offered]
    setups = []
    for name in offered:
        # A peer runs both as one process with threads and as one process per core, and the faster counts.
        several = min(job.cores, job.case.clips)
        for processes in {1} if name == tools.OURS else {several} if name.startswith("librosa") else {1, several}:
            setups.append(Setup(name, job.feature, job.case, device, job.cores, processes))
    return setups


def measure(job: Job, device: str, tape: NDArray[np.int16], rounds: int) -> dict[tuple[str, str], Result]:
    log.info("%s, %s, %s", job.feature, job.case, f"{job.cores} core(s)" if device == "cpu" else device)
    contenders = [Contender(setup, tape) for setup in _setups(job, device)]
    for _ in range(rounds):  # in turns, so that a slow spell of the machine hits all alike
        for contender in contenders:
            contender.time()
    for contender in contenders:
        contender.close()
    case = job.case
    samples = case.seconds * case.sr * case.channels * (0.55 if case.ragged else 1)
    return {
        (c.setup.tool, device): Result([1000 * samples / rate for rate in c.rates], c.memory, c.error)
        for c in sorted(contenders, key=lambda contender: median(contender.rates))
    }


def _lead(results: dict[tuple[str, str], Result], peers: Sequence[str]) -> str:
    theirs = [median(results[name, "cpu"].milliseconds) for name in peers if (name, "cpu") in results]
    return f"{min(theirs) / median(results[tools.OURS, 'cpu'].milliseconds):.1f}x" if theirs else report.NOT_MEASURED


def left_out() -> list[str]:
    """A sentence for each peer that could not be imported."""
    return [f"{name} is left out ({error})." for name, error in tools.LEFT_OUT.items()]


def tables(results: Results) -> str:
    columns = [(name, device) for device in ("cpu", "cuda") for name in tools.TOOLS]
    columns = [column for column in columns if any(column in found for found in results.values())]
    names = [name if device == "cpu" else f"GPU: {name}" for name, device in columns]
    speeds, costs = [], []
    for job, found in results.items():
        absent = [report.NOT_MEASURED if job.feature in tools.TOOLS[name].features else "-" for name, _ in columns]
        cells = list(zip((found.get(column) for column in columns), absent, strict=True))
        times = [report.spread(result.milliseconds) if result else blank for result, blank in cells]
        speeds.append([*job, _lead(found, ["librosa"]), _lead(found, _PEERS), *times])
        costs.append([*job, *(f"{r.memory / 1e6:,.0f} MB, {r.error:.2g}" if r else blank for r, blank in cells)])
    about = ["feature", "clips", "cores"]
    return "\n\n".join(
        [
            "Milliseconds per clip: the median, and half the range.",
            report.table([*about, "vs librosa", "vs fastest peer", *names], speeds),
            "Peak memory above the input, results included; and the error against librosa as a share of the tolerance.",
            report.table([*about, *names], costs),
            *left_out(),
        ]
    )


def plot(results: Results, path: Path, card: str | None) -> None:
    """A panel for each feature that ran on all cores."""
    shown = {job.feature: found for job, found in results.items() if job[1:] == (_USUAL, cores())}
    heights = [len(found) + 2 for found in shown.values()]
    figure = Figure((5.5, 0.6 + 0.2 * sum(heights)), dpi=130, layout="constrained")
    panels = figure.subplots(len(shown), squeeze=False, height_ratios=heights)[:, 0]
    for axes, (feature, found) in zip(panels, shown.items(), strict=True):
        rates = {key: 1000 / median(result.milliseconds) for key, result in found.items() if key[0] != tools.FLOOR}
        names = [name if device == "cpu" else f"GPU: {name}" for name, device in rates]
        bars = axes.barh(names, list(rates.values()), color=["C0" if tools.OURS in n else "0.7" for n in names])
        axes.bar_label(bars, list(map(report.figure, rates.values())), padding=2)
        axes.set(xscale="log" if card else "linear", xticks=[], frame_on=False, xmargin=0.15)
        axes.set_title(feature, loc="left", weight="bold")
        axes.tick_params(which="both", length=0)
    figure.suptitle(f"Clips of 10 s per second, on {cores()} cores" + (f"\nand on an {card}" if card else ""))
    figure.savefig(path)


def run(listed: Sequence[Job], data: Path | None, rounds: int) -> Results:
    tape = sounds.load_tape(data)
    results: Results = {}
    for job in listed:
        results[job] = measure(job, "cpu", tape, rounds)
        if report.card() and job.cores == cores():
            results[job] |= measure(job, "cuda", tape, rounds)
    return results
