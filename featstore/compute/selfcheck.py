"""Before a GPU's first build with a recipe, one clip is checked against librosa on the CPU."""

import json
import logging
from contextlib import suppress
from dataclasses import asdict

import numpy as np
import platformdirs
import torch
import xxhash
from numpy.typing import NDArray

from featstore.compute.engine import Engine
from featstore.errors import FeatstoreError

log = logging.getLogger(__name__)


def _probe(sr: int, most_samples: int) -> NDArray[np.float32]:
    """A tone over quiet noise. Reduced precision shows in the quiet bands, where white noise alone would hide it."""
    time = np.arange(min(3 * sr, most_samples)) / sr
    noise = np.random.default_rng(0).standard_normal(len(time))
    return (0.3 * np.sin(2 * np.pi * min(447.3, sr / 5) * time) + 3e-4 * noise).astype(np.float32)


def check_once(engine: Engine) -> None:
    """Raise unless the engine's values match librosa's. A pass is remembered per card, torch, front end and recipe."""
    card = torch.cuda.get_device_name(engine.device) if engine.device.type == "cuda" else "CPU"
    setups = [json.dumps([card, torch.__version__, engine.frontend, asdict(recipe)]) for recipe in engine.recipes]
    folder = platformdirs.user_cache_path("featstore") / "checked"
    markers = [folder / xxhash.xxh3_128_hexdigest(setup.encode()) for setup in setups]
    if all(marker.exists() for marker in markers):
        return
    log.info("Checking the %s against librosa, once.", card)
    from featstore.features import reference

    probe = _probe(engine.recipes[0].sr, max(engine.batch_samples, 4096))
    expected = reference.Reference(probe)
    for recipe, values in zip(engine.recipes, engine([probe])[0], strict=True):
        for deviation in expected.compare(values, recipe):
            if not deviation.ok:
                raise FeatstoreError(
                    f"On the {card}, '{deviation.part}' is {deviation.error:.3g} from librosa, beyond "
                    f"{deviation.tolerance:g}, so nothing was computed. Try the other --frontend, or --device cpu."
                )
    with suppress(OSError):  # without a home to write to, the check is merely repeated
        folder.mkdir(parents=True, exist_ok=True)
        for marker, setup in zip(markers, setups, strict=True):
            marker.write_text(setup)
