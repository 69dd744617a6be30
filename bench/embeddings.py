"""What a pretrained encoder's frames give ``signature``: alone, and beside its log-mel views."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import featstore
from bench import protocols, report
from bench.protocols import Outcome, Scorer, Task
from featstore import Store, UsageError
from featstore.features.embedding import DEFAULT_MODEL
from train.detectors.signature import Signature

log = logging.getLogger("featstore.bench")
# Each model with its layers. None is the default, the middle one.
ENCODERS: dict[str, Sequence[int | None]] = {DEFAULT_MODEL: [None], "openai/whisper-tiny": [0, 1, None, 4]}
_SOFTNESS = 2.0  # of signature's maximum over its views


def _remembered(tasks: Sequence[Task], stores: dict[str, Store] | None = None) -> Scorer:
    """``signature`` on each task's own store, or on the same clips in one of ``stores``."""
    scorer = protocols.fitted(Signature)
    known = {id(task): scorer(task._replace(store=stores[task.store.machine]) if stores else task, 0) for task in tasks}
    return lambda task, _: known[id(task)]


def _beside(first: Scorer, second: Scorer) -> Scorer:
    """The soft maximum that joins views, applied to both scores. No threshold is set for it."""

    def scorer(task: Task, seed: int) -> Outcome:
        one, other = first(task, seed), second(task, seed)
        test = [
            (clip, _SOFTNESS * float(np.logaddexp(score / _SOFTNESS, added / _SOFTNESS)), status)
            for (clip, score, status), (_, added, _) in zip(one.test, other.test, strict=True)
        ]
        return one._replace(test=test)

    return scorer


def section(data: Path, work: Path) -> str:
    logging.getLogger("train").setLevel(logging.ERROR)
    audio = protocols.audio(data, work)
    sets = {"audio": audio, "20 other splits": protocols.few(audio[::2], 5, 20)}
    tasks = [task for members in sets.values() for task in members]

    def row(name: str, scorer: Scorer) -> list[str]:
        return [name, *("{:.1f} / {:.1f}".format(*protocols.measure(scorer, own, 0)[:2]) for own in sets.values())]

    logmel = _remembered(tasks)
    rows = [row("`logmel`", logmel)]
    for model, layers in ENCODERS.items():
        for layer in layers:
            log.info("Embeddings: %s", name := f"{model}, {'the middle layer' if layer is None else f'layer {layer}'}")
            params = {"embedding": {"model": model, "layer": layer}}
            try:
                built = featstore.build(data / "mimii", work / "embedding", features="embedding", params=params)
            except UsageError as error:  # the model cannot be downloaded
                log.warning("%s", error)
                rows.append([name, *[report.NOT_MEASURED] * len(sets)])
                continue
            stores = [featstore.open(store.path) for store in built.stores]
            alone = _remembered(tasks, {store.machine: store for store in stores})
            rows += [row(name, alone), row("the same, beside `logmel`", _beside(logmel, alone))]
    return "`signature` on embeddings: AUC / pAUC\n\n" + report.table(["", *sets], rows)
