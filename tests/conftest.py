import os
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

import featstore.cli
import train.cli
from featstore.internal.memory import collect_seldom, keep_freed_memory

if os.environ.get("PYTEST_XDIST_WORKER"):
    # The workers already fill the cores, and idle library threads would spin against them.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    collect_seldom()
    keep_freed_memory()
    # Two processes that compile librosa into one numba cache at once can load each other's halves, and crash.
    own = f".pytest_cache/numba-{os.environ['PYTEST_XDIST_WORKER']}"
    os.environ["NUMBA_CACHE_DIR"] = str(Path(__file__).parents[1] / own)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("FEATSTORE_DATA", "FEATSTORE_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))


@pytest.fixture(scope="session")
def real():
    if not os.environ.get("FEATSTORE_TEST_DATA"):
        pytest.skip("FEATSTORE_TEST_DATA does not name the real recordings")
    return Path(os.environ["FEATSTORE_TEST_DATA"])


class Ran(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def shell(monkeypatch, capsys):
    """Runs one of the two commands in this process."""

    def run(line, *more):
        command, *arguments = line.split()
        monkeypatch.setattr(sys, "argv", [command, *arguments, *map(str, more)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            featstore.cli.console.run({"featstore": featstore.cli, "train": train.cli}[command].app)
        return Ran(stop.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def page():
    """A page in the Chromium on PATH. An uncaught error in its scripts fails the test."""
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        opened, errors = browser.new_page(), []
        opened.on("pageerror", lambda error: errors.append(error))
        yield opened
    assert errors == []
