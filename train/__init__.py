"""Anomaly detectors, trained on featstore's stores. Importing this package does not load torch."""

from train.demo import demo
from train.errors import TrainError
from train.running import RunResult, run

__all__ = ["RunResult", "TrainError", "demo", "run"]
