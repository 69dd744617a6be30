"""The ``featstore`` command: arguments in, results out."""

import atexit
import gc
import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

import featstore
from featstore.errors import UsageError
from featstore.features import DEFAULT_FEATURES, FEATURES
from featstore.internal import console
from featstore.internal.memory import keep_freed_memory

if TYPE_CHECKING:
    from featstore.pipeline.results import StoreResult

app = console.command_line("Compute librosa-exact audio features and cache them in Zarr stores.")
StoreArgument = Annotated[str, Argument(help="A store's path or URL, such as fan.zarr.")]
Root = Annotated[Path | None, Option(help="Where the recordings are. Default: $FEATSTORE_DATA, else ./data.")]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
_REMARKS = {
    "archived": "are archived: their audio is gone, and they still train",
    "set_aside": "more are set aside: their audio is gone, and they do not train",
    "silent": "are silent",
}


def _parameters(assignments: list[str]) -> dict[str, dict[str, Any]]:
    params: dict[str, dict[str, Any]] = {}
    for assignment in (part for listed in assignments for part in listed.split(",")):
        try:
            name, value = (side.strip() for side in assignment.split("=", 1))
            feature, key = name.split(".")
            params.setdefault(feature, {})[key] = value
        except ValueError:
            raise UsageError(f"--set {assignment} is not FEATURE.PARAMETER=VALUE, such as logmel.n_mels=64.") from None
    return params


def _counts(counts: list[dict[str, Any]]) -> str:
    shown = [key for key in counts[0] if key not in ("snr", "domain") or any(row[key] is not None for row in counts)]
    return console.table([shown, *(["-" if row[key] is None else row[key] for key in shown] for row in counts)])


def _lost(store: "StoreResult") -> str:
    return f"{store.archived:,} archived (they still train), {store.set_aside:,} set aside (they do not)"


def _plan(store: "StoreResult") -> str:
    new, changed, incomplete, unchanged = store.files.values()
    return (
        f"{store.path}, in a build of {', '.join(store.features)} (dry run):\n"
        f"  files to read: {new:,} new, {changed:,} changed, {incomplete:,} that lack a value\n"
        f"  files left alone: {unchanged:,}, with {store.cached:,} cached clips\n"
        f"  clips without their audio: {_lost(store)}, {store.deleted:,} to be deleted"
    )


def _outcome(store: "StoreResult") -> str:
    done = f"{store.extracted:,} extracted, {store.cached:,} cached, {store.removed:,} removed"
    lines = [f"{store.path}: {done}, {len(store.failures):,} failed"]
    if store.archived or store.set_aside:
        lines.append(f"Clips without their audio: {_lost(store)}")
    return "\n".join([*lines, _counts(store.counts)] if store.counts else lines)


