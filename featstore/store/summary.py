"""``featstore.info``: what a store holds."""

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from featstore.datasets.recording import Clip
from featstore.store.reader import Store
from featstore.store.table import FORMAT_VERSION

_COUNTED = ("id", "snr", "domain", "label", "split")


def counts(clips: Iterable[Clip]) -> list[dict[str, Any]]:
    """The number of clips per ID, SNR, domain, label and split."""
    tally = Counter((clip.id, clip.snr, clip.domain, clip.label, clip.split) for clip in clips)
    order = sorted(tally, key=lambda key: (key[0], key[1] or 0, key[4] != "train", key[3] != "normal", str(key)))
    return [{**dict(zip(_COUNTED, key, strict=True)), "clips": tally[key]} for key in order]


def info(location: str | os.PathLike[str]) -> dict[str, Any]:
    """A store's settings, features and counts, ready for JSON."""
    store = Store(location)
    clips = store.clips()
    features = {}
    for name in store.features:
        shapes = [store.shape(clip, name) for clip in clips if store.has(clip, name)]
        features[name] = {
            "recipe": asdict(store.recipe(name)),
            "clips": len(shapes),
            "rows": sum(shape[0] if len(shape) > 1 else 1 for shape in shapes),
            "width": shapes[0][-1] if shapes else 0,
        }
    return {
        "store": store.location,
        "format": FORMAT_VERSION,
        "unfinished": store.unfinished,
        "machine": store.machine,
        "layout": store.layout,
        "roots": store.roots,
        "settings": asdict(store.settings),
        "ids": store.ids,
        "clips": len(clips),
        "seconds": sum(clip.end - clip.start for clip in clips),
        "archived": sum(clip.archived for clip in clips),
        "set_aside": len(store.set_aside),
        "silent": sum(clip.silent for clip in clips),
        "features": features,
        "counts": counts(clips),
    }
