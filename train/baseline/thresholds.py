"""A threshold per ID, from the scores of normal clips that the detector was not fitted on."""

import logging
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from featstore import Clip
from train.clips.ids import Ids

log = logging.getLogger(__name__)


class Scored(NamedTuple):
    clip: Clip
    score: float


class Threshold(NamedTuple):
    score: float  # a higher one is an alarm
    false_alarm: float | None  # the rate to expect; None if the score is borrowed from the other IDs


def threshold(normal_scores: Sequence[float], false_alarm: float) -> Threshold:
    """A new score is equally likely in any of the n + 1 gaps between n scores: no rate below 1 / (n + 1) can be had."""
    gaps = len(normal_scores) + 1
    above = min(max(math.floor(false_alarm * gaps + 1e-9), 1), gaps - 1)
    return Threshold(sorted(normal_scores)[-above], above / gaps)


def calibrate(ids: Ids, held_out: Sequence[Scored], false_alarm: float) -> dict[str, Threshold]:
    own: list[list[float]] = [[] for _ in ids.names]
    for clip, score in held_out:
        own[ids.find(clip.id, clip.snr)].append(score)
    borrowed = Threshold(threshold([score for _, score in held_out], false_alarm).score, None)
    return {name: threshold(s, false_alarm) if s else borrowed for name, s in zip(ids.names, own, strict=True)}


def warn_about(thresholds: Mapping[str, Threshold], false_alarm: float, held_out_share: float) -> None:
    if (worst := max(rate or 0 for _, rate in thresholds.values())) > false_alarm + 1e-9:
        log.warning(
            "Too few held-out normal clips for %g%% false alarms: the lowest rate to be had for every ID is %.3g%%. "
            "%g%% takes about %s training clips per ID. AUC is not affected.",
            *(100 * false_alarm, 100 * worst, 100 * false_alarm),
            f"{round(math.ceil(1 / false_alarm - 1 - 1e-9) / held_out_share):,}",
        )
    if borrowed := [name for name, (_, rate) in thresholds.items() if rate is None]:
        log.warning("No normal clip was held out for %s, so the other IDs set its threshold.", ", ".join(borrowed))
