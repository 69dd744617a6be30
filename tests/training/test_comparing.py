"""Several stores, models and features in one command."""

import json
import re
from pathlib import Path

import pytest

import train
from bench import dcase
from tests.support import write
from tests.training.conftest import rows, vectors
from train.models import DETECTORS

pytestmark = pytest.mark.usefixtures("no_report")


def test_the_table_holds_each_runs_figures_and_resumes(shell):
    vectors("fan.zarr", faults=0.1)
    vectors("pump.zarr", faults=0.03)
    line = (
        "train run --store fan.zarr --store pump.zarr --model ae,signature --model idnn --trials 2 --epochs 2 --out all"
    )
    ran = shell(line)
    alone = [train.run(f"{machine}.zarr", model="ae", trials=2, epochs=2) for machine in ("fan", "pump")]
    metrics = json.loads(Path("all/metrics.json").read_text())
    assert (ran.code, list(metrics["methods"]), "Leaving out idnn" in ran.err) == (0, ["ae", "signature"], True)
    assert metrics["auc"] == metrics["methods"]["ae"]["mean"]["auc"] == pytest.approx((alone[0].auc + alone[1].auc) / 2)
    assert re.search(rf"\nae +{100 * alone[0].auc:.2f} ±{100 * alone[0].metrics['auc_std']:.2f} / ", ran.out)
    assert rows("all/result.csv") == rows(alone[0].folder / "result.csv") + rows(alone[1].folder / "result.csv")
    assert Path("all/comparison.png").read_bytes().startswith(b"\x89PNG")
    assert ("published" in ran.out, "±" in re.search(r"\nsignature .*", ran.out)[0]) == (False, False)
    assert "signature is deterministic" in ran.err
    assert "all/fan-ae-own" in shell("train score all fan.zarr").err
    assert (shell(line).code, shell(line, "--resume").out) == (1, ran.out)


def test_runs_that_were_cut_short_are_marked():
    vectors()
    result = train.compare("fan.zarr", models=["signature", "ae"], max_time=1e-3)
    assert ([row[1].endswith("*") for row in result.table[1:]], result.stopped) == ([False, True], "--max-time")
    assert "cut short" in (result.folder / "report.html").read_text()


def test_one_command_sets_dcase_2020s_machines_beside_the_published_figures_and_warns_of_a_part(monkeypatch):
    machines = ["ToyCar", "ToyConveyor", "fan", "pump", "slider", "valve"]
    for machine in machines:
        for name in ("train/normal_id_02_1", "train/normal_id_02_2", "train/normal_id_02_3"):
            write(f"dev/{machine}/{name}.wav")
        for name in ("normal", "anomaly"):
            write(f"dev/{machine}/test/{name}_id_02_1.wav")
    assert all(model in DETECTORS for models, _ in dcase.COMPARISONS.values() for model in models)
    monkeypatch.setattr(dcase, "COMPARISONS", {"default": (("signature", "arcface"), False)})
    (text,), (again,) = (dcase.sections(Path("dev"), Path("out"), 1, 1) for _ in range(2))
    assert re.search(r"\| arcface( \| [\d.]+ / [\d.]+){7} \|\n.*autoencoder.* 73.51 / 59.66 \|\n.* 83.38 / 64.51", text)
    assert ("cannot be compared" in text, again, len(list(Path("out/default/submission").iterdir()))) == (True, text, 6)
