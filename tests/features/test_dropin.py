"""``featstore.librosa`` against librosa."""

import inspect
import os
import pickle
import re
import subprocess
import sys
import warnings
from operator import attrgetter
from pathlib import Path

import librosa
import numpy as np
import pytest
import torch

import featstore.librosa as ours
from featstore.librosa import _handover
from tests.features.calls import CALLS, assert_close, draw
from tests.features.signals import signal
from tests.features.stand_in_cuda import StandInCuda
from tests.support import sound

SEEDS = range(400 if os.environ.get("FEATSTORE_TEST_ALL") else 24)
Y = sound(0, 1)
S = np.abs(librosa.stft(Y))
DIFFERENTIABLE = ["stft", "power_to_db", "amplitude_to_db", "pcen"]
DIFFERENTIABLE += [f"feature.{name}" for name in ("melspectrogram", "mfcc", "delta")]
pytestmark = pytest.mark.filterwarnings("ignore:n_fft=")


@pytest.fixture
def handed_over(monkeypatch):
    """The names of the calls that went to librosa."""
    names, through = [], _handover._through_numpy
    monkeypatch.setattr(_handover, "_through_numpy", lambda f, *rest: names.append(f.__name__) or through(f, *rest))
    return names


def outcome(lib, name, call):
    """The result or the error, and how each warning starts."""
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        try:
            found = attrgetter(name)(lib)(**call)
        except (librosa.ParameterError, TypeError) as error:
            found = error
    return found, {str(each.message)[:45] for each in caught}


def assert_same_outcome(name, call):
    before = {key: value.copy() for key, value in call.items() if isinstance(value, np.ndarray)}
    (found, said), (expected, should_say) = outcome(ours, name, call), outcome(librosa, name, call)
    np.testing.assert_equal({key: call[key] for key in before}, before)
    if isinstance(expected, Exception):
        assert repr(found) == repr(expected)
    else:
        assert said == should_say
        assert_close(name, call, found, expected)


def usual(name, y=Y):
    source = CALLS[name][0][0]
    return {source: y if source == "y" else np.abs(librosa.stft(y))}


def as_tensors(call):
    return {key: torch.from_numpy(v.copy()) if isinstance(v, np.ndarray) else v for key, v in call.items()}


@pytest.mark.parametrize("name", CALLS)
def test_random_calls_agree_with_librosa(name, handed_over):
    computed = 0
    for seed in SEEDS:
        call = draw(name, seed)
        handed_over.clear()
        try:
            assert_same_outcome(name, call)
        except AssertionError as error:
            shown = {key: getattr(value, "shape", None) or value for key, value in call.items()}
            raise AssertionError(f"seed {seed}: {shown}") from error
        computed += not handed_over
    assert computed >= len(SEEDS) / 3


@pytest.mark.parametrize("name", CALLS)
def test_long_channels_many_clips_and_silence(name, handed_over):
    seconds = 4 if name == "effects.harmonic" else 30  # librosa's is slow
    long = np.stack([sound(1, seconds), sound(2, seconds) * 1e-3])
    for y in (long, long[0, :384_000].reshape(-1, 8000), np.zeros(9000, np.float32)):
        assert_same_outcome(name, usual(name, y))
    assert handed_over == []


@pytest.mark.parametrize("name", ["stft", "feature.spectral_bandwidth", "feature.spectral_flatness"])
def test_what_the_weakest_bins_decide_is_right_for_a_pure_tone(name):
    assert_same_outcome(name, {"y": signal("pure tone", 22_050), "center": False})


@pytest.mark.parametrize("name", CALLS)
def test_a_tensor_stays_a_tensor_also_under_autocast_and_on_cuda(name, handed_over, monkeypatch):
    call, function = usual(name), attrgetter(name)(ours)
    expected = attrgetter(name)(librosa)(**call)
    with torch.autocast("cpu"):
        assert_close(name, call, function(**as_tensors(call)).numpy(), expected)
    StandInCuda().install(monkeypatch)
    assert_close(name, call, function(**as_tensors(call)).numpy(), expected)
    assert handed_over == []


@pytest.mark.gpu
@pytest.mark.parametrize("name", CALLS)
def test_a_cuda_tensor_stays_on_its_device(name):
    call = usual(name)
    found = attrgetter(name)(ours)(**{key: value.cuda() for key, value in as_tensors(call).items()})
    assert found.is_cuda
    assert_close(name, call, found.cpu().numpy(), attrgetter(name)(librosa)(**call))


