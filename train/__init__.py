"""Anomaly detectors and a fault classifier, trained on featstore's stores. Importing this does not load torch."""

from pathlib import Path

from featstore.internal.extras import needs_extra
from train.classifier.classifying import Classified, Classifier, classify
from train.classifier.running import ClassifierResult, run_classifier
from train.demo import demo
from train.errors import TrainError
from train.experiment.comparing import Comparison, compare
from train.experiment.results import RunResult
from train.experiment.runfolder import Location
from train.experiment.running import evaluate, run
from train.monitor.events import Event
from train.monitor.monitoring import Monitor, load
from train.monitor.regions import Region
from train.monitor.scoring import Scores, score
from train.monitor.verdicts import Verdict

__all__ = [
    "Classified",
    "Classifier",
    "ClassifierResult",
    "Comparison",
    "Event",
    "Monitor",
    "Region",
    "RunResult",
    "Scores",
    "TrainError",
    "Verdict",
    "classify",
    "compare",
    "demo",
    "evaluate",
    "export",
    "load",
    "run",
    "run_classifier",
    "score",
    "serve",
]


def export(run: Location, out: Location | None = None) -> Path:
    """Write a neural detector or the classifier to ``out``, by default ``model.onnx`` in the run folder.

    Raises:
        FeatstoreError: The run has no network, or onnxruntime does not reproduce its results.
    """
    from train import exporting

    return exporting.export(run, out)


def serve(run: Location, *, host: str = "127.0.0.1", port: int = 8000, device: str = "auto") -> None:
    """Serve a detector over HTTP until SIGTERM or Ctrl-C.

    Raises:
        UsageError: ``host`` is not loopback, and ``$FEATSTORE_TOKEN`` is not set.
        FeatstoreError: The run, the device or the address cannot be used.
    """
    with needs_extra("serve", "Serving"):
        from train.monitor import serving

    serving.serve(run, host, port, device)
