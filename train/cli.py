"""The ``train`` command: arguments in, results out."""

from pathlib import Path
from typing import Annotated

from typer import Option

import train
from featstore import UsageError, console

app = console.command_line("Train anomaly detectors on the stores that featstore builds.")
Out = Annotated[Path | None, Option(help="The run folder. Default: a new one under ./runs.")]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]


def _percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{100 * fraction:.2f}"


def _show(result: train.RunResult) -> None:
    if result.auc is None:
        lacking = (
            "normal test clips beside its anomalies" if any(u.anomalies for u in result.ids) else "labelled anomalies"
        )
        print(f"There is nothing to evaluate: no ID of {result.machine} has {lacking}.")
    else:
        rows = [[u.name, u.normals, u.anomalies, _percent(u.auc), _percent(u.pauc)] for u in result.ids]
        mean = ["mean", "", "", _percent(result.auc), _percent(result.pauc)]
        print(console.table([[result.machine, "normal", "anomaly", "AUC", "pAUC"], *rows, mean]))
    print(f"The run is in {result.folder}")


@app.command()
def run(
    store: Annotated[list[str], Option(help="A store's path or URL, such as fan.zarr.")],
    model: Annotated[str, Option(help="The detector.")] = "fc-unet",
    feature: Annotated[str | None, Option(help="Default: chosen by machine type.")] = None,
    paper: Annotated[bool, Option("--paper", help="Exactly as published: unscaled, up to 10,000 epochs.")] = False,
    epochs: Annotated[int | None, Option(help="The most epochs. Default: 100; on a small store, 4,000 steps.")] = None,
    seed: Annotated[int, Option(help="Decides the first weights, the shuffling and the validation clips.")] = 0,
    false_alarm: Annotated[float, Option(help="The share of normal clips that may raise an alarm.")] = 0.05,
    device: Device = "auto",
    out: Out = None,
) -> None:
    """Fit a detector on a store's normal clips, and print AUC and pAUC per ID."""
    if len(store) > 1:
        raise UsageError("A run takes one --store. Run the command once for each.")
    _show(
        train.run(
            store[0],
            out,
            model=model,
            feature=feature,
            paper=paper,
            epochs=epochs,
            seed=seed,
            false_alarm=false_alarm,
            device=device,
        )
    )


@app.command()
def demo(device: Device = "auto", out: Out = None) -> None:
    """Make synthetic machine sounds, then build, train and evaluate on them."""
    _show(train.demo(out, device=device))
    print("The sounds are synthetic: these figures show that the pipeline works, not how well it detects real faults.")


def main() -> None:
    console.run(app)
