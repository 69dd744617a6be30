"""The compiled loops against their twins in plain torch, at sizes on both sides of a register's 16 lanes."""

import subprocess
import sys

import numpy as np
import pytest
import torch

from featstore.dsp import compiled, contrast, filters, spectrum, tuning
from featstore.dsp.framing import PAD_MODES, Framing

SHAPES = [(1, 1, 19), (2, 15, 32), (3, 17, 33), (2, 40, 513)]


@pytest.fixture
def both(monkeypatch):
    """Calls a function with the loops, and then with the twins."""

    def call(function, *args, **options):
        assert compiled.applies(args[0])
        found = function(*args, **options)
        with monkeypatch.context() as patch:
            patch.setattr(compiled, "applies", lambda _: False)
            patch.setattr(compiled, "loops", None)
            return found, function(*args, **options)

    return call


def random(shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(sum(shape)))


def bands_of_any_width(n_banks, n_filters, n_bins):
    rng = np.random.default_rng(n_bins)
    for _ in range(n_banks):
        first, stop = np.sort(rng.integers(0, n_bins + 1, (2, n_filters, 1)), 0)
        yield rng.normal(size=(n_filters, n_bins)) * (np.arange(n_bins) >= first) * (np.arange(n_bins) < stop)


@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize("pad_mode", PAD_MODES)
@pytest.mark.parametrize("sizes", [(1,), (2,), (20,), (333, 333), (400, 77, 25, 2, 1)])
def test_frames(sizes, pad_mode, center, both):
    framing, lengths = Framing(50, 7, 44, "hamming", center, pad_mode), torch.tensor(sizes)
    y = random((len(sizes), sizes[0])) * (torch.arange(sizes[0]) < lengths[:, None])
    found, twin = both(lambda y: spectrum.fourier(y, lengths if len(set(sizes)) > 1 else None, framing).joined(), y)
    for clip, size in enumerate(sizes):
        torch.testing.assert_close(found[clip, : framing.count(size)], twin[clip, : framing.count(size)])
    torch.testing.assert_close(*both(lambda y: spectrum.plain_frames(y, 30, 50, 7, 70).joined(), y))


@pytest.mark.parametrize("root", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_power(shape, root, both):
    torch.testing.assert_close(*both(spectrum.power, random(shape, torch.complex64), root=root))


@pytest.mark.parametrize("kind", ["real", "power", "magnitude", "phase"])
@pytest.mark.parametrize("n_filters", [2, 12, 18, 128])
@pytest.mark.parametrize("shape", SHAPES)
def test_filters(shape, n_filters, kind, both):
    x, paired = random(shape, torch.float32 if kind == "real" else torch.complex64), kind in ("magnitude", "phase")
    bank = filters.Filters(bands_of_any_width, (3, n_filters, shape[2] << paired), n_filters, paired)
    for banks in (None, torch.tensor([2, 0, 1][: shape[0]])):
        torch.testing.assert_close(*both(filters.apply, x, bank, banks, phase=kind == "phase"), atol=2e-4, rtol=1e-5)


@pytest.mark.parametrize("squared", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_extremes(shape, squared, both):
    n_bins = shape[2]
    bands = [(0, 1, 1), (0, 5, 2), (3, 11, 11), *((1, n_bins - 1, count) for count in (1, 3, 4, 5, 8, 9, 17))]
    torch.testing.assert_close(*both(contrast.extremes, random(shape).abs().round(decimals=1), bands, squared=squared))


@pytest.mark.parametrize("hz_per_bin", [7.8, 130, 900])
@pytest.mark.parametrize("shape", SHAPES)
def test_peaks(shape, hz_per_bin, both):
    power = random(shape).square().round(decimals=1)  # with plateaus
    power[0, -1] = 0
    found, twin = both(tuning.find_peaks, power, hz_per_bin, squared=False)
    for clip in range(shape[0]):
        torch.testing.assert_close(*(peaks[:, clip, peaks[0, clip] > 0] for peaks in (found, twin)))
    assert torch.equal(tuning.estimate(found, hz_per_bin, 12), tuning.estimate(twin, hz_per_bin, 12))


def printed(setup, afterwards=""):
    script = "import numpy, featstore; print(featstore.extract(numpy.ones(4096), 16000, 'stft')[4, :2].round())"
    ran = subprocess.run([sys.executable, "-c", f"{setup}; {script}; {afterwards}"], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    return ran.stdout


def test_the_loops_work_where_no_cache_can_be_written():
    setup = "import numba.core.caching as c; c._CacheLocator.ensure_cache_path = lambda _: open('/no/such/file')"
    afterwards = "print(featstore.dsp.compiled.loops.power.stats.cache_path)"
    assert printed(setup, afterwards) == "tensor([1024.,  512.])\nNone\n"


def test_the_twins_work_where_numba_is_switched_off():
    assert printed("import os; os.environ['NUMBA_DISABLE_JIT'] = '1'") == "tensor([1024.,  512.])\n"
