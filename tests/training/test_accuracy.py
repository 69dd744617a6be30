"""Floors on real recordings, by the protocols of docs/accuracy.md. Each lies a few points under its measured figure."""

from pathlib import Path

import pytest

from bench import protocols
from train.models import detector_class


@pytest.mark.parametrize(
    ("model", "options", "protocol", "auc", "pauc"),
    [
        ("signature", {}, "audio", 82, 77),  # measured: 85.2 and 80.9
        ("signature", {}, "-6dB", 86, 69),  # 87.4 and 71.5
        ("fc-unet", {"epochs": 60}, "-6dB", 80, 63),  # 82.8 and 66.6; without its optimiser, 71.4 and 57.0
    ],
)
def test_a_detector_keeps_its_accuracy_on_mimii(real, model, options, protocol, auc, pauc):
    tasks = protocols.audio(real, Path()) if protocol == "audio" else protocols.means(real, Path(), protocol)
    found = protocols.measure(protocols.fitted(detector_class(model), **options), tasks, seed=0)
    assert (found.auc > auc, found.pauc > pauc, found.false_alarms < 10) == (True, True, True), found


def test_hidden_faults_do_not_blind_signature(real):
    tasks = protocols.hidden_faults(real, Path(), "6dB", 1)
    assert protocols.measure(protocols.fitted(detector_class("signature")), tasks, seed=0).auc > 90  # unscreened: 52
