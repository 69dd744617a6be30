"""Users' estimators, modules and classes in ``train.run``."""

import json
import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.ensemble import IsolationForest
from sklearn.linear_model import LogisticRegression
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import LocalOutlierFactor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import OneClassSVM
from torch import nn

import featstore
import train
from featstore import UsageError
from tests.support import write_many
from tests.training.conftest import DEVICES, rows, vectors
from tests.training.test_run import Distance
from train import TrainError

KNN = pytest.importorskip("pyod.models.knn").KNN  # make gpu-check runs without the extras
pytestmark = pytest.mark.usefixtures("no_report")


class Nearest:
    def fit(self, clips):
        self.frames = np.concatenate(clips)

    def anomaly_score(self, clips):
        return [np.linalg.norm(clip[:, None] - self.frames, axis=2).min(1).mean() for clip in clips]


class Recurrent(nn.Module):
    """With what a batch of trials or a CUDA graph cannot take, and parameters that get no gradient."""

    context = 3

    def __init__(self):
        super().__init__()
        self.lstm, self.unused = nn.LSTM(12, 6, batch_first=True), nn.Linear(2, 2)
        self.frozen, self.output = nn.Linear(6, 6).requires_grad_(False), nn.Parameter(torch.randn(12, 6) / 3)

    def forward(self, rows):
        assert rows.sum().item() is not None
        return nn.functional.linear(self.frozen(self.lstm(rows.mul_(2))[0]).flatten(0, 1), self.output)


def scores(run):
    return {name: float(score) for path in Path(run).glob("anomaly_score_*") for name, score in rows(path)}


@pytest.mark.parametrize(
    "model",
    [
        LocalOutlierFactor(),
        GaussianMixture(),
        KNN(),
        make_pipeline(StandardScaler(), KNN()),
        make_pipeline(StandardScaler(), OneClassSVM()),
    ],
    ids=str,
)
def test_either_librarys_sign_finds_the_faults_and_the_run_opens_with_the_estimator(model):
    vectors()
    result = train.run("fan.zarr", "run", model=model)
    assert (result.auc > 0.95, sum(r.detected for r in result.ids) >= 18) == (True, True)
    assert not [name for name in vars(model) if name.endswith("_")]  # the caller's stays unfitted
    found = {verdict.path: verdict.score for verdict in train.load("run", model=model).files("fan.zarr")}
    assert scores("run") == pytest.approx({name: found[name] for name in scores("run")})


def test_with_paper_the_scores_are_the_estimators_own_for_each_id():
    store = vectors(frames=(6,))
    train.run("fan.zarr", "run", model=KNN(), paper=True)
    for id_ in store.ids:
        training, test = (store.clips(id=id_, split=split) for split in ("train", "test"))
        x, y = (np.array(list(store.read_many(clips, "own")), float) for clips in (training, test))
        expected = KNN().fit(np.hstack([x.mean(1), x.std(1)])).decision_function(np.hstack([y.mean(1), y.std(1)]))
        assert [scores("run")[clip.path] for clip in test] == pytest.approx(expected)


def test_thresholds_come_from_clips_that_the_estimator_has_not_seen():
    """Every clip is its own nearest neighbour, so the training clips' scores would all be 0."""
    values = np.random.default_rng(0).standard_normal((1400, 6))
    featstore.from_arrays("fan.zarr", "own", values, splits=["train"] * 400 + ["test"] * 1000)
    (result,) = train.run("fan.zarr", model=KNN(n_neighbors=1)).ids
    assert 15 < result.false_alarms < 100


def test_the_seed_decides_a_random_estimator_and_a_deterministic_one_has_one_trial(caplog):
    values = np.random.default_rng(0).standard_normal((30, 4))
    featstore.from_arrays("fan.zarr", "own", values, labels=[0] * 20 + [1] * 10)
    first, again = (train.run("fan.zarr", out, model=IsolationForest(n_estimators=3), trials=2) for out in "ab")
    assert (scores("a"), first.metrics["trials"], first.metrics["auc_std"] > 0) == (
        scores("b"),
        again.metrics["trials"],
        True,
    )
    assert "trials" not in train.run("fan.zarr", model=GaussianMixture(random_state=1), trials=10).metrics
    assert "deterministic" in caplog.text


def test_the_small_interface_gets_whole_clips_and_its_arrays_back():
    vectors(frames=(4,))
    assert train.run("fan.zarr", "run", model=Nearest).auc == 1
    train.evaluate("run", out="again", model=type("Moved", (Nearest,), {}))
    assert scores("again") == scores("run")

    class Listing(Nearest):
        def fit(self, clips):
            super().fit(clips)
            self.clips = clips

    train.run("fan.zarr", "other", model=Listing)
    with pytest.raises(TrainError, match=r"cannot keep self\.clips of Listing"):
        train.load("other", model=Listing)


def test_a_module_whose_code_has_changed_is_refused_although_its_repr_has_not(monkeypatch):
    vectors(frames=(8,))
    train.run("fan.zarr", "run", model=Recurrent, epochs=1, false_alarm=0.2)
    monkeypatch.setattr(Recurrent, "forward", lambda self, rows, old=Recurrent.forward: old(self, rows).relu())
    with pytest.raises(TrainError, match="other scores"):
        train.load("run", model=Recurrent)
    with pytest.raises(TrainError, match=r"fitted with Recurrent\("):
        train.load("run", model=nn.Linear(12, 12))


