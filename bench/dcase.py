"""The whole comparison on the DCASE 2020 development set, from its recordings to the published figures beside ours."""

from collections.abc import Iterator
from pathlib import Path

import featstore
import train
from bench import report

# By folder: the models, and whether they follow their papers to the letter.
COMPARISONS = {
    "default": (("signature", "arcface", "fc-unet", "ae-mahalanobis"), False),
    "paper": (("ae", "idnn", "lstm", "wavenet", "conv-unet", "fc-unet"), True),
}


def sections(data: Path, work: Path, trials: int, epochs: int | None) -> Iterator[str]:
    """Stores and runs stay in ``work``, so that repeating the command goes on where it stopped."""
    stores = [store.path for store in featstore.build(data, work, dataset="dcase", features="logmel,mixed").stores]
    for name, (models, paper) in COMPARISONS.items():
        out = work / name
        result = train.compare(
            stores, out, models=models, paper=paper, trials=trials, epochs=epochs, resume=out.exists()
        )
        title = "With `--paper`" if paper else "With the defaults"
        yield "\n\n".join([f"{title}: {out}", report.table(result.table[0], result.table[1:]), *result.notes])
        if result.stopped:
            return
