"""The GPU tests and benchmarks in one go, within a time limit. Without a GPU it rehearses on the CPU."""

import os
import re
import shutil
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
_ROOT = Path(__file__).parents[1]
_REHEARSAL = "fake_cuda or first_use or precision or (test_synthetic_signals and 16000)"


def files_with_gpu_tests() -> list[Path]:
    """Found by their text, because collecting the other files needs extras."""
    files = sorted(_ROOT.glob("tests/**/test_*.py"))
    return [path for path in files if re.search(r"mark\.gpu|\bDEVICES\b", path.read_text())]


def _python(*arguments: object, seconds: float) -> str:
    """The output of a process that finds the project without its being installed. Raises if it fails or overruns."""
    path = os.pathsep.join(filter(None, [str(_ROOT), os.environ.get("PYTHONPATH")]))
    settings = {"PYTHONPATH": path, "OPENBLAS_NUM_THREADS": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, *map(str, arguments)]
    try:
        return subprocess.check_output(
            command, stderr=subprocess.STDOUT, env=os.environ | settings, timeout=seconds
        ).decode()
    except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
        raise RuntimeError(f"{error}\n{(error.output or b'').decode(errors='replace')[-20_000:]}") from None


def run_tests(*arguments: object) -> str:
    """pytest's summary line. Raises if a test fails, or if none ran."""
    options = ("-q", "--tb=short", "-p", "no:cacheprovider", "--continue-on-collection-errors")
    output = _python("-m", "pytest", *options, *arguments, seconds=_TEST_SECONDS)
    if not (summary := re.search(r"(?m)^\d+ passed.*", output)):
        raise RuntimeError(f"No test ran.\n{output}")
    return summary[0]


def run(data: Path | None, work: Path) -> Iterator[tuple[str, bool]]:
    """Each step's section of the result, and whether the step passed."""
    started, on_gpu = time.monotonic(), report.card() is not None
    device, tape = "cuda" if on_gpu else "cpu", sounds.load_tape(data)

    def tests() -> str:
        summary = run_tests(*files_with_gpu_tests(), *(("-m", "gpu") if on_gpu else ("-k", _REHEARSAL)))
        return summary if on_gpu else f"torch finds no GPU, so all of this is a rehearsal on the CPU.\n\n{summary}"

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
        header = [f"{case}, {device}", "ms per clip", "clips/s", "MB", "error / tolerance"]
        return report.table(header, rows)

    def timed_build(device: str, frontend: str) -> str:
        shutil.rmtree(work / "out", ignore_errors=True)
        options = ("--root", work / "data", "--out", work / "out", "--device", device, "--frontend", frontend)
        os.sync()  # so that writing the inputs is not timed with the build
        before = time.perf_counter()
        _python("-m", "featstore", "build", *options, seconds=_TEST_SECONDS)
        return report.figure(time.perf_counter() - before)

    def builds() -> str:
        case = Case(4000 if on_gpu else 40, 10)
        build.lay_out(tape, case, work)
        ways = dict.fromkeys([("cpu", "fft"), (device, "fft"), (device, "nnaudio")])
        return report.table([str(case), "front end", "s"], [[*way, timed_build(*way)] for way in ways])

    steps: dict[str, Callable[[], str]] = {
        "Tests": tests,
        "Peers": lambda: "\n\n".join(extract.left_out()) or "All are installed.",
        "mixed": lambda: extraction("mixed", Case(2000, 10)),
        "logmel": lambda: extraction("logmel", Case(1000, 10)),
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