def test_an_own_model_scores_watches_and_serves_recordings(shell, monkeypatch):
    write_many("data/fan/id_00/normal", 8)
    write_many("plant/id_00", 1)
    train.run(featstore.build("data", features="logmel").stores[0].path, "run", model=KNN(n_neighbors=2))
    Path("knn.py").write_text("from pyod.models.knn import KNN\nmodel = KNN(n_neighbors=2)\n")
    scored = shell("train score run plant --model knn:model --json")
    assert (
        json.loads(scored.out.splitlines()[0])["score"]
        == train.score("run", "plant", model=KNN(n_neighbors=2)).verdicts[0].score
    )
    os.utime(next(Path("plant/id_00").iterdir()), (1e9, 1e9))
    assert json.loads(shell("train watch run plant --once --json --model knn:model").out)["scored"] == 1
    monkeypatch.setattr("uvicorn.Server.run", lambda *_, **__: None)
    assert [shell(f"train serve run --port 0 {more}").code for more in ("", "--model knn:model")] == [1, 0]
    del sys.modules["knn"]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("make", "frames"),
    [
        (lambda: nn.Sequential(nn.Linear(12, 2), nn.BatchNorm1d(2), nn.LazyLinear(12)).double(), ()),
        (lambda: nn.Sequential(nn.Linear(60, 10), nn.Linear(10, 60)), (8,)),
        (Recurrent, (8,)),
    ],
    ids=["vectors", "five frames", "context"],
)
def test_a_module_is_trained_in_trials_and_opens_again(make, frames, device):
    vectors(frames=frames)
    result = train.run("fan.zarr", "run", model=make, epochs=6, trials=2, paper=False, false_alarm=0.2, device=device)
    losses = [[float(row[2]) for row in rows(f"run/losses{part}.csv")[1:]] for part in ("", "-trial2")]
    assert (result.auc > 0.95, losses[0] != losses[1], losses[0][-1] < losses[0][0]) == (True, True, True)
    train.evaluate("run", out="again", model=make, device=device)
    assert scores("again") == pytest.approx(scores("run"), rel=1e-4)


def test_a_modules_own_weights_are_the_start_and_stay_as_they_are():
    vectors()
    module = nn.Linear(12, 12, bias=False)
    nn.init.eye_(module.weight)
    train.run("fan.zarr", "run", model=module, epochs=1, false_alarm=0.2)
    assert (float(rows("run/losses.csv")[1][1]), torch.equal(module.weight, torch.eye(12))) == (0, True)


def test_a_run_folder_never_imports_the_model_that_it_names(shell, monkeypatch):
    vectors()
    Path("mine.py").write_text("from sklearn.mixture import GaussianMixture\nae = GaussianMixture()\n")
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path not in ("", ".")])
    assert shell("train run --store fan.zarr --model mine:ae --out run").code == 0
    del sys.modules["mine"]
    for line in ("score run fan.zarr", "eval run", "export run"):
        ran = shell(f"train {line}")
        assert (ran.code, "your own model, ae," in ran.err, "mine" in sys.modules) == (1, True, False)
    again = json.loads(shell("train eval run --model mine:ae --json").out)
    del sys.modules["mine"]
    assert again["ids"] == json.loads(Path("run/metrics.json").read_text())["ids"]
    for other in ("ae", GaussianMixture(2)):
        with pytest.raises(TrainError, match=r"fitted with GaussianMixture\(\), not"):
            train.load("run", model=other)
    with pytest.raises(TrainError, match="started with own"):
        train.run("fan.zarr", "run", model=train.models.choose(GaussianMixture(2))._replace(name="ae"), resume=True)


def test_an_estimator_that_fits_differently_later_is_refused(monkeypatch):
    vectors()
    train.run("fan.zarr", "run", model=GaussianMixture)
    monkeypatch.setattr(GaussianMixture, "score_samples", lambda _, x: x[:, 0])
    with pytest.raises(TrainError, match="other scores"):
        train.load("run", model=GaussianMixture)


def test_own_models_join_a_comparison():
    vectors()
    result = train.compare("fan.zarr", "all", models=["signature", KNN(), KNN(n_neighbors=9), Distance])
    assert list(result.methods) == ["signature", "KNN", "KNN-2", "Distance"]
    assert train.evaluate("all/fan-Distance-own", model=Distance).auc == result.runs[-1].auc


@pytest.mark.parametrize(
    ("model", "error", "message"),
    [
        ("nowhere:net", UsageError, "'nowhere:net' cannot be imported"),
        ("math:pi", UsageError, "A float is no model"),
        (nn.Linear, UsageError, "without arguments"),
        (nn.Linear(12, 3), UsageError, r"must map \(rows, 12\) to one tensor of that size"),
        (nn.Identity(), UsageError, "no parameters"),
        (LogisticRegression(), TrainError, r"LogisticRegression failed to fit \d+ clips of one"),
        (StandardScaler(), TrainError, "failed to score"),
        (type("Odd", (Nearest,), {"anomaly_score": lambda _, clips: 1}), TrainError, "not one number for each"),
        (type("Odd", (Nearest,), {"anomaly_score": lambda _, clips: [np.nan] * len(clips)}), TrainError, "NaN"),
    ],
)
def test_what_cannot_work_is_named_and_leaves_no_folder(model, error, message):
    vectors()
    with pytest.raises(error, match=message):
        train.run("fan.zarr", "run", model=model)
    assert not Path("run").exists()


def test_the_examples_in_the_docs(shell):
    write_many("data/fan/id_00/normal", 30)
    write_many("data/fan/id_00/abnormal", 4)
    featstore.build("data", features="logmel")
    page = (Path(__file__).parents[2] / "docs/own-detectors.md").read_text()
    examples = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    for example in examples:
        assert example.count("\n") <= 15
        exec(example, {})
    lines = re.findall(r"(?m)^    (train .*)", page)
    assert [shell(line).code for line in lines] == [0] * len(lines) != []
