"""``train.export``: a saved run as one ONNX file."""

from pathlib import Path
from typing import Any

from featstore import UsageError
from featstore.internal.paths import write_atomically
from train.files import Location
from train.models import CLASSIFIERS
from train.monitor.classifying import Classifier
from train.runs.folder import ONNX, read_settings
from train.runs.trained import TrainedDetector


def export(run: Location, out: Location | None = None, *, model: Any = None) -> Path:
    """Write a neural detector or the classifier to ``out``, by default ``model.onnx`` in the run folder.

    A run of your own ``nn.Module`` needs that ``model`` again.

    Raises:
        FeatstoreError: The run has no network, or onnxruntime does not reproduce its results.
    """
    path = Path(run, ONNX) if out is None else Path(out)
    if path.suffix != ".onnx" or not (out is None or path.parent.is_dir()):
        raise UsageError(f"--out is {path}, but must be a file that ends in .onnx, in a folder that exists.")
    name = read_settings(run)["model"]
    loaded = Classifier(run, device="cpu") if name in CLASSIFIERS else TrainedDetector.load(run, "cpu", model)
    if (data := loaded.to_onnx()) is None:
        raise UsageError(f"{name} has no ONNX form. Use train score or train serve.")
    write_atomically(path, data)
    return path
