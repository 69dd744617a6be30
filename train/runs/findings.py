"""A run's figures in sentences, for the terminal and the report."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, get_args

from train.baseline.learning import REASONS, Member
from train.clips.ids import Ids
from train.options import Options
from train.runs.evaluation import IdResult, Metrics
from train.wording import counted, duration, series, share

AUC = "AUC is how often a faulty clip scores higher than a healthy one, in percent: 100 is perfect, 50 is guessing."
PAUC = "pAUC is the same against only the tenth of healthy clips that score highest, scaled so that 50 is guessing."
OFFICIAL = "The DCASE score is the harmonic mean of the figures before it, each a harmonic mean over all sections."
GRADES = (
    "Good is at least 90% of faults caught, with at most twice the false alarms that were aimed at. "
    "Poor is under half caught, or false alarms on over a quarter of healthy clips. Fair is in between."
)
_ENOUGH = 20  # test clips of each kind: fewer cannot show a rate of 5%
Grade = Literal["poor", "fair", "good"]


class Finding(NamedTuple):
    name: str
    grade: Grade | None  # None without both healthy and faulty test clips
    text: str


def members_by_id(ids: Ids, members: Sequence[Member]) -> dict[str, list[Member]]:
    by_id = defaultdict(list)
    for member in members:
        by_id[ids.names[ids.find(member.clip.id, member.clip.snr)]].append(member)
    return by_id


def baseline_figures(ids: Ids, members: Sequence[Member]) -> dict[str, dict[str, Any]]:
    """For metrics.json: each ID's training clips by role, its operating states, and the seconds that were learnt."""
    return {
        name: {
            "clips": dict(Counter(member.role for member in own)),
            "states": len({member.state for member in own} - {None}),
            "seconds": sum(member.clip.end - member.clip.start for member in own if member.role == "learnt"),
        }
        for name, own in members_by_id(ids, members).items()
    }


def _range(hits: int, count: int) -> str:
    """Wilson's 95% interval."""
    z = 1.96
    middle, half = hits + z * z / 2, z * math.sqrt(hits * (count - hits) / count + z * z / 4)
    return f"{100 * max(middle - half, 0) / (count + z * z):.0f} to {(middle + half) / (count + z * z):.0%}"


def counts(results: Sequence[IdResult]) -> str:
    """Faults caught and false alarms, over all of ``results``."""
    caught, faults, alarms, healthy = (
        sum(getattr(r, name) for r in results) for name in ("detected", "anomalies", "false_alarms", "normals")
    )
    if not all(r.judged for r in results):
        return f"Scored {counted(faults, 'faulty clip')} and {counted(healthy, 'healthy clip')}."
    parts = [f"caught {caught:,} of {counted(faults, 'faulty clip')} ({share(caught / faults)})"] if faults else []
    if healthy:
        raised = f"raised {counted(alarms, 'false alarm')}"
        parts.append(f"{raised} on {counted(healthy, 'healthy clip')} ({share(alarms / healthy)})")
    return (" and ".join(parts) or "had no labelled clips to test").capitalize() + "."


def _finding(r: IdResult) -> Finding:
    said = [counts([r])]
    grade: Grade | None = None
    if r.threshold is None and r.judged:
        said.append("No training clip was of this ID, so every clip counts as an alarm.")
    elif r.normals and r.anomalies and r.judged:
        caught, alarms, aim = r.detected / r.anomalies, r.false_alarms / r.normals, r.false_alarm or Options.false_alarm
        flaws = [f"it misses {'most' if caught < 0.5 else 'some'} faults"] * (caught < 0.9)
        flaws += [f"the aim was {share(aim)} false alarms"] * (alarms > 2 * aim)
        grade = "good" if not flaws else "poor" if caught < 0.5 or alarms > max(0.25, 2 * aim) else "fair"
        few = min(r.normals, r.anomalies) < _ENOUGH
        said.append(f"That {'looks' if few else 'is'} {grade}{': ' * bool(flaws)}{', and '.join(flaws)}.")
        if flaws and (r.auc or 0) >= 0.9:
            said.append("The scores do tell faults apart, so try more training clips or another --false-alarm.")
        if few:
            ranges = f"{_range(r.detected, r.anomalies)} caught and {_range(r.false_alarms, r.normals)} false alarms"
            said.append(f"With so few test clips, the truth may be {ranges}.")
    if r.off:
        said.append(f"Not counted: {counted(r.off, 'clip')} in which the machine stood still.")
    return Finding(r.name, grade, " ".join(said))


def per_id(results: Sequence[IdResult]) -> list[Finding]:
    """The worst first."""
    return sorted(map(_finding, results), key=lambda finding: (*get_args(Grade), None).index(finding.grade))


def overall(results: Sequence[IdResult]) -> Finding:
    """It takes the worst grade, so that no ID hides behind the others."""
    if len(each := per_id(results)) == 1:
        return each[0]
    graded = {grade: [f.name for f in each if f.grade == grade] for grade in get_args(Grade)}
    parts = [f"{grade} for {series(names)}" for grade, names in reversed(graded.items()) if names]
    few = any(0 < min(r.normals, r.anomalies) < _ENOUGH for r in results)
    verdict = (
        f" That {'looks' if few else 'is'} {'; '.join(parts)}." + " There are too few test clips to be sure." * few
    )
    return Finding("", each[0].grade, counts(results) + verdict * bool(parts))


def learnt(figures: Sequence[Mapping[str, Any]]) -> list[str]:
    """What was learnt, and what was left out, from the ``baseline_figures`` of one ID or several."""
    roles: Counter[str] = sum((Counter(each["clips"]) for each in figures), Counter())
    seconds, states = sum(each["seconds"] for each in figures), {each["states"] for each in figures}
    clips = f"{roles['learnt']:,} of {counted(roles.total(), 'training clip')}" + f" ({duration(seconds)})" * bool(
        seconds
    )
    modes = "up to " * (len(states) > 1) + counted(max(states), "operating state") + " per ID" * (len(figures) > 1)
    left = [f"{counted(roles[role], 'clip')} ({reason})" for role, reason in REASONS.items() if reason and roles[role]]
    return [f"Learnt from {clips}, in {modes}.", f"Left out: {series(left)}." if left else "None was left out."]


def lead(metrics: Metrics, results: Sequence[IdResult]) -> list[str]:
    """The sentences that a run's summary starts with, the most important first."""
    tested = [overall(results).text] if any(r.normals or r.anomalies or r.off for r in results) else []
    training = learnt(list(metrics["baseline"].values())) if "baseline" in metrics else []
    if not all(r.judged for r in results):
        training = ["There are no thresholds or alarms. For those, add scores of held-out training clips."]
    if "auc" in metrics:
        return tested + training
    rates = sorted({r.false_alarm for r in results if r.false_alarm})
    expect = [f"Expect a false alarm on about {share(rate)} of healthy clips like these." for rate in rates[-1:]]
    if rates and sum(r.false_alarms for r in results) > 2 * rates[-1] * sum(r.normals for r in results):
        expect = [f"That is well above the {share(rates[-1])} that the threshold was set for."]
    if any(r.anomalies for r in results):
        return [*tested, *expect, *training, "There is nothing to evaluate AUC on: no ID has both kinds of test clip."]
    untested = "How many faults it would catch is unknown: with no labelled faults, there is nothing to evaluate."
    return [*training, *tested, *expect, untested]
