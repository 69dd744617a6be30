"""Detectors: each is fitted on normal clips, and scores a clip higher the less normal it sounds."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from featstore import Clip, Store, UsageError

# Where each model's class lives. They are imported on use, because most need torch.
MODELS = {"fc-unet": "fc_unet.FcUnetDetector"}


@dataclass(frozen=True)
class Options:
    feature: str
    paper: bool = False
    epochs: int | None = None
    seed: int = 0


class Detector(Protocol):
    def __init__(self, options: Options, device: str): ...

    def fit(self, store: Store, clips: Sequence[Clip], validation: Sequence[Clip]) -> list[dict[str, Any]]:
        """Learn from normal ``clips``. Returns a row of figures per epoch."""

    def score(self, store: Store, clips: Sequence[Clip]) -> NDArray[np.float64]: ...

    def save(self, folder: Path) -> None: ...

    def load(self, folder: Path) -> None: ...


def detector_class(model: str) -> type[Detector]:
    if model not in MODELS:
        raise UsageError(f"There is no model '{model}'. Use --model {', '.join(MODELS)}.")
    module, name = MODELS[model].split(".")
    return getattr(import_module(f"{__name__}.{module}"), name)
