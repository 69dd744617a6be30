"""The docs' examples, as written."""

import re
import shlex
from pathlib import Path

import pytest

import featstore
from tests.support import sound, write, write_many
from train.report import reports

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    "page", ["README.md", "docs/training.md", "docs/monitoring.md", "docs/classifier.md", "docs/watching.md"]
)
def test_the_commands(page, shell, monkeypatch):
    """But for one epoch and two trials, and without each run's pictures."""
    monkeypatch.setattr(reports, "write_run_report", lambda *_: None)
    for machine in ("fan", "pump", "slider", "valve"):
        write_many(f"data/{machine}/id_00/normal", 8)
        write_many(f"data/{machine}/id_00/abnormal", 4)
    write_many("gearbox", 5)
    write_many("new", 2)
    write("gear/ok/gear_12_3.wav")
    write("today.wav", sound(0, 3))
    for folder in ("healthy/pump07/normal", "plant/pump07/cold-start", "plant/pump13", "overhauled"):
        write_many(folder, 6)
    if page == "docs/training.md":
        featstore.build("data")
        featstore.build("data", "other", machine="fan")
    lines = re.findall(r"(?m)^    ((?:featstore|train) .*)", (ROOT / page).read_text().replace("\\\n", ""))
    assert len(lines) >= 4
    for line in lines:
        command, *arguments = shlex.split(line.replace("--trials 10", "--trials 2"), comments=True)
        ran = shell(command, *arguments, *["--epochs", 1] * (arguments[0] == "run" and "signature" not in arguments))
        assert ran.code == 0, (line, ran.err)


def test_the_python_examples():
    write_many("data/fan/id_00/normal", 8)
    write_many("data/fan/id_00/abnormal", 2)
    names = {}
    for example in re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL):
        exec(example, names)
    assert (names["result"].auc is None, len(names["scores"].verdicts), len(names["verdicts"])) == (False, 2, 4)


def test_the_way_in_from_librosa():
    write("pump.wav", sound(0, 2))
    names = {}
    for example in re.findall(r"```python\n(.*?)```", (ROOT / "docs/start-librosa.md").read_text(), re.DOTALL):
        exec(example, names)
    assert names["levels"].shape == (64, 63)
    assert names["audio"].grad.abs().sum() > 0


def test_links_lead_to_pages_and_headings():
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        for name, anchor in re.findall(r"\]\(([\w/.-]*)(?:#([\w-]+))?\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.is_file(), (page.name, name)
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
                assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings], (page, anchor)
