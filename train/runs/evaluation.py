"""From the scores of test clips to decisions and metrics, per ID and SNR."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from statistics import fmean, stdev
from typing import Any, NamedTuple

import numpy as np

from featstore import Clip
from train.baseline.thresholds import Threshold
from train.clips.ids import UNKNOWN, Ids
from train.runs import dcase
from train.runs.metrics import Decision as Decision
from train.runs.metrics import Floats, auc_and_pauc, bootstrap

_MEANS = ("auc", "pauc", "official")
Metrics = dict[str, Any]  # the contents of metrics.json


@dataclass
class IdResult:
    """One ID at one SNR. The metrics are None unless it has both normal and anomalous test clips."""

    name: str  # the ID, and the SNR if there are several
    threshold: float | None  # None for an ID that the run was not fitted on
    false_alarm: float | None  # the rate to expect
    normals: int
    anomalies: int
    false_alarms: int  # among the normals
    detected: int  # among the anomalies
    auc: float | None = None
    pauc: float | None = None
    auc_interval: list[float] | None = None  # 95%, by bootstrap
    pauc_interval: list[float] | None = None
    domain_auc: dict[str, float] = field(default_factory=dict)  # see dcase.by_domain
    off: int = 0  # test clips in which the machine stood still
    judged: bool = True  # False for scores that came without thresholds, and so raise no alarms

    @property
    def precision(self) -> float | None:
        return self.detected / (self.detected + self.false_alarms) if self.detected + self.false_alarms else None

    @property
    def recall(self) -> float | None:
        return self.detected / self.anomalies if self.anomalies else None


class Evaluation(NamedTuple):
    ids: list[IdResult]
    decisions: dict[str, list[Decision]]  # by the ID's name
    means: dict[str, Any]  # over the IDs that have metrics
    rules: dcase.Rules | None = None


def _interval(resampled: Floats) -> list[list[float]]:
    return np.percentile(resampled, [2.5, 97.5], axis=0).T.tolist()


def _result(name: str, limit: Threshold | None, labelled: Sequence[Decision], rules: dcase.Rules | None) -> IdResult:
    faults = np.array([clip.label == "anomaly" for clip, *_ in labelled], bool)
    scores, alarms = np.array([d.score for d in labelled]), np.array([d.alarm for d in labelled], bool)
    counts = (int(flags.sum()) for flags in (~faults, faults, alarms & ~faults, alarms & faults))
    result = IdResult(name, *(limit or (None, None)), *counts)
    if result.normals and result.anomalies:
        result.auc, result.pauc = auc_and_pauc(faults, scores)
        result.domain_auc = {domain: auc for domain, (auc, _) in dcase.by_domain(rules, labelled).items()}
    return result


def evaluate(
    ids: Ids,
    thresholds: Mapping[str, Threshold],
    test: Sequence[tuple[Clip, float, str]],
    *,
    intervals: bool,
    layout: str = "",
) -> Evaluation:
    """``test`` gives each clip's score and status. Without test clips, the results hold the thresholds alone."""
    rules = dcase.rules_of(layout, [clip for clip, *_ in test])
    tested = Ids.of(clip for clip, *_ in test) if test else ids
    found = [ids.find(*key) for key in tested.keys]
    limits = [None if index == UNKNOWN else thresholds.get(ids.names[index]) for index in found]
    decisions: dict[str, list[Decision]] = {name: [] for name in tested.names}
    for clip, score, status in test:
        # A dead microphone is never reported as normal. A stopped machine is no alarm, and counts in no figure
        # but DCASE's, whose evaluators count every clip.
        alarm = bool(thresholds) and (clip.silent or status not in ("normal", "off"))
        decisions[tested.names[tested.find(clip.id, clip.snr)]].append(
            Decision(clip, score, alarm, status == "off" and not alarm and not rules)
        )

    results, resamples, rng = [], [], np.random.default_rng(0)
    for (name, decided), limit in zip(decisions.items(), limits, strict=True):
        labelled = [decision for decision in decided if decision.clip.label and not decision.off]
        results.append(result := _result(name, limit, labelled, rules))
        result.off, result.judged = sum(decision.off for decision in decided), bool(thresholds)
        if intervals and result.auc is not None:
            faults, scores, groups = zip(*((c.label == "anomaly", s, c.group) for c, s, *_ in labelled), strict=True)
            resamples.append(bootstrap(faults, scores, groups, rng))
            result.auc_interval, result.pauc_interval = _interval(resamples[-1])

    means: dict[str, Any] = {}
    if measured := [(r.auc, r.pauc) for r in results if r.auc is not None and r.pauc is not None]:
        means = {"auc": fmean(auc for auc, _ in measured), "pauc": fmean(pauc for _, pauc in measured)}
    if figures := dcase.figures(rules, ([d for d in own if not d.off] for own in decisions.values())):
        means |= {"official": dcase.official([figures])["official"], "official_figures": figures}
    if resamples:
        means["auc_interval"], means["pauc_interval"] = _interval(np.mean(resamples, 0))
    return Evaluation(results, decisions, means, rules)


def summarise(trials: Sequence[Evaluation]) -> Metrics:
    """Means over the trials, and the first trial's figures per ID."""
    metrics = trials[0].means | ({"dcase_rules": trials[0].rules} if trials[0].rules else {})
    names = [name for name in _MEANS if name in metrics]
    if len(trials) > 1:
        for name in names:
            values = [trial.means[name] for trial in trials]
            metrics |= {name: fmean(values), f"{name}_std": stdev(values)}
        metrics["trials"] = [
            {
                **{name: trial.means[name] for name in (*_MEANS, "official_figures") if name in trial.means},
                "ids": {r.name: {"auc": r.auc, "pauc": r.pauc} for r in trial.ids},
            }
            for trial in trials
        ]
    return {**metrics, "ids": {result.name: asdict(result) for result in trials[0].ids}}


def mean_over_trials(metrics: Metrics) -> dict[str, tuple[float, float]]:
    """AUC and pAUC of each ID that has them."""
    trials = [trial["ids"] for trial in metrics.get("trials", [metrics])]
    return {
        name: (fmean(trial[name]["auc"] for trial in trials), fmean(trial[name]["pauc"] for trial in trials))
        for name, result in metrics["ids"].items()
        if result["auc"] is not None
    }
