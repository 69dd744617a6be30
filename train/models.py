"""The table of models. Each class declares the ``options`` it takes, and has ``choose_feature`` and ``to_onnx``."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from featstore import UsageError

if TYPE_CHECKING:
    from train.classifier.ensemble import Ensemble
    from train.detectors import Detector

# The classes are imported on use, because most need torch. The first of each table is the default.
DETECTORS = {
    "fc-unet": "train.detectors.fc_unet:FcUnetDetector",
    "signature": "train.detectors.signature:Signature",
    "ae": "train.detectors.neural:AutoencoderDetector",
    "idnn": "train.detectors.neural:InterpolatorDetector",
    "lstm": "train.detectors.neural:LstmDetector",
    "wavenet": "train.detectors.neural:WaveNetDetector",
    "conv-unet": "train.detectors.neural:ConvUnetDetector",
}
CLASSIFIERS = {"pcen-cnn": "train.classifier.ensemble:Ensemble"}
DEFAULT_DETECTOR, DEFAULT_CLASSIFIER = next(iter(DETECTORS)), next(iter(CLASSIFIERS))


def detector_class(model: str) -> type["Detector"]:
    if model in CLASSIFIERS:
        raise UsageError(f"{model} is a classifier. Call train.run_classifier.")
    if model not in DETECTORS:
        raise UsageError(f"There is no model '{model}'. Use --model {', '.join(DETECTORS | CLASSIFIERS)}.")
    return resolve_name(DETECTORS[model])


def classifier_class(model: str) -> type["Ensemble"]:
    if model not in CLASSIFIERS:
        raise UsageError(f"There is no classifier '{model}'. Use {', '.join(CLASSIFIERS)}.")
    return resolve_name(CLASSIFIERS[model])
