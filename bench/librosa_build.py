"""The usual way to cache features: librosa, a joblib process per core, and np.save. Run as: ROOT OUT."""

import sys
from pathlib import Path

import joblib
import numpy as np
import soundfile

from featstore.features import DEFAULT_FEATURES
from featstore.features.recipes import make_recipe


def cache(path: Path, stem: Path) -> None:

    samples, sr = soundfile.read(path, dtype="float32", always_2d=True)
    for name in DEFAULT_FEATURES:
        np.save(f"{stem}-{name}.npy", make_recipe(name, sr, {}).feature.reference(np.ascontiguousarray(samples[:, 0])))


if __name__ == "__main__":
    root, out = map(Path, sys.argv[1:])
    out.mkdir()
    paths = sorted(root.rglob("*.wav"))
    joblib.Parallel(-1 if len(paths) > 1 else 1)(joblib.delayed(cache)(p, out / str(i)) for i, p in enumerate(paths))
