"""``fc-unet``: the Fully Connected U-Net as a detector. It takes steady sound as a vector, and strokes as frames."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from featstore import Clip, Store
from train.detectors import Detector
from train.detectors.neural import NeuralDetector
from train.files import Weights
from train.networks.fc_unet import FcUnet
from train.neural.reconstruction import TrainingRecipe
from train.options import Options

_PAPER_FEATURES = {
    **dict.fromkeys(("slider", "valve"), "logmel"),
    **dict.fromkeys(("fan", "pump", "toycar", "toyconveyor"), "mixed"),
}
_STROKES_DB = 10.0  # training clips of valves measure over 20, of fans and pumps under 5
_SAMPLED_CLIPS = 64


def _stroke_height(store: Store, clips: Sequence[Clip]) -> float:
    """How many dB a typical clip's loudest frames stand above its median frame, in any eighth of the bands."""
    heights = []
    for frames in store.read_many(clips[:: -(-len(clips) // _SAMPLED_CLIPS)], "logmel"):
        levels = np.stack([bands.mean(1) for bands in np.array_split(frames, min(8, frames.shape[1]), axis=1)])
        heights.append(np.percentile(levels, 98, axis=1) - np.median(levels, axis=1))
    return float(np.median(heights, axis=0).max())


class FcUnetDetector(NeuralDetector):
    network = FcUnet
    default = TrainingRecipe(
        True, decibels=True, per_id=True, whitening=0.25, noise=0.5, annealed=True, frame_score="views"
    )

    @classmethod
    def saved_recipe(cls, weights: Weights, options: Options) -> TrainingRecipe:
        recipe = super().saved_recipe(weights, options)
        return recipe if options.paper or "typical" in weights else replace(recipe, frame_score="profile")

    @classmethod
    def choose_feature(cls, store: Store, *, paper: bool) -> tuple[str, str]:
        known = _PAPER_FEATURES.get(store.machine.lower())
        if known and (known in store.features or (paper and store.layout != "arrays")):
            return known, f"the paper's choice for {store.machine}"
        normal = store.clips(label="normal", split="train") if {"logmel", "mixed"} <= {*store.features} else []
        if clips := [clip for clip in normal if store.has(clip, "logmel") and store.has(clip, "mixed")]:
            height = _stroke_height(store, clips)
            name, sound = ("logmel", "come in strokes") if height > _STROKES_DB else ("mixed", "sound steady")
            return name, f"the training clips {sound}: their loudest frames are {height:.1f} dB above the median"
        return Detector.choose_feature(store, paper=paper)
