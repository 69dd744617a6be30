"""The examples of docs/own-features.md, as written."""

import re
from pathlib import Path

import pytest

import featstore
from featstore.features.embedding import locate
from featstore.features.own import DEFINED
from tests.support import write_many

EXAMPLES = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[1] / "docs/own-features.md").read_text(), re.S)
FUNCTION, ENCODER, *OTHERS = EXAMPLES


@pytest.fixture(autouse=True)
def data():
    write_many("data/fan/id_00/normal", 6)
    write_many("data/fan/id_00/abnormal", 1)
    yield
    DEFINED.pop("octaves", None)


def test_all_but_the_encoder():
    assert max(example.count("\n") for example in EXAMPLES) <= 15
    names = {}
    for example in (FUNCTION, *OTHERS):
        exec(example, names)
    assert names["scores"].verdicts[0].score is not None
    assert (names["batch"].values.shape, names["spectra"].shape) == ((5, 8, 128), (2, 128))
    assert names["labelled"].time[1] == 512 / 16000
    assert featstore.info("fan.zarr")["features"]["octaves"]["width"] == 6
    assert (featstore.open("fan.zarr").features[-1], len(featstore.open("pump.zarr").clips())) == ("loudest", 32)


def test_the_encoder():
    try:
        locate("openai/whisper-tiny", download=True)
    except featstore.FeatstoreError as error:
        pytest.skip(str(error))
    exec(ENCODER, names := {})
    assert names["result"].auc is not None
