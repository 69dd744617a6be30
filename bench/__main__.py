"""The benchmarks' command line. Each prints Markdown, and leaves it in the results folder."""

import logging
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer
from typer import Option

from bench import report, sounds
from featstore.internal import console
from featstore.internal.parallel import cores

app = console.command_line("Measure featstore beside its peers. Keep the machine otherwise idle.")
Data = Annotated[
    Path | None, Option(exists=True, help="A folder of recordings to cut the clips from. Default: synthetic.")
]
Full = Annotated[bool, Option("--full", help="Every case, not only the headline ones.")]
Rounds = Annotated[int, Option(min=1, help="How often to repeat each measurement.")]
RESULTS = Path(os.environ.get("FEATSTORE_RESULTS", "results"))


def _publish(name: str, data: Path | None, sections: Iterable[str]) -> None:
    RESULTS.mkdir(parents=True, exist_ok=True)
    with (RESULTS / f"{name}.md").open("w") as file:
        for section in chain([report.machine(data)], sections):
            for stream in (file, sys.stdout):
                print(section, end="\n\n", file=stream, flush=True)


@contextmanager
def _scratch() -> Iterator[Path]:
    RESULTS.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=RESULTS) as folder:  # on a real disk, which /tmp may not be
        yield Path(folder)


@app.command()
def extract(
    data: Data = None,
    full: Full = False,
    feature: Annotated[list[str] | None, Option(help="Only these features.")] = None,
    rounds: Rounds = 5,
) -> None:
    """Extraction in memory, beside librosa and the fastest other libraries."""
    from bench import extract

    results = extract.run(extract.jobs(feature or [], full=full), data, rounds)
    _publish("extract", data, [extract.tables(results)])
    extract.plot(results, RESULTS / "extract.png", report.card())


@app.command()
def dropin(
    data: Data = None,
    seconds: Annotated[list[float] | None, Option(min=1, help="The clips' lengths. Default: 1 and 600.")] = None,
    call: Annotated[list[str] | None, Option(help="Only these functions, or: script, layer.")] = None,
    rounds: Rounds = 3,
) -> None:
    """featstore.librosa beside librosa, and featstore.nn beside torchaudio."""
    from bench import dropin

    _publish("dropin", data, dropin.sections(sounds.load_tape(data), seconds or [1, 600], call or [], rounds))


@app.command()
def build(data: Data = None, full: Full = False, rounds: Rounds = 3) -> None:
    """Whole builds beside librosa and joblib; start-up; increments. --full writes 10 GB of scratch files."""
    from bench import build

    def sections(work: Path) -> Iterator[str]:
        tape = sounds.load_tape(data)
        yield build.start_up(tape, work, 2 * rounds + 1)
        yield build.beside_librosa(tape, [build.USUAL, *build.SHAPES * full], work, rounds)
        yield build.increments(tape, [200, 2000, *[20_000] * full], work, 2 * rounds + 1)

    with _scratch() as work:
        _publish("build", data, sections(work))


@app.command()
def workers(
    data: Data = None,
    files: Annotated[list[int] | None, Option(min=1, help="How many 10 s files. Default: 10,000.")] = None,
    device: Annotated[list[str] | None, Option(help="Default: cpu.")] = None,
    workers: Annotated[list[int] | None, Option(min=1, help="Numbers to try. Default: one per core.")] = None,
) -> None:
    """A large build on threads and on worker processes, and the share of its CPU time that is serial."""
    from bench import build

    with _scratch() as work:
        choices = files or [10_000], device or ["cpu"], workers or [cores()]
        _publish("workers", data, build.on_cores(sounds.load_tape(data), *choices, work))


@app.command()
def read(data: Data = None, rounds: Rounds = 5) -> None:
    """Reading logmel from a store, beside recomputing it."""
    from bench import read

    with _scratch() as work:
        _publish("read", data, [read.run(sounds.load_tape(data), sounds.Case(2000, 10), work, rounds)])


@app.command()
def research(data: Data = None, rounds: Rounds = 5) -> None:
    """Shuffled crops beside .npy files, and caching a feature of your own beside calling it."""
    from bench import research

    with _scratch() as work:
        _publish("research", data, research.sections(sounds.load_tape(data), work, rounds))


