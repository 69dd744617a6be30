"""Runs every feature on fake CUDA tensors, which raise on mixed devices and on anything that makes the host wait.

It is a process of its own because the fake tensors stay in the tables' caches.
"""

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from featstore.compute.engine import analyse, to_float
from featstore.dsp.frontends import FRONTENDS
from featstore.features import FEATURES
from featstore.features.recipes import make_recipe

torch.cuda.current_stream = torch.Tensor.record_stream = lambda *_: None  # streams need a driver
shapes = ShapeEnv(allow_scalar_outputs=False, allow_dynamic_output_shape_ops=False)
with FakeTensorMode(allow_non_fake_inputs=True, shape_env=shapes):
    for frontend, sr, ragged in (("fft", 16_000, False), ("nnaudio", 48_000, True)):
        samples = torch.empty(3, 9000, dtype=torch.int16, device="cuda")
        lengths = torch.empty(3, dtype=torch.int64, device="cuda") if ragged else None
        recipes = [make_recipe(name, sr, {}) for name in FEATURES]
        for recipe, (values, _) in zip(
            recipes, analyse(to_float(samples), lengths, recipes, FRONTENDS[frontend]), strict=True
        ):
            print(recipe.name, values.device.type, values.dtype, len(values))
