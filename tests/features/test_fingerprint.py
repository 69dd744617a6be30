"""Whatever changes a user's feature changes its fingerprint, and little else does."""

import os
import runpy
import subprocess
import sys
from itertools import count
from pathlib import Path

import pytest
import torch

from featstore.features.fingerprint import Fingerprint

SOURCE = """
import dataclasses, functools, logging
import numpy as np, torch
from torch.nn.functional import relu as activation

log = logging.getLogger(__name__)
FLOOR, EDGES, OPTIONS, TABLE, KINDS = 1e-6, [1, 2], {"power": 2}, np.arange(3.0), {"x", "y", "z"}
calls, cache, total, UNUSED = [], {}, 0, 1

@dataclasses.dataclass
class Config:
    gain: float = 1.5

class Net(torch.nn.Module):
    offset = 3

    def __init__(self):
        super().__init__()
        self.net = torch.nn.Conv1d(1, 1, 1, stride=1)
        self.register_buffer("bias", torch.tensor(0.25))

    def forward(self, y):
        return self.net(y[:, None]) + self.offset - self.bias

@functools.cache
def window(size):
    return torch.ones(size)

def scaler(factor):
    return lambda y: factor * y

torch.manual_seed(0)
net, config, scale, clip = Net().eval(), Config(), scaler(4), functools.partial(torch.clamp, max=9)

def feature(y, sr=0, *, size=5):
    "Its docstring."
    global total
    total += 1
    calls.append(len(y))  # a comment
    cache[sr] = window(size)
    log.debug("%s", "x" in KINDS)
    return clip(activation(net(scale(y)))) ** OPTIONS["power"] + FLOOR + EDGES[0] + TABLE[1] * config.gain
"""
_numbers = count()


def loaded(text):
    path = Path(f"version{next(_numbers)}.py").absolute()
    path.write_text(text)
    return runpy.run_path(str(path), run_name=path.stem)["feature"]


def digest(text):
    return Fingerprint(loaded(text)).digest


CHANGES = {
    "+ FLOOR": "- FLOOR",
    "size=5": "size=6",
    "1e-6": "1e-7",
    "[1, 2]": "[2, 2]",
    '"power": 2': '"power": 3',
    "arange(3.0)": "arange(4.0)",
    "import relu": "import gelu",
    "Config(),": "Config(2.0),",
    "offset = 3": "offset = 4",
    "- self.bias": "+ self.bias",
    "torch.ones": "torch.zeros",
    "scaler(4)": "scaler(5)",
    "factor * y": "factor + y",
    "max=9": "max=8",
    "manual_seed(0)": "manual_seed(1)",
    "Net().eval()": "Net()",
}


@pytest.mark.parametrize(("old", "new"), CHANGES.items())
def test_a_change_shows(old, new):
    assert digest(SOURCE.replace(old, new)) != digest(SOURCE)


CLASS = "class A:\n    {}\n"
HELD = {  # where a number of the feature's may be held, and how the feature gets it
    "classmethod": (CLASS.format("@classmethod\n    def n(cls): return NUMBER"), "A.n()"),
    "cached_property": (CLASS.format("@functools.cached_property\n    def n(self): return NUMBER") + "a = A()", "a.n"),
    "post_init": ("@dataclasses.dataclass\n" + CLASS.format("def __post_init__(self): self.n = NUMBER"), "A().n"),
    "no field": ("@dataclasses.dataclass\n" + CLASS.format("m: int = 1") + "a = A(); a.n = NUMBER", "a.n"),
    "slots": (CLASS.format("__slots__ = ['n']") + "a = A(); a.n = NUMBER", "a.n"),
    "copied to self": ("class B: n = NUMBER\n" + CLASS.format("def __init__(self): self.n = B.n"), "A().n"),
    "added to": ("weights = [torch.tensor(NUMBER)]", "weights[0].add(1)"),
    "table": ("import pandas; table = pandas.Series([0] * 99 + [NUMBER] + [0] * 99)", "table.sum()"),
    "npz": ("file = io.BytesIO(); np.savez(file, n=NUMBER); file.seek(0); saved = np.load(file)", "saved['n'].item()"),
    "path": ("import pathlib; path = pathlib.Path('NUMBER')", "hash(path)"),
    "tree": ("import sklearn.tree; tree = sklearn.tree.ExtraTreeRegressor().fit([[0]], [NUMBER])", "tree.predict([y])"),
    "property": ("import scipy.signal; stft = scipy.signal.ShortTimeFFT(np.ones(8), NUMBER, 1)", "stft.hop"),
}


@pytest.mark.parametrize(("held", "used"), HELD.values(), ids=HELD)
def test_a_change_shows_wherever_it_is_held(held, used):
    text = f"import dataclasses, functools, io, numpy as np, torch\n{held}\ndef feature(y): return {used}"
    (function := loaded(text.replace("NUMBER", "2")))([0])
    assert Fingerprint(function).digest == digest(text.replace("NUMBER", "2")) != digest(text.replace("NUMBER", "3"))


@pytest.mark.parametrize(
    "text",
    [
        "def feature(y):\n    from my_filters import gain\n    return gain(y)",
        "import my_filters\ndef feature(y, kind='gain'): return getattr(my_filters, kind)(y)",
    ],
)
def test_a_change_shows_in_a_module_that_is_reached_while_the_code_runs(text, monkeypatch):
    digests = []
    for factor in (2, 2, 30):
        Path("my_filters.py").write_text(f"def gain(y): return {factor} * y")
        monkeypatch.syspath_prepend(Path.cwd())
        digests.append(digest(text))
        del sys.modules["my_filters"]
    assert digests[0] == digests[1] != digests[2]


def test_comments_unused_names_and_earlier_calls_do_not():
    edited = SOURCE.replace("a comment", "another").replace("Its docstring", "Text").replace("0, 1\n", "0, 2\n\n\n")
    (function := loaded(edited))(torch.ones(2, 8))
    assert Fingerprint(function).digest == digest(SOURCE)


def test_a_file_that_is_edited_after_its_import_does_not_speak_for_the_code_that_runs():
    function, edited = loaded(SOURCE), SOURCE.replace("+ FLOOR", "-  FLOOR")
    Path(function.__code__.co_filename).write_text(edited)
    assert Fingerprint(function).digest != digest(edited)


def test_code_without_a_file_is_told_apart():
    digests = [Fingerprint(eval(f"lambda y: [x {sign} 1 for x in y]")).digest for sign in "++-"]
    assert digests[0] == digests[1] != digests[2]


def test_a_script_in_another_process_agrees():
    main = "from featstore.features.fingerprint import Fingerprint\nprint(Fingerprint(feature).digest)"
    Path("script.py").write_text(SOURCE + main)
    environment = {**os.environ, "PYTHONHASHSEED": "1", "PYTHONPATH": str(Path(__file__).parents[2])}
    ran = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, env=environment)
    assert ran.stdout.strip() == digest(SOURCE), ran.stderr
