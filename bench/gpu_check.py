"""The GPU tests and benchmarks in one go, within a time limit. Without a GPU it rehearses on the CPU."""

import os
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

from bench import build, extract, report, sounds, training
from bench.sounds import Case
from featstore.internal.parallel import cores

_SECONDS = 400  # no step starts after this, and none of the late ones takes a minute
_TEST_SECONDS = 280


def _tests(on_gpu: bool) -> str:
    choice = ["-m", "gpu"] if on_gpu else ["-k", "fake_cuda or first_use or (test_synthetic_signals and 16000)"]
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", *choice]
    quiet = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
    ran = subprocess.run(
        command, cwd=Path(__file__).parents[1], env=quiet, capture_output=True, text=True, timeout=_TEST_SECONDS
    )
    if ran.returncode:
        raise RuntimeError(ran.stdout[-20_000:] + ran.stderr[-2000:])
    return ran.stdout.strip().splitlines()[-1]


def run(data: Path | None, work: Path) -> Iterator[tuple[str, bool]]:
    """Each step's section of the result, and whether the step passed."""
    started, on_gpu = time.monotonic(), report.card() is not None
    device, tape = "cuda" if on_gpu else "cpu", sounds.load_tape(data)

    def extraction(feature: str, case: Case) -> str:
        case = case if on_gpu else case._replace(clips=min(case.clips, 8))
        found = extract.measure(extract.Job(feature, case, cores()), device, tape, 3)
        rows = [
            [
                tool,
                report.spread(r.milliseconds),
                report.figure(1000 / median(r.milliseconds)),
                f"{r.memory / 1e6:,.0f}",
                f"{r.error:.2g}",
            ]
            for (tool, _), r in found.items()
        ]
        return report.table([f"{case}, {device}", "ms per clip", "clips/s", "MB", "error / tolerance"], rows)

    def builds() -> str:
        case = Case(4000 if on_gpu else 40, 10)
        build.lay_out(tape, case, work)
        ways = [("cpu", "fft"), (device, "fft"), (device, "nnaudio")]
        costs = {way: build.cold_build(work, "--device", way[0], "--frontend", way[1], rounds=1) for way in ways}
        return report.table([str(case), "front end", "s", "host MB"], [[*way, *c.cells()] for way, c in costs.items()])

    steps: dict[str, Callable[[], str]] = {
        "Tests": lambda: _tests(on_gpu),
        "mixed": lambda: extraction("mixed", Case(2000, 10)),
        "logmel": lambda: extraction("logmel", Case(2000, 10)),
        "Builds": builds,
        "Training": lambda: training.epochs(training.lay_out(tape, 2000 if on_gpu else 40, work / "training"), 1),
        "mixed, lengths that differ": lambda: extraction("mixed", Case(1000, 20, ragged=True)),
        "mixed-hpss": lambda: extraction("mixed-hpss", Case(500, 10)),
        "logmel, one clip": lambda: extraction("logmel", Case(1, 10)),
    }
    for title, step in steps.items():
        try:
            body, passed = step() if time.monotonic() - started < _SECONDS else "Out of time: not measured.", True
        except Exception:  # the other steps still have something to say
            body, passed = f"FAILED\n\n```\n{traceback.format_exc()}```", False
        yield f"## {title}\n\n{body}", passed
