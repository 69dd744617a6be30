"""The examples of docs/start-research.md and docs/own-features.md, as written."""

import re
import sys
from pathlib import Path

import pytest

import featstore
from featstore.features.embedding import locate
from featstore.features.own import DEFINED
from tests.support import sound, write, write_many
from tests.training.conftest import rows
from train.report import reports

DOCS = Path(__file__).parents[1] / "docs"
PYTHON = re.compile(r"```python\n(.*?)```", re.S)
EXAMPLES = PYTHON.findall((DOCS / "own-features.md").read_text())
FUNCTION, ENCODER, *OTHERS = EXAMPLES


@pytest.fixture(autouse=True)
def data():
    write_many("data/fan/id_00/normal", 6)
    write_many("data/fan/id_00/abnormal", 1)
    yield
    DEFINED.pop("octaves", None)
    DEFINED.pop("bands", None)
    sys.modules.pop("mine", None)


def test_the_way_in_ends_in_a_submission(shell, monkeypatch):
    monkeypatch.setattr(reports, "write_run_report", lambda *_: None)
    for number in range(8):
        domain, label = ("source", "target")[number % 2], ("normal", "anomaly")[number // 4]
        for folder in ("dev_data/fan", "dev_data/valve", "eval_data/Vacuum"):
            write(f"{folder}/train/section_00_{domain}_train_normal_{number:04}_v_1.wav", sound(number))
            known = f"{domain}_test_{label}_" * folder.startswith("dev")
            write(f"{folder}/test/section_00_{known}{number:04}.wav", sound(10 + number))
    page = (DOCS / "start-research.md").read_text()
    Path("mine.py").write_text(PYTHON.search(page)[1])
    ran = [shell(line) for line in re.findall(r"(?m)^    ((?:featstore|train) .*)", page)]
    assert [each.code for each in ran] == [0] * 5, [each.err for each in ran]
    assert "DCASE score" in ran[1].out
    assert "final/submission" in ran[3].out
    for kind in ("anomaly_score", "decision_result"):
        names = [row[0] for row in rows(f"final/submission/{kind}_Vacuum_section_00_test.csv")]
        assert names == [f"section_00_{number:04}.wav" for number in range(8)]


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
