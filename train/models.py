"""The table of models, and users' own. Each class declares the ``options`` it takes, and has ``choose_feature``."""

import re
from collections import Counter
from collections.abc import Mapping
from copy import deepcopy
from functools import partial
from inspect import isroutine
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple

from featstore import UsageError
from featstore.internal.imports import import_named
from train.errors import TrainError

if TYPE_CHECKING:
    from train.classifier.ensemble import Ensemble
    from train.detectors import Detector

# The classes are imported on use, because most need torch. The first of each table is the default.
DETECTORS = {
    "fc-unet": "train.detectors.fc_unet:FcUnetDetector",
    "signature": "train.detectors.signature:Signature",
    "ae": "train.detectors.neural:AutoencoderDetector",
    "ae-mahalanobis": "train.detectors.mahalanobis:MahalanobisDetector",
    "arcface": "train.detectors.arcface:ArcFace",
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
        raise UsageError(
            f"There is no model '{model}'. Use --model {', '.join(DETECTORS | CLASSIFIERS)}, or package.module:name."
        )
    return resolve_name(DETECTORS[model])


class Model(NamedTuple):
    """A detector, as a caller chose it."""

    name: str
    kind: type["Detector"]
    own: str | None = None  # how a user's own model describes itself, with its parameters
    stopped: str | None = None  # why what it has learnt from several stores was cut short


def _own(given: Any, name: str | None) -> Model:
    from train.detectors import Detector
    from train.detectors.estimators import EstimatorDetector, is_estimator

    if isinstance(given, type) and issubclass(given, Detector):
        return Model(name or given.__name__, given, given.__name__)
    makes_one = isinstance(given, type | partial) or isroutine(given)
    make = given if makes_one else partial(deepcopy, given)  # the caller's object stays as it is
    try:
        example = make()
    except TypeError as error:
        raise UsageError(
            f"The model cannot be made: {error}. Give a function without arguments that makes it."
        ) from None
    base: type[Detector] = EstimatorDetector
    if not is_estimator(example):
        from torch import nn

        from train.detectors.modules import ModuleDetector

        if not isinstance(example, nn.Module):
            raise UsageError(
                f"A {type(example).__name__} is no model. Give a scikit-learn or PyOD estimator, an nn.Module, or an "
                "object with the methods fit(clips) and anomaly_score(clips)."
            )
        base = ModuleDetector
    name = name or type(example).__name__
    return Model(name, type(name, (base,), {"make": make}), re.sub(r" at 0x\w+", "", repr(example)))


def choose(model: Any) -> Model:
    """From one of our names, ``package.module:name``, a user's own model, or what makes one.

    Only a caller's argument may come here, never a name from a run folder: this imports code.
    """
    if isinstance(model, Model):
        return model
    if not isinstance(model, str):
        return _own(model, None)
    return _own(import_named(model), model.rpartition(":")[2]) if ":" in model else Model(model, detector_class(model))


def choose_several(models: Any) -> list[Model]:
    """One model, or a list. Own models that would share a name are numbered."""
    one = (
        isinstance(models, str) or hasattr(models, "fit") or callable(models)
    )  # a pipeline or a module can be iterated
    chosen, seen = [], Counter[str]()
    for model in map(choose, [models] if one else models):
        seen[model.name] += 1
        if model.own or model not in chosen:
            chosen.append(model._replace(name=f"{model.name}-{seen[model.name]}") if seen[model.name] > 1 else model)
    return chosen


def saved_detector_class(settings: Mapping[str, Any], model: Model | None) -> type["Detector"]:
    """That of a run with these settings. A run holds no code, so the caller must give an own ``model`` again."""
    name, own = settings["model"], settings.get("own")
    if model is None:
        if own:
            raise TrainError(
                f"This run is of your own model, {name}, whose code it does not hold. "
                "Give it again, with --model package.module:name, or in Python with model=..."
            )
        return detector_class(name)
    if not (own and model.own) and (own or model.own or model.name != name):
        raise TrainError(f"The run was fitted with {own or name}, not with {model.own or model.name}.")
    return model.kind


def classifier_class(model: str) -> type["Ensemble"]:
    if model not in CLASSIFIERS:
        raise UsageError(f"There is no classifier '{model}'. Use {', '.join(CLASSIFIERS)}.")
    return resolve_name(CLASSIFIERS[model])
