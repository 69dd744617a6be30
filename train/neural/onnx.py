"""A network as one ONNX file, checked against the original."""

import json
import logging
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from featstore.internal.extras import needs_extra
from train.errors import TrainError

_TOLERANCE = 1e-3
Inputs = Callable[[int, int], dict[str, Tensor]]  # from a number of clips and of frames to plausible inputs, by name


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
def convert(module: nn.Module, inputs: Inputs, context: int, outputs: Sequence[str], about: Mapping[str, Any]) -> bytes:
    """``context`` is the number of frames that the network sees at once. ``about`` becomes the file's metadata."""
    example = inputs(2, 40 * context)
    # The numbers of clips and of frames are free, and that of bins is fixed.
    axes = [dict.fromkeys(range(max(tensor.ndim - 1, 1)), torch.export.Dim.DYNAMIC) for tensor in example.values()]
    with _quiet():
        with needs_extra("onnx", "train export"):
            import onnxruntime
            import onnxscript  # noqa: F401
        program = torch.onnx.export(
            module.eval(),
            tuple(example.values()),
            input_names=list(example),
            output_names=outputs,
            dynamic_shapes=axes,
            verbose=False,
        )
    assert program is not None
    program.model.metadata_props.update({name: json.dumps(value) for name, value in about.items()})
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with this machine's paths
    data = program.model_proto.SerializeToString()

    session = onnxruntime.InferenceSession(data, providers=["CPUExecutionProvider"])
    for trial in (inputs(1, 2), inputs(1, context), inputs(3, 5 * context + 3)):
        found = session.run(outputs[:1], {name: tensor.numpy() for name, tensor in trial.items()})[0]
        expected = module(*trial.values())[0].numpy()
        if not np.abs(found - expected).max() <= _TOLERANCE * np.abs(expected).max():
            raise TrainError(f"onnxruntime gives {found.ravel()[0]:g} where torch gives {expected.ravel()[0]:g}.")
    return data