@pytest.mark.parametrize("name", CALLS)
def test_a_gradient_is_right_or_refused(name):
    ((key, data),) = usual(name, Y[:6000]).items()
    function, x = attrgetter(name)(ours), torch.tensor(data, requires_grad=True)
    if name not in DIFFERENTIABLE:
        with pytest.raises(librosa.ParameterError, match="requires a gradient"):
            function(**{key: x})
        return
    rng, values = np.random.default_rng(0), function(**{key: x})
    weights, step = rng.random(values.shape), 1e-6 * data * rng.random(data.shape)
    (values.real * torch.from_numpy(weights)).sum().backward()
    above, below = ((attrgetter(name)(librosa)(**{key: data + s}).real * weights).sum() for s in (step, -step))
    assert (x.grad.numpy() * step).sum() == pytest.approx((above - below) / 2, rel=2e-3)


@pytest.mark.parametrize("name", ["stft", "feature.melspectrogram", "feature.rms", "feature.spectral_contrast"])
def test_no_grad_holds_for_a_long_clip_that_requires_a_gradient(name):
    function, y = attrgetter(name)(ours), torch.from_numpy(np.tile(Y, 8))
    with torch.no_grad():
        found = function(y=y.clone().requires_grad_())
    assert not found.requires_grad
    assert torch.equal(found, function(y=y))


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("stft", {"y": Y, "window": np.hanning}),
        ("stft", {"y": Y, "dtype": np.complex128}),
        ("stft", {"y": Y, "pad_mode": "wrap"}),
        ("stft", {"y": Y, "hop_length": 0}),
        ("stft", {"y": Y[:100], "center": False}),
        ("stft", {"y": (Y * 100).astype(np.int16)}),
        ("stft", {"y": np.append(Y, np.float32("nan"))}),
        ("stft", {"y": Y.tolist()}),
        ("stft", {"y": Y, "size": 3}),
        ("cqt", {"y": Y, "hop_length": 441}),
        ("cqt", {"y": Y, "sr": 4000}),
        ("cqt", {"y": Y, "filter_scale": 0.5}),
        ("power_to_db", {"S": S, "ref": np.median}),
        ("power_to_db", {"S": S, "top_db": -1}),
        ("power_to_db", {"S": S, "axes": (0,)}),
        ("amplitude_to_db", {"S": S * 1j}),
        ("pcen", {"S": S, "max_size": 3}),
        ("pcen", {"S": S, "b": 2}),
        ("effects.harmonic", {"y": Y[:5000], "kernel_size": 5}),
        ("feature.melspectrogram", {"y": Y, "norm": 1}),
        ("feature.melspectrogram", {}),
        ("feature.mfcc", {"S": S, "lifter": -1}),
        ("feature.melspectrogram", {"y": Y, "fmin": "H2"}),
        ("feature.delta", {"data": S, "mode": "mirror"}),
        ("feature.delta", {"data": S, "width": 4}),
        ("feature.chroma_stft", {"y": Y, "n_chroma": 24}),
        ("feature.chroma_cqt", {"y": Y, "n_chroma": 24}),
        ("feature.tonnetz", {}),
        ("feature.spectral_centroid", {"S": -S}),
        ("feature.spectral_centroid", {"S": S + np.float32("inf")}),
        ("feature.spectral_contrast", {"y": Y, "n_bands": 7}),
        ("feature.spectral_rolloff", {"y": Y, "roll_percent": 1}),
        ("feature.rms", {"S": S, "frame_length": 100}),
        ("feature.zero_crossing_rate", {"y": Y, "zero_pos": False}),
    ],
)
def test_rare_and_wrong_arguments_go_to_librosa(name, call, handed_over):
    assert_same_outcome(name, call)
    assert handed_over == [name.split(".")[-1]]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("cqt", {"fmin": "C2", "n_bins": 36}),
        ("feature.chroma_cqt", {"fmin": "A#2", "n_octaves": 3}),
        ("feature.melspectrogram", {"fmin": "C2", "fmax": "C8"}),
        ("feature.spectral_contrast", {"fmin": "Eb3"}),
        ("feature.mfcc", {"ref": np.max, "top_db": 20}),
    ],
)
def test_note_names_and_decibel_options_do_not(name, options, handed_over):
    assert_same_outcome(name, {"y": Y, **options})
    assert handed_over == []


def test_a_rare_argument_at_its_default_does_not(handed_over):
    assert_same_outcome("cqt", {"y": Y, "res_type": "soxr_hq", "dtype": None, "scale": True})
    assert handed_over == []


