"""The commands of docs/start-watching.md, as written but for the webhook's address."""

import re
from pathlib import Path

from tests.plant.conftest import sound
from tests.support import write
from train.report import reports

PAGE = (Path(__file__).parents[2] / "docs/start-watching.md").read_text()


def test_the_walk_through(shell, webhook, record, monkeypatch):
    monkeypatch.setattr(reports, "write_run_report", lambda *_: None)
    for name, like, letters in (("pump07", "pump1", "N" * 20), ("pump08", "pump2", "." * 20)):
        for seed, letter in enumerate("." * 30 + "ooF"):
            write(f"healthy/{name}/{seed}.wav", sound(letter, like, seed))
        for number, letter in enumerate(letters, 280):
            write(record.path(name, number), sound(letter, like, number))
    lines = re.findall(r"(?m)^    ((?:featstore|train) .*)", PAGE)
    ran = [shell(line.replace("json://localhost:9000/alarms", webhook.url)) for line in lines]
    assert [each.code for each in ran] == [0] * 6
    assert re.search(r"```text\n(.*?)```", PAGE, re.DOTALL)[1] in ran[2].out
    assert webhook.titles == ["pump07: alarm", "pump07: ok"]