@app.command()
def build(
    context: typer.Context,
    dataset: Annotated[
        str | None, Option(help="mimii, dcase, toyadmos, folder or manifest. Default: recognised.")
    ] = None,
    root: Root = None,
    out: Annotated[str, Option(help="The folder for the stores, or s3://BUCKET/PREFIX.")] = ".",
    machine: Annotated[str | None, Option(help="Build one machine type, or name it if the layout does not.")] = None,
    features: Annotated[
        list[str] | None,
        Option(
            help=f"Comma-separated, from {', '.join(FEATURES)} and embedding; or your own, as package.module:name. "
            f"They accumulate in a store. Default: {','.join(DEFAULT_FEATURES)}."
        ),
    ] = None,
    assignments: Annotated[list[str] | None, Option("--set", help="A parameter, such as logmel.n_mels=64.")] = None,
    sr: Annotated[int | None, Option(help="Resample to this rate. Default: the files' own.")] = None,
    channel: Annotated[str | None, Option(help="A channel, counted from 0 (the default), or mean.")] = None,
    snr: Annotated[int | None, Option(help="Build only this SNR of MIMII, in dB.")] = None,
    window: Annotated[
        float | None, Option(help="Cut recordings into windows of this many seconds. Default: 10, if over a minute.")
    ] = None,
    group: Annotated[
        str | None, Option(help="A regular expression. Paths that give the same match are never split apart.")
    ] = None,
    prune: Annotated[bool, Option("--prune", help="Delete the clips whose audio is gone, with their values.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the plan, and change nothing.")] = False,
    device: Device = "auto",
    frontend: Annotated[str | None, Option(help="fft or nnaudio. Default: fft, or on a GPU the faster one.")] = None,
    workers: Annotated[
        int | None,
        Option(min=1, help="How many processes extract, on a core each. Default: all cores, by threads or processes."),
    ] = None,
    scheduler: Annotated[
        str | None, Option(help="A Dask scheduler, such as tcp://host:8786, whose workers do the extracting.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Extract features into one store per machine. A later build inherits the settings and adds what is missing."""
    options = {name: value for name, value in context.params.items() if name not in ("assignments", "as_json")}
    options["features"], options["params"] = ",".join(features or []), _parameters(assignments or [])
    options["channel"] = int(channel) if channel and channel.isdecimal() else channel
    keep_freed_memory()
    result = featstore.build(**options)
    if as_json:
        print(json.dumps(asdict(result)))
    else:
        for store in result.stores:
            print(_plan(store) if dry_run else _outcome(store), end="\n\n")
    raise typer.Exit(1 if result.failed else 0)


@app.command()
def fetch(
    dataset: Annotated[str, Argument(help="mimii, or dcase for the DCASE 2020 development set.")],
    machine: Annotated[str | None, Option(help="Only this machine type.")] = None,
    snr: Annotated[int | None, Option(help="Only this SNR of MIMII: -6, 0 or 6.")] = None,
    root: Root = None,
) -> None:
    """Download a public data set from Zenodo. The archives are built from as they are."""
    for path in featstore.fetch(dataset, root, machine=machine, snr=snr):
        print(path)


@app.command()
def info(store: StoreArgument, as_json: Json = False) -> None:
    """Show a store's features, settings and clips."""
    about = featstore.info(store)
    if as_json:
        print(json.dumps(about))
        return
    print(f"{store}: {about['clips']:,} clips of {about['machine']}, format {about['format']}")
    if about["roots"]:
        print(f"{about['seconds'] / 60:,.1f} minutes of audio, laid out as {about['layout']} in {about['roots'][-1]}")
        print(", ".join(f"{key} {value}" for key, value in about["settings"].items() if value is not None))
    if about["unfinished"]:
        print("The build is unfinished: it is still running, or was interrupted. featstore build resumes it.")
    for key, meaning in _REMARKS.items():
        if about[key]:
            print(f"{about[key]:,} clips {meaning}")
    rows: list[list[Any]] = [["feature", "clips", "rows", "width", "parameters"]]
    for name, feature in about["features"].items():
        params = " ".join(f"{key}={value}" for key, value in feature["recipe"]["params"].items() if value is not None)
        rows.append([name, feature["clips"], feature["rows"], feature["width"], params])
    print(f"\n{console.table(rows)}")
    if about["counts"]:
        print(f"\n{_counts(about['counts'])}")


@app.command()
def verify(
    store: StoreArgument,
    sample: Annotated[int, Option(min=0, help="How many clips to recompute with librosa.")] = 8,
    root: Annotated[Path | None, Option(help="Where the recordings are, if they have moved.")] = None,
) -> None:
    """Check every chunk, and compare a sample of clips with librosa on the CPU."""
    result = featstore.verify(store, sample=sample, root=root)
    print(f"{store}: {result.values:,} values read, {len(result.damaged):,} damaged chunks")
    for chunk, problem in result.damaged.items():
        print(f"{store}/{chunk} {problem}. featstore build repairs it.")
    for path in result.stale:
        print(f"{path} has changed since the build. featstore build picks that up.")
    rows: list[list[Any]] = [["feature", "part", "clips", "error", "tolerance", "unit", "result"]]
    for check in result.checks:
        notes = ["ok" if check.ok else "FAILED"]
        notes += [f"{check.flips} tuning flip(s)"] * bool(check.flips)
        notes += [f"{check.noiseless} noiseless clip(s) left out"] * bool(check.noiseless)
        figures = [f"{check.error:.1e}", f"{check.tolerance:g}"]
        rows.append([check.feature, check.part, check.clips, *figures, check.unit, ", ".join(notes)])
    if result.checks:
        print(console.table(rows))
    raise typer.Exit(0 if result.ok else 1)


@app.command()
def remove(
    store: StoreArgument, features: Annotated[list[str], Argument(help="The features to delete, such as mfcc.")]
) -> None:
    """Delete features from a store. Only a build that has the clips' audio can bring them back."""
    left = featstore.remove(store, *(name.strip() for listed in features for name in listed.split(",")))
    print(f"{store} now has {', '.join(left.features)}.")


@app.command()
def plot(
    store: StoreArgument,
    id_: Annotated[str | None, Option("--id", help="The machine ID. Default: the first that has anomalies.")] = None,
    out: Annotated[Path | None, Option(help="The picture to write. Default: <machine>_<id>.png.")] = None,
) -> None:
    """Draw a normal and an anomalous spectrogram side by side, and the five parts of mixed."""
    print(featstore.plot(store, out, id=id_))


@app.command()
def serve(
    folder: Annotated[Path, Argument(metavar="DIR", help="The folder whose stores are served.")],
    host: Annotated[str, Option(help="The address to listen on. Beyond loopback, set $FEATSTORE_TOKEN.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    cache: Annotated[Path | None, Option(help="Where to keep results. Default: DIR/.featstore-cache.")] = None,
    cache_size: Annotated[float, Option(min=1, help="The most that the cache holds, in MB.")] = 1000,
    device: Device = "auto",
) -> None:
    """Serve features of posted audio, and the stores in DIR read-only, over HTTP."""
    featstore.serve(folder, host=host, port=port, cache=cache, cache_size=cache_size, device=device)


def _exit_quickly() -> None:
    """Spare the exit a search through all of torch for cycles. Triton, which transformers loads, would report leaks."""
    if "triton" not in sys.modules:
        gc.freeze()


def main() -> None:
    atexit.register(_exit_quickly)
    console.run(app)
