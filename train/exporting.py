"""``train.export``: a neural detector or the classifier as one ONNX file, checked against the original."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from featstore import Recipe, UsageError
from featstore.internal.extras import needs_extra
from featstore.internal.paths import write_atomically
from train.classifier.classifying import Classifier
from train.detectors import CLASSIFIER
from train.detectors.neural import NeuralDetector
from train.errors import TrainError
from train.experiment import runfolder
from train.experiment.model import Model
from train.experiment.runfolder import Location

_TOLERANCE = 1e-3


class _Graph(NamedTuple):
    module: nn.Module
    recipe: Recipe
    typical: Tensor  # a frame of the feature, to build trial clips around
    spread: Tensor
    frames: int  # that a network sees at once
    ids: int
    outputs: list[str]
    about: dict[str, Any]


class _Deciding(nn.Module):
    thresholds: Tensor

    def __init__(self, scorer: nn.Module, thresholds: list[float]):
        super().__init__()
        self.scorer = scorer
        self.register_buffer("thresholds", torch.tensor(thresholds))

    def forward(self, features: Tensor, id: Tensor | None = None) -> tuple[Tensor, Tensor]:
        ids = features.new_zeros(features.shape[0], dtype=torch.long) if id is None else id
        scores = self.scorer(features, ids)
        return scores, ~(scores <= self.thresholds[ids])  # NaN is an alarm


class _Classifying(nn.Module):
    def __init__(self, ensemble: nn.Module):
        super().__init__()
        self.ensemble = ensemble

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.ensemble(features)
        return logits, logits.softmax(1)


def _graph(run: Location) -> _Graph:
    if runfolder.read_settings(run)["model"] == CLASSIFIER:
        c = Classifier(run, device="cpu")
        typical, frames = torch.full((c.bins,), 0.5), c.ensemble.framing.context
        outputs = ["logits", "probabilities"]
        return _Graph(
            _Classifying(c.ensemble), c.recipe, typical, typical / 3, frames, 1, outputs, {"classes": c.classes}
        )
    model = Model.load(run, "cpu")
    if not isinstance(model.detector, NeuralDetector):
        raise UsageError(f"{model.name} is not a network, so it has no ONNX form. Use train score or train serve.")
    scorer, limits = model.detector.model, [model.thresholds[name].score for name in model.ids.names]
    centre, logged = scorer.scaling.centres[0], scorer.scaling.factors > 0
    typical = torch.where(logged, 10 ** (centre / scorer.scaling.factors), centre)
    spread = torch.where(logged, typical / 4, scorer.scaling.scale)
    about = {"ids": model.ids.names, "thresholds": limits, "seconds": model.lengths.usual}
    module = _Deciding(scorer, limits)
    return _Graph(
        module, model.recipe, typical, spread, scorer.framing.context, len(limits), ["score", "anomalous"], about
    )


def _inputs(graph: _Graph, clips: int, frames: int) -> dict[str, Tensor]:
    shape = (clips, len(graph.typical)) if graph.recipe.vector else (clips, frames, len(graph.typical))
    features = graph.typical + graph.spread * torch.randn(shape, generator=torch.Generator().manual_seed(0))
    return {"features": features} | ({"id": torch.arange(clips) % graph.ids} if graph.ids > 1 else {})


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter remarks on packages and operators that these networks do not use."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)


@torch.no_grad()
def export(run: Location, out: Location | None) -> Path:
    path = Path(run, runfolder.ONNX) if out is None else Path(out)
    if path.suffix != ".onnx" or not (out is None or path.parent.is_dir()):
        raise UsageError(f"--out is {path}, but must be a file that ends in .onnx, in a folder that exists.")
    graph = _graph(run)
    with _quiet():
        with needs_extra("onnx", "train export"):
            import onnxruntime
            import onnxscript  # noqa: F401
        example, free = _inputs(graph, 2, 40 * graph.frames), torch.export.Dim.DYNAMIC
        axes = {"features": {0: free} if graph.recipe.vector else {0: free, 1: free}, "id": {0: free}}
        program = torch.onnx.export(
            graph.module.eval(),
            tuple(example.values()),
            input_names=list(example),
            output_names=graph.outputs,
            dynamic_shapes=[axes[name] for name in example],
            verbose=False,
        )
    assert program is not None
    about = graph.about | {"recipe": asdict(graph.recipe)}
    program.model.metadata_props.update({name: json.dumps(value) for name, value in about.items()})
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with this machine's paths
    data = program.model_proto.SerializeToString()

    session = onnxruntime.InferenceSession(data, providers=["CPUExecutionProvider"])
    for clips, frames in ((1, 2), (1, graph.frames), (3, 5 * graph.frames + 3)):
        inputs = _inputs(graph, clips, frames)
        found = session.run(graph.outputs[:1], {name: tensor.numpy() for name, tensor in inputs.items()})[0]
        expected = graph.module(*inputs.values())[0].numpy()
        if not np.abs(found - expected).max() <= _TOLERANCE * np.abs(expected).max():
            raise TrainError(f"onnxruntime gives {found.ravel()[0]:g} where torch gives {expected.ravel()[0]:g}.")
    write_atomically(path, data)
    return path
