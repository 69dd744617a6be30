"""The ``train`` command: arguments in, results out."""

import json
import logging
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import train
from featstore import UsageError
from featstore.audio.times import DateOrder
from featstore.internal import console
from train import printing
from train.models import CLASSIFIERS, DEFAULT_DETECTOR, DETECTORS
from train.options import Options
from train.runs.folder import REPORT

log = logging.getLogger(__name__)
app = console.command_line("Train anomaly detectors on the stores that featstore builds, and put them to work.")
Run = Annotated[Path, Argument(help="A folder that train run wrote.")]
Out = Annotated[Path | None, Option(help="The folder for the results. Default: a new one under ./runs.")]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
_MODELS = f"{', '.join(DETECTORS | CLASSIFIERS)}, or your own as package.module:name; several with commas."
_MODELS += f" Default: {DEFAULT_DETECTOR}."
Code = Annotated[str | None, Option(help="For a feature of your own, its code: package.module:name.")]
Own = Annotated[str | None, Option(help="For a run of your own model, its code: package.module:name.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Persist = Annotated[int | None, Option(help="Alarms that make an event. Default: enough for 0.2 false events an hour.")]
Dates = Annotated[DateOrder | None, Option(help="How to read a date such as 03-01-2027 in a file's name.")]
Host = Annotated[str, Option(help="Any but loopback needs a token in FEATSTORE_TOKEN.")]
_EVENT_FOUND = 3  # an exit code


def _names(given: list[str] | None) -> list[str]:
    return [name.strip() for option in given or [] for name in option.split(",") if name.strip()]


def _show(result: "train.RunResult | train.Comparison | train.ClassifierResult", *remarks: str) -> None:
    print(result.summary(), *remarks, sep="\n")
    if result.stopped:
        log.warning("To train on, repeat the command with --resume --out %s", result.folder)
    if (submission := result.folder / "submission").is_dir():
        print(f"The files for DCASE's evaluator are in {submission}")
    print(f"The results are in {result.folder}. Open {result.folder / REPORT}")


@app.command()
def run(
    store: Annotated[list[str], Option(help="A store's path or URL, such as fan.zarr. May be repeated.")],
    model: Annotated[list[str] | None, Option(help=_MODELS)] = None,
    feature: Annotated[list[str] | None, Option(help="Several with commas. Default: the model chooses.")] = None,
    paper: Annotated[bool, Option("--paper", help="Exactly as published, without our improvements.")] = False,
    epochs: Annotated[int | None, Option(help="A network's most epochs. Default: by model and data.")] = None,
    trials: Annotated[int | None, Option(help="Fit a detector this many times, for mean and spread.")] = None,
    seed: Annotated[int, Option(help="Decides the first weights, the shuffling and the held-out clips.")] = 0,
    false_alarm: Annotated[
        float | None, Option(help="The share of normal clips that may alarm. Default: 0.05.")
    ] = None,
    trust: Annotated[
        list[str] | None, Option(help="Paths, such as 'startup/*', of clips that are healthy however unusual.")
    ] = None,
    max_time: Annotated[float | None, Option(help="Seconds of training, after which the best model is kept.")] = None,
    resume: Annotated[bool, Option("--resume", help="Go on with a run that was killed or stopped.")] = False,
    memory: Annotated[float, Option(help="MiB for training data. A larger store is streamed.")] = Options.memory,
    device: Device = "auto",
    out: Out = None,
) -> None:
    """Fit a detector on normal clips and print AUC per ID; compare several; or fit the classifier."""
    models, features = _names(model) or [DEFAULT_DETECTOR], _names(feature)
    options: dict[str, Any] = {"paper": paper, "epochs": epochs, "trials": trials, "false_alarm": false_alarm}
    options |= {"seed": seed, "max_time": max_time, "resume": resume, "memory": memory, "device": device}
    options["trust"] = trust or None
    several, first = len(models) > 1 or len(features) > 1, next(iter(features), None)
    if classifiers := CLASSIFIERS.keys() & models:
        if several:
            raise UsageError(f"{min(classifiers)} is a classifier, so it runs alone and on one feature.")
        _show(train.run_classifier(store, out, model=models[0], feature=first, **options))
    elif several or len(store) > 1:
        _show(train.compare(store, out, models=models, features=features, **options))
    else:
        _show(train.run(store[0], out, model=models[0], feature=first, **options))


@app.command("eval")
def evaluate(
    run: Annotated[Path | None, Argument(help="A folder that train run wrote.")] = None,
    store: Annotated[
        list[str] | None, Option(help="A store's path or URL. Default: the run's own. With --scores, may be repeated.")
    ] = None,
    model: Own = None,
    scores: Annotated[
        list[Path] | None,
        Option(exists=True, help="In place of a run: a CSV of name,score, or a folder of DCASE's. May be repeated."),
    ] = None,
    false_alarm: Annotated[float | None, Option(help="With --scores: as in train run. Default: 0.05.")] = None,
    as_json: Json = False,
    device: Device = "auto",
    out: Out = None,
) -> None:
    """Evaluate a saved detector, or any program's scores, on a store's test clips."""
    if scores and store and not (run or model):
        aim = Options.false_alarm if false_alarm is None else false_alarm
        result = train.evaluate_scores(scores, store, out, false_alarm=aim)
    elif run and not scores and false_alarm is None and len(store or ()) < 2:
        result = train.evaluate(run, store[0] if store else None, out, model=model, device=device)
    else:
        raise UsageError("Use train eval RUN [--store STORE] [--model NAME], or train eval --scores CSV --store STORE.")
    if as_json:
        print(json.dumps({**result.metrics, "folder": str(result.folder)}))
    else:
        _show(result)


@app.command()
def score(
    run: Run,
    paths: Annotated[list[str], Argument(help="Files, folders or stores; or - for a WAV stream on stdin.")],
    id: Annotated[str | None, Option(help="The machine's ID. Default: from each path, or the run's only one.")] = None,
    persist: Persist = None,
    model: Own = None,
    feature: Code = None,
    report: Annotated[Path | None, Option(help="Draw the timeline into this HTML file.")] = None,
    fail_on_event: Annotated[bool, Option("--fail-on-event", help="Exit with 3 if there is an event.")] = False,
    date_order: Dates = None,
    as_json: Json = False,
    device: Device = "auto",
) -> None:
    """Judge new recordings with a saved detector: a verdict per clip or window, and events."""
    show = printing.Verdicts(as_json)
    options: dict[str, Any] = {"id": id, "persist": persist, "report": report, "date_order": date_order}
    options["model"] = model
    show.summary(scores := train.score(run, paths, feature=feature, device=device, on_verdict=show, **options))
    raise Exit(_EVENT_FOUND if fail_on_event and scores.events else not scores.complete)


@app.command()
def update(
    run: Run,
    paths: Annotated[list[str] | None, Argument(help="Healthy recordings: files, folders or stores.")] = None,
    id: Annotated[str | None, Option(help="Their machine; a new name adds one. Default: from each path.")] = None,
    replace: Annotated[bool, Option("--replace", help="Forget the machine's old sound, as after maintenance.")] = False,
    undo: Annotated[bool, Option("--undo", help="Take back the latest update that is still in force.")] = False,
    show: Annotated[bool, Option("--list", help="List the run's versions.")] = False,
    model: Own = None,
    feature: Code = None,
    device: Device = "auto",
) -> None:
    """Add recordings that were fine to a detector's baseline, as a new version of the run."""
    if bool(paths) + undo + show != 1 or (not paths and (id or replace)):
        raise UsageError("Give either the recordings to learn, or --undo, or --list.")
    if show:
        print("Version 1 is the run as it was fitted.", *(f"{v} ({v.time})" for v in train.versions(run)), sep="\n")
    else:
        print(
            train.update(run, paths, id=id, replace=replace, model=model, feature=feature, device=device)
            if paths
            else train.undo(run)
        )


@app.command()
def classify(
    run: Run,
    data_dir: Annotated[Path, Option("--data_dir", "--data-dir", help="A folder of recordings.")],
    results: Annotated[Path | None, Option(help="Gets a class number per line; -1 for an unreadable file.")] = None,
    times: Annotated[Path | None, Option(help="Gets each file's seconds.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print a line per file, with probabilities.")] = False,
    feature: Code = None,
    device: Device = "auto",
) -> None:
    """Name the machine and condition of each recording, in numeric order, with a saved classifier."""
    classified = train.classify(run, data_dir, results=results, times=times, feature=feature, device=device)
    printing.classified(classified, as_json)
    raise Exit(any(each.name is None for each in classified))


@app.command()
def export(
    run: Run,
    out: Annotated[Path | None, Option(help="Default: model.onnx in the run folder.")] = None,
    model: Own = None,
) -> None:
    """Write a neural detector or the classifier as ONNX, and check it with onnxruntime."""
    print(train.export(run, out, model=model))


@app.command()
def serve(
    run: Run,
    host: Host = "127.0.0.1",
    port: int = 8000,
    model: Own = None,
    feature: Code = None,
    device: Device = "auto",
) -> None:
    """Score posted recordings over HTTP, with a page to drop one on."""
    train.serve(run, host=host, port=port, model=model, feature=feature, device=device)


@app.command()
def watch(
    run: Run,
    folder: Annotated[Path, Argument(help="Where the recordings arrive, in a subfolder per machine.")],
    history: Annotated[Path | None, Option(help="The SQLite file. Default: history.sqlite in the run folder.")] = None,
    once: Annotated[bool, Option("--once", help="Judge what is new and exit, with no dashboard, as for cron.")] = False,
    as_json: Json = False,
    notify: Annotated[
        list[str] | None,
        Option(envvar="FEATSTORE_NOTIFY", help="An Apprise URL to tell when a state changes. May be repeated."),
    ] = None,
    host: Host = "127.0.0.1",
    port: int = 8000,
    persist: Persist = None,
    stale_after: Annotated[
        float | None, Option(help="Minutes without a recording that mean no-data. Default: by the recorder's rhythm.")
    ] = None,
    retire: Annotated[
        list[str] | None, Option(help="A machine that sends no more recordings. May be repeated.")
    ] = None,
    keep_days: Annotated[
        float | None, Option(help="Delete verdicts and events older than this from the history. Default: keep all.")
    ] = None,
    date_order: Dates = None,
    model: Own = None,
    feature: Code = None,
    device: Device = "auto",
) -> None:
    """Judge each machine's recordings as they arrive, keep their history, notify, and serve a dashboard."""
    options: dict[str, Any] = {"history": history, "once": once, "notify": notify or (), "host": host, "port": port}
    options |= {"persist": persist, "stale_after": stale_after, "date_order": date_order, "device": device}
    options |= {"model": model, "feature": feature, "retire": retire or (), "keep_days": keep_days}
    plant = train.watch(run, folder, on_change=partial(printing.plant, as_json=True) if as_json else None, **options)
    if once:
        printing.plant(plant, as_json)


@app.command()
def demo(
    plant: Annotated[bool, Option("--plant", help="Make weeks of a small plant, and serve its dashboard.")] = False,
    host: Host = "127.0.0.1",
    port: int = 8000,
    device: Device = "auto",
    out: Out = None,
) -> None:
    """Make synthetic machine sounds, then build, train and evaluate on them."""
    caveat = "The sounds are synthetic: these figures show that the pipeline works, not how well it finds real faults."
    if plant:
        train.demo_plant(out, host=host, port=port, device=device)
    else:
        _show(train.demo(out, device=device), caveat)


def main() -> None:
    console.run(app)
