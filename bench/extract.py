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
    chosen = features or (tuple(FEATURES) if full else _MAIN)
    cases = [(_USUAL, 1), (_USUAL, cores()), (Case(1, 10), cores())]
    listed = [Job(name, case, count) for case, count in cases for name in chosen]
    listed += [Job(name, case, cores()) for name in features or _MAIN for case in _SHAPES if full]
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
    shown = {job.feature: found for job, found in results.items() if job[1:] == (_USUAL, cores())}
    figure = Figure((11, 1.6 + 0.62 * len(shown)), dpi=100, layout="constrained")
    panels = figure.subplots(1, 2, sharex=True, sharey=True, width_ratios=[1, 1] if card else [3, 1])
    titles = {"cpu": f"CPU, {cores()} cores", "cuda": f"GPU, {card}" if card else "GPU"}
    for axes, (device, title) in zip(panels, titles.items(), strict=True):
        names = [name for name in tools.TOOLS if any((name, device) in found for found in shown.values())]
        for slot, name in enumerate(names):
            timed = {row: found.get((name, device)) for row, found in enumerate(shown.values())}
            rates = {row: 1000 / median(result.milliseconds) for row, result in timed.items() if result}
            rows = [row + (slot - (len(names) - 1) / 2) * 0.17 for row in rates]
            bars = axes.barh(rows, list(rates.values()), 0.16, label=name, color=f"C{list(tools.TOOLS).index(name)}")
            axes.bar_label(bars, list(map(report.figure, rates.values())), padding=2, fontsize=7)
        if names:
            axes.legend(loc="best", fontsize=8)
            axes.set_xlabel("10 s clips at 16 kHz per second")
        else:
            axes.text(0.5, 0.5, report.NOT_MEASURED, ha="center", transform=axes.transAxes)
            axes.tick_params(which="both", bottom=False, labelbottom=False)
        axes.set(title=title, xscale="log", yticks=range(len(shown)), yticklabels=list(shown))
        axes.margins(x=0.12)
    panels[0].invert_yaxis()
    figure.savefig(path)


def run(listed: Sequence[Job], data: Path | None, rounds: int) -> Results:
    tape = sounds.load_tape(data)
    results: Results = {}
    for job in listed:
        results[job] = measure(job, "cpu", tape, rounds)
        if report.card() and job.cores == cores():
            results[job] |= measure(job, "cuda", tape, rounds)
    return results