def test_a_tensor_goes_to_librosa_and_comes_back():
    values, state = ours.pcen(torch.from_numpy(S), return_zf=True)
    torch.testing.assert_close((values, state), tuple(map(torch.from_numpy, librosa.pcen(S, return_zf=True))))
    with pytest.raises(librosa.ParameterError, match="requires a gradient"):
        ours.stft(torch.tensor(Y, requires_grad=True), window=np.hanning)


def test_the_thread_count_is_restored():
    threads = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        ours.stft(Y)
        ours.stft(Y, window=np.hanning)
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(threads)


THREADS_AND_FORKS = """
import multiprocessing, threading
import numpy as np, torch
import featstore, featstore.librosa as librosa

inside, done = threading.Event(), threading.Event()
short_call = (lambda: (inside.set(), done.wait()), (), {})
threading.Thread(target=librosa._handover._on_one_thread, args=short_call).start()
inside.wait()
print(torch.get_num_threads())
done.set()

def total(seed):
    y = np.random.default_rng(seed).random(220_500, np.float32)
    return librosa.feature.mfcc(y=y).sum() + featstore.extract(y, 22_050, "mel").numpy().sum()

expected = total(0)
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(np.isclose(pool.apply_async(total, [0]).get(30), expected))

def after_the_script_has_ended():
    threading.main_thread().join()
    print(librosa.stft(np.zeros(600_000, np.float32)).any())

threading.Thread(target=after_the_script_has_ended).start()
"""


@pytest.mark.skipif(sys.platform != "linux" or os.cpu_count() == 1, reason="it needs fork and two cores")
def test_a_pool_of_threads_or_of_forked_processes_does_no_harm():
    env = os.environ | {"OMP_NUM_THREADS": "2", "MKL_NUM_THREADS": "2"}
    ran = subprocess.run([sys.executable, "-c", THREADS_AND_FORKS], capture_output=True, text=True, env=env)
    assert ran.stdout.split() == ["2", "True", "False"], ran.stderr


@pytest.mark.parametrize("per_octave", [12, 19, 36])
def test_a_constant_q_filter_that_is_centred_on_an_fft_bin(per_octave):
    noise = np.random.default_rng(0).standard_normal(9000, np.float32)
    assert_same_outcome("cqt", {"y": noise, "sr": 16_000, "fmin": 250, "n_bins": 38, "bins_per_octave": per_octave})


def test_harmonic_rounds_as_librosas_hpss_does():
    np.testing.assert_allclose(ours.effects.harmonic(Y), librosa.effects.hpss(Y)[0], rtol=1e-5, atol=1e-8)


def test_a_margin_on_cuda(monkeypatch):
    call = {"y": Y, "margin": 3, "n_fft": 1001, "hop_length": 300}
    StandInCuda().install(monkeypatch)
    found = ours.effects.harmonic(**as_tensors(call)).numpy()
    assert_close("effects.harmonic", call, found, librosa.effects.harmonic(**call))


def test_the_peak_is_exactly_0_db_and_the_floor_exactly_top_db_below():
    for ref in (np.max, S.max()):
        levels = ours.amplitude_to_db(S, ref=ref, top_db=40)
        assert (levels.max(), levels.min()) == (0, -40)


@pytest.mark.parametrize("name", CALLS)
def test_signatures_and_defaults_are_librosas(name):
    function, theirs = attrgetter(name)(ours), attrgetter(name)(librosa)
    assert function is not theirs
    assert (inspect.signature(function), function.__doc__) == (inspect.signature(theirs), theirs.__doc__)
    assert pickle.loads(pickle.dumps(function)) is function


def test_the_examples_in_the_docs():
    names, page = {}, (Path(__file__).parents[2] / "docs/librosa.md").read_text()
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(example, names)
    assert names["audio"].grad.shape == (8, 16_000)


def test_every_other_name_is_librosas():
    import featstore.librosa.feature.inverse
    from featstore.librosa.filters import mel

    assert (mel, featstore.librosa.feature.inverse) == (librosa.filters.mel, librosa.feature.inverse)
    assert (ours.load, ours.feature.tempo, ours.effects.trim) == (
        librosa.load,
        librosa.feature.tempo,
        librosa.effects.trim,
    )
    assert (ours.ParameterError, ours.__version__, ours.core.stft) == (
        librosa.ParameterError,
        librosa.__version__,
        ours.stft,
    )
    assert "load" in set(dir(ours)) & set(dir(ours.core))
    assert "trim" in dir(ours.effects)
    assert not hasattr(ours, "nothing")
    with pytest.raises(ModuleNotFoundError):
        import featstore.librosa.nothing
