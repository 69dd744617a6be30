"""Progress where stderr is no terminal."""

import logging
from types import SimpleNamespace

from featstore.internal import console


def test_a_slow_start_does_not_count_towards_the_time_left(monkeypatch, caplog):
    monkeypatch.setattr(console, "time", SimpleNamespace(monotonic=iter([0, 30, 40]).__next__))
    with caplog.at_level(logging.INFO), console.progress(logging.getLogger("progress"), "fan", 1001) as show:
        show(1, "one")
        show(501, "half")
    assert caplog.messages == ["fan: 50%, half, up to 0:00:10 left"]
