"""The ``train`` command: arguments in, results out."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import train
from featstore import UsageError
from featstore.internal import console
from train import printing
from train.detectors import CLASSIFIER, DEFAULT_MEMORY, MODELS

app = console.command_line("Train anomaly detectors on the stores that featstore builds, and put them to work.")
Run = Annotated[Path, Argument(help="A folder that train run wrote.")]
Out = Annotated[Path | None, Option(help="The folder for the results. Default: a new one under ./runs.")]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


def _names(given: list[str] | None) -> list[str]:
    return [name.strip() for option in given or [] for name in option.split(",") if name.strip()]


@app.command()
def run(
    store: Annotated[list[str], Option(help="A store's path or URL, such as fan.zarr. May be repeated.")],
    model: Annotated[
        list[str] | None, Option(help=f"{', '.join(MODELS)} or {CLASSIFIER}; several with commas. Default: fc-unet.")
    ] = None,
    feature: Annotated[list[str] | None, Option(help="Several with commas. Default: the model chooses.")] = None,
    paper: Annotated[bool, Option("--paper", help="Exactly as published, without our improvements.")] = False,
    epochs: Annotated[int | None, Option(help="The most epochs. Default: by model and amount of data.")] = None,
    trials: Annotated[int, Option(help="Train this many times, and report mean and spread.")] = 1,
    seed: Annotated[int, Option(help="Decides the first weights, the shuffling and the held-out clips.")] = 0,
    false_alarm: Annotated[float, Option(help="The share of normal clips that may raise an alarm.")] = 0.05,
    max_time: Annotated[float | None, Option(help="Seconds of training, after which the best model is kept.")] = None,
    resume: Annotated[bool, Option("--resume", help="Go on with a run that was killed or stopped.")] = False,
    memory: Annotated[float, Option(help="MiB for training data. A larger store is streamed.")] = DEFAULT_MEMORY,
    device: Device = "auto",
    out: Out = None,
) -> None:
    """Fit a detector on normal clips and print AUC per ID; compare several; or fit the classifier."""
    models, features = _names(model) or ["fc-unet"], _names(feature)
    options: dict[str, Any] = {"paper": paper, "epochs": epochs, "seed": seed, "memory": memory}
    options |= {"max_time": max_time, "resume": resume, "device": device}
    if CLASSIFIER in models:
        if len(models) > 1 or len(features) > 1 or trials != 1:
            raise UsageError(f"{CLASSIFIER} runs alone, on one feature, and has folds in place of --trials.")
        fitted = train.run_classifier(store, out, feature=next(iter(features), None), **options)
        printing.classifier(fitted)
        printing.folder(fitted)
        return
    options |= {"trials": trials, "false_alarm": false_alarm}
    if len(store) > 1 or len(models) > 1 or len(features) > 1:
        comparison = train.compare(store, out, models=models, features=features, **options)
        printing.comparison(comparison)
        printing.folder(comparison)
    else:
        result = train.run(store[0], out, model=models[0], feature=next(iter(features), None), **options)
        printing.run(result)
        printing.folder(result)


@app.command("eval")
def evaluate(
    run: Run,
    store: Annotated[str | None, Option(help="A store's path or URL. Default: the run's own.")] = None,
    as_json: Json = False,
    device: Device = "auto",
    out: Out = None,
) -> None:
    """Evaluate a saved detector on a store's test clips."""
    result = train.evaluate(run, store, out, device=device)
    if as_json:
        print(json.dumps({**result.metrics, "folder": str(result.folder)}))
    else:
        printing.run(result)
        printing.folder(result)


@app.command()
def score(
    run: Run,
    paths: Annotated[list[str], Argument(help="Files, folders or stores; or - for a WAV stream on stdin.")],
    id: Annotated[str | None, Option(help="The machine's ID. Default: from each path, or the run's only one.")] = None,
    persist: Annotated[
        int | None, Option(help="Alarms that make an event. Default: enough for 0.2 false events an hour.")
    ] = None,
    report: Annotated[Path | None, Option(help="Draw the timeline into this HTML file.")] = None,
    as_json: Json = False,
    device: Device = "auto",
) -> None:
    """Judge new recordings with a saved detector: a verdict per clip or window, and events."""
    show = printing.Verdicts(as_json)
    scores = train.score(run, paths, id=id, persist=persist, report=report, device=device, on_verdict=show)
    show.summary(scores)
    raise Exit(not scores.complete)


@app.command()
def classify(
    run: Run,
    data_dir: Annotated[Path, Option("--data_dir", "--data-dir", help="A folder of recordings.")],
    results: Annotated[Path | None, Option(help="Gets a class number per line; -1 for an unreadable file.")] = None,
    times: Annotated[Path | None, Option(help="Gets each file's seconds.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print a line per file, with probabilities.")] = False,
    device: Device = "auto",
) -> None:
    """Name the machine and condition of each recording, in numeric order, with a saved classifier."""
    classified = train.classify(run, data_dir, results=results, times=times, device=device)
    printing.classified(classified, as_json)
    raise Exit(any(each.name is None for each in classified))


@app.command()
def export(run: Run, out: Annotated[Path | None, Option(help="Default: model.onnx in the run folder.")] = None) -> None:
    """Write a neural detector or the classifier as ONNX, and check it with onnxruntime."""
    print(train.export(run, out))


@app.command()
def serve(
    run: Run,
    host: Annotated[str, Option(help="Any but loopback needs a token in FEATSTORE_TOKEN.")] = "127.0.0.1",
    port: int = 8000,
    device: Device = "auto",
) -> None:
    """Score posted recordings over HTTP, with a page to drop one on."""
    train.serve(run, host=host, port=port, device=device)


@app.command()
def demo(device: Device = "auto", out: Out = None) -> None:
    """Make synthetic machine sounds, then build, train and evaluate on them."""
    result = train.demo(out, device=device)
    printing.run(result)
    print("The sounds are synthetic: these figures show that the pipeline works, not how well it detects real faults.")
    printing.folder(result)


def main() -> None:
    console.run(app)
