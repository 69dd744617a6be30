"""From scores to thresholds and metrics, per ID and SNR."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from featstore import Clip

MAX_FPR = 0.1


class Scored(NamedTuple):
    clip: Clip
    score: float


@dataclass
class Unit:
    """One ID at one SNR. ``auc`` and ``pauc`` are None unless it has both normal and anomalous test clips."""

    name: str  # the ID, and the SNR if the store has several
    id: str
    snr: int | None
    threshold: float
    false_alarm: float | None  # the most to expect; None if the threshold is borrowed from the other IDs
    normals: int
    anomalies: int
    auc: float | None
    pauc: float | None


def auc_and_pauc(anomalous: Sequence[bool], scores: Sequence[float]) -> tuple[float, float]:
    """DCASE's two metrics. pAUC is standardised, so that chance is 0.5."""
    from sklearn.metrics import roc_auc_score

    return float(roc_auc_score(anomalous, scores)), float(roc_auc_score(anomalous, scores, max_fpr=MAX_FPR))


def threshold(normal_scores: Sequence[float], false_alarm: float) -> tuple[float, float]:
    """A threshold from held-out normal scores, and the rate at which a new normal clip will exceed it.

    A new score is equally likely to fall into any of the n + 1 gaps between n scores, so no rate below 1 / (n + 1)
    can be had.
    """
    gaps = len(normal_scores) + 1
    above = max(math.floor(false_alarm * gaps + 1e-9), 1)
    return sorted(normal_scores)[-min(above, gaps - 1)], above / gaps


def evaluate(
    fitted: Sequence[Clip], validation: Sequence[Scored], test: Sequence[Scored], false_alarm: float
) -> list[tuple[Unit, list[Scored]]]:
    """Each unit with its test clips."""
    held_out, tested = defaultdict(list), defaultdict(list)
    for clip, score in validation:
        held_out[clip.id, clip.snr].append(score)
    for scored in test:
        tested[scored.clip.id, scored.clip.snr].append(scored)
    keys = sorted({*held_out, *tested, *((clip.id, clip.snr) for clip in fitted)}, key=lambda k: (k[0], k[1] or 0))
    several = len({snr for _, snr in keys}) > 1

    units = []
    for id_, snr in keys:
        own = held_out[id_, snr]
        limit, rate = threshold(own or [score for _, score in validation], false_alarm)
        labelled = [(clip.label == "anomaly", score) for clip, score in tested[id_, snr] if clip.label]
        anomalies = sum(anomalous for anomalous, _ in labelled)
        auc, pauc = auc_and_pauc(*zip(*labelled, strict=True)) if 0 < anomalies < len(labelled) else (None, None)
        name = f"{id_}_{snr}dB" if several and snr is not None else id_
        unit = Unit(name, id_, snr, limit, rate if own else None, len(labelled) - anomalies, anomalies, auc, pauc)
        units.append((unit, tested[id_, snr]))
    return units
