"""Options that do not apply, unfinished stores and damaged runs are refused with their cause."""

import json
import shutil
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest

import featstore
import train
from featstore import UsageError
from train import TrainError
from train.options import Keywords, Options

pytestmark = [pytest.mark.usefixtures("no_report"), pytest.mark.xdist_group("mistakes")]
RUNS = {"signature": {}, "fc-unet": {"epochs": 1}, "pcen-cnn": {"epochs": 1}}


def fit(model, out, **options):
    call = train.run_classifier if model == "pcen-cnn" else train.run
    return call("fan.zarr", out, model=model, feature="own", device="cpu", **RUNS[model] | options)


def load(model, run):
    return train.Classifier(run) if model == "pcen-cnn" else train.load(run)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A store, and two runs of each kind that differ in their values alone."""
    with chdir(top := tmp_path_factory.mktemp("mistakes")):
        for seed, prefix in enumerate(("other-", "")):
            values = np.random.default_rng(seed).standard_normal((40, 8, 16))
            featstore.from_arrays("fan.zarr", "own", values, labels=[0] * 32 + [1] * 8)
            for model in RUNS:
                fit(model, prefix + model)
    return top


@pytest.fixture(autouse=True)
def _copies(made, _own_folder):
    shutil.copytree(made, ".", dirs_exist_ok=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--model signature --epochs 3", "--epochs does not apply to signature"),
        ("--model signature --paper", "--paper does not apply to signature"),
        ("--model signature --feature own,own --epochs 3", "--epochs does not apply to signature"),
        ("--model pcen-cnn --false-alarm 0.05", "--false-alarm does not apply to pcen-cnn"),
        ("--model pcen-cnn --trials 2", "--trials does not apply to pcen-cnn"),
        ("--model pcen-cnn,ae", "runs alone"),
        ("--model signature --device gpu", "no device 'gpu'"),
    ],
)
def test_an_option_that_would_be_ignored_is_a_usage_error(arguments, message, shell):
    ran = shell(f"train run --store fan.zarr {arguments}")
    assert (ran.code, message in ran.err, Path("runs").exists()) == (2, True, False), ran.err


def test_signature_takes_the_options_that_every_detector_does(shell):
    options = "--trials 2 --seed 1 --max-time 99 --resume --memory 5 --device cpu --false-alarm 0.2"
    assert shell(f"train run --store fan.zarr --model signature {options}").code == 0
    assert train.run("fan.zarr", model="signature", paper=False, epochs=None).model == "signature"


def test_a_comparison_gives_each_option_to_the_models_that_take_it():
    result = train.compare("fan.zarr", models=["signature", "ae"], paper=True, epochs=2)
    saved = [json.loads((run.folder / "settings.json").read_text())["options"] for run in result.runs]
    assert [(options["paper"], options["epochs"]) for options in saved] == [(False, None), (True, 2)]


@pytest.mark.parametrize("call", ["run", "compare", "run_classifier"])
def test_an_unknown_keyword_is_named(call):
    assert list(Keywords.__annotations__) == list(Options.__annotations__)
    with pytest.raises(UsageError, match=r"no option 'epoch'.*epochs"):
        getattr(train, call)("fan.zarr", epoch=3)


def test_an_unfinished_store_is_refused_and_scoring_it_warns(shell, monkeypatch):
    store = featstore.open("fan.zarr")
    store.unfinished = True
    monkeypatch.setattr(featstore, "open", lambda _: store)
    for line in ("run", "run --model signature,ae", "run --model pcen-cnn --feature own", "eval signature"):
        ran = shell(f"train {line} --store fan.zarr")
        assert (ran.code, "unfinished" in ran.err, "run featstore build again" in ran.err) == (1, True, True), ran.err
    assert not Path("runs").exists()
    ran = shell("train score signature fan.zarr")
    assert (ran.code, "unfinished" in ran.err) == (0, True)


def zero_4_kib(path, at=0.5):
    data = bytearray(path.read_bytes())
    start = int(at * len(data))
    data[start : start + 4096] = bytes(len(data[start : start + 4096]))
    path.write_bytes(data)


@pytest.mark.parametrize("model", RUNS)
@pytest.mark.parametrize(
    "harm",
    [
        zero_4_kib,
        lambda path: zero_4_kib(path, 0),
        lambda path: shutil.copy(f"other-{path}", path),
        lambda path: path.write_bytes(path.read_bytes()[:-10]),
        Path.unlink,
    ],
    ids=["zeroed", "header", "another run's", "cut", "gone"],
)
def test_harmed_weights_are_damaged(model, harm):
    load(model, model)
    harm(Path(model, "weights.safetensors"))
    with pytest.raises(TrainError, match="damaged"):
        load(model, model)


def without_each_key(document):
    for key, value in document.items():
        yield {name: kept for name, kept in document.items() if name != key}
        yield from (document | {key: rest} for rest in (without_each_key(value) if isinstance(value, dict) else ()))


@pytest.mark.parametrize("model", RUNS)
def test_settings_that_lack_any_key_are_damaged(model):
    path = Path(model, "settings.json")
    settings = json.loads(path.read_text())
    for harmed in without_each_key(settings):
        path.write_text(json.dumps(harmed))
        with pytest.raises(TrainError, match="damaged"):
            load(model, model)
    path.write_text(json.dumps(settings, sort_keys=True))
    load(model, model)


@pytest.mark.parametrize("model", RUNS)
def test_a_run_of_format_1_has_no_checksum_but_what_does_not_fit_is_damage(model):
    path = Path(model, "settings.json")
    settings = json.loads(path.read_text()) | {"format": 1}
    del settings["checksum"]
    path.write_text(json.dumps({name: value for name, value in settings.items() if name != "recipe"}))
    with pytest.raises(TrainError, match=r"damaged \('recipe' is missing"):
        load(model, model)
    path.write_text(json.dumps(settings))
    load(model, model)
    shutil.copy(f"{'pcen-cnn' if model == 'fc-unet' else 'fc-unet'}/weights.safetensors", model)
    with pytest.raises(TrainError, match="damaged"):
        load(model, model)


@pytest.mark.parametrize("model", ["fc-unet", "pcen-cnn"])
def test_a_harmed_checkpoint_is_damaged_and_deleting_it_is_the_remedy(model):
    for seed, out in enumerate("ab"):
        fit(model, out, epochs=2, seed=seed, max_time=1e-3)
    path = min(Path("a").glob("checkpoint*"))
    for harm in (zero_4_kib, lambda path: zero_4_kib(path, 0), lambda path: shutil.copy(f"b/{path.name}", path)):
        harm(path)
        with pytest.raises(TrainError, match=r"damaged.*Delete it"):
            fit(model, "a", epochs=2, resume=True)
    path.unlink()
    assert fit(model, "a", epochs=2, resume=True).stopped is None


def test_slow_libraries_stay_off_the_paths_that_do_not_need_them():
    script = (
        "import sys, train.cli\n"
        "run = 'run --store fan.zarr '\n"
        "for line in ('score signature fan.zarr', run + '--model signature', run + '--epochs 1'):\n"
        "    train.cli.app(line.split(), standalone_mode=False)\n"
        "    print('loaded', *sorted({'matplotlib', 'sklearn', 'torch', 'torchaudio'} & set(sys.modules)))\n"
    )
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    loaded = [line.split()[1:] for line in ran.stdout.splitlines() if line.startswith("loaded")]
    assert loaded == [[], [], ["torch"]], ran.stderr