@app.command()
def accuracy(
    data: Annotated[
        Path,
        Option(exists=True, envvar="FEATSTORE_TEST_DATA", help="A folder with mimii/, gear/ and the mean log-mels."),
    ],
    part: Annotated[
        list[str] | None,
        Option(help="Only: detectors, baseline, plant, signature, fc-unet, comparison, dcase, classifier, embeddings."),
    ] = None,
    seeds: Annotated[int, Option(min=1)] = 1,
) -> None:
    """AUC on real recordings: each detector beside its peers, the ablations, and the classifier."""
    from bench import accuracy

    with _scratch() as work:
        _publish("accuracy", data, accuracy.sections(data, work, part or accuracy.PARTS, seeds))


@app.command()
def dcase(
    data: Annotated[Path, Option(exists=True, help="The DCASE 2020 development set, zipped or not.")],
    trials: Annotated[int, Option(min=1)] = 10,
    epochs: Annotated[int | None, Option(min=1, help="For a quick look. Default: each model's own.")] = None,
) -> None:
    """Every detector on DCASE 2020, beside the published figures. Repeat it to go on after a stop."""
    from bench import dcase

    _publish("dcase", data, dcase.sections(data, RESULTS / "dcase", trials, epochs))


@app.command()
def train(data: Data = None, rounds: Rounds = 3) -> None:
    """Epochs, streaming and the way from audio to a model, beside a plain PyTorch loop."""
    from bench import training

    with _scratch() as work:
        _publish("train", data, training.sections(sounds.load_tape(data), work, rounds))


@app.command()
def score(data: Data = None, rounds: Rounds = 3) -> None:
    """Fitting signature, scoring new audio, and classifying a folder beside librosa."""
    from bench import scoring

    with _scratch() as work:
        _publish("score", data, scoring.sections(sounds.load_tape(data), work, rounds))


@app.command()
def serve(data: Data = None, rounds: Rounds = 3) -> None:
    """The feature service on loopback, beside a plain FastAPI and librosa server."""
    from bench import serve

    with _scratch() as work:
        _publish("serve", data, serve.sections(sounds.load_tape(data), work, rounds))


@app.command()
def watch(
    data: Annotated[Path, Option(exists=True, envvar="FEATSTORE_TEST_DATA", help="As for accuracy.")],
    part: Annotated[list[str] | None, Option(help="Only these: feedback, replay, scale.")] = None,
) -> None:
    """train watch: what feedback does, a plant replayed from real clips, and a large plant's speed and memory."""
    from bench import feedback, replay, watching

    logging.getLogger("train").setLevel(logging.ERROR)
    parts = {"feedback": feedback.section, "replay": replay.section, "scale": watching.section}
    with _scratch() as work:
        _publish("watch", data, (parts[name](data, work) for name in part or parts))


@app.command()
def soak_watch(kills: Annotated[int, Option(min=1)] = 1000) -> None:
    """Kill train watch at random moments, and check that its history and messages equal an undisturbed one's."""
    from bench import soak_watch

    with _scratch() as work:
        _publish("soak-watch", None, [soak_watch.section(work, kills)])


@app.command()
def cluster(data: Data = None, rounds: Rounds = 3) -> None:
    """A build on Dask workers beside a local one, and the coordinator's cost per clip."""
    from bench import cluster

    with _scratch() as work:
        _publish("cluster", data, cluster.sections(sounds.load_tape(data), work, rounds))


@app.command()
def sweep(data: Data = None) -> None:
    """Every command, call and route at three sizes, to show what is slow or grows too fast."""
    from bench import sweep

    with _scratch() as work:
        _publish("sweep", data, sweep.sections(sounds.load_tape(data), work))


@app.command()
def gpu_check(data: Data = None) -> None:
    """The GPU tests and benchmarks, in under 8 minutes. Without a GPU, a rehearsal on the CPU."""
    from bench import gpu_check

    outcomes = []

    def sections(work: Path) -> Iterator[str]:
        for section, passed in gpu_check.run(data, work):
            outcomes.append(passed)
            yield section

    with _scratch() as work:
        _publish("gpu-check", data, sections(work))
    raise typer.Exit(not all(outcomes))


if __name__ == "__main__":
    console.run(app)
