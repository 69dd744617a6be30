"""DCASE Task 2's rules, year by year: what its evaluators read, and the score that they give."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from statistics import harmonic_mean
from typing import Literal

import numpy as np

from featstore import Clip
from train.files import write_csv
from train.runs.metrics import Decision, auc_and_pauc

LAYOUT, SUBMISSION = "dcase", "submission"
Rules = Literal[2020, 2021, 2022]  # the year that brought them in
Figures = dict[str, list[float]]  # what the official score is made of: per metric, a value for each section
TITLES = {
    "auc_source": "AUC source",
    "auc_target": "AUC target",
    "pauc": "pAUC",
    "pauc_source": "pAUC source",
    "pauc_target": "pAUC target",
}
_DOMAINS = ("source", "target")


def rules_of(layout: str, test: Sequence[Clip]) -> Rules | None:
    """2020 has IDs where later years have sections, and only 2021 has a test folder for each domain."""
    if layout != LAYOUT or not test:
        return None
    if all(clip.id.startswith("id_") for clip in test):
        return 2020
    return 2021 if all(f"{clip.domain}_test/" in clip.path.lower() for clip in test) else 2022


def per_file(decisions: Iterable[Decision]) -> list[Decision]:
    """A file that was cut into windows has their highest score, and an alarm if any has."""
    windows = defaultdict(list)
    for decision in decisions:
        windows[decision.clip.path].append(decision)
    return [Decision(own[0].clip, max(d.score for d in own), any(d.alarm for d in own)) for own in windows.values()]


def by_domain(rules: Rules | None, labelled: Sequence[Decision]) -> dict[str, tuple[float, float]]:
    """AUC and pAUC of each domain's normal clips: in 2021 against its own anomalies, and otherwise against all."""
    faults, scores = np.array([d.clip.label == "anomaly" for d in labelled]), np.array([d.score for d in labelled])
    found = {}
    for domain in sorted({d.clip.domain for d in labelled if d.clip.domain}):
        chosen = np.array([d.clip.domain == domain for d in labelled]) | (faults & (rules != 2021))
        if 0 < faults[chosen].sum() < chosen.sum():
            found[domain] = auc_and_pauc(faults[chosen], scores[chosen])
    return found


def figures(rules: Rules | None, sections: Iterable[Iterable[Decision]]) -> Figures:
    """Empty unless each section that has labels has them for both domains, as the evaluators demand."""
    found = defaultdict(list)
    for labelled in filter(None, (per_file(d for d in own if d.clip.label) for own in sections)):
        if tuple(domains := by_domain(rules, labelled)) != _DOMAINS:
            return {}
        own = {f"auc_{domain}": auc for domain, (auc, _) in domains.items()}
        if rules == 2021:
            own |= {f"pauc_{domain}": pauc for domain, (_, pauc) in domains.items()}
        else:
            own["pauc"] = auc_and_pauc([d.clip.label == "anomaly" for d in labelled], [d.score for d in labelled])[1]
        for name, value in own.items():
            found[name].append(value)
    return dict(found)


def official(machines: Sequence[Figures]) -> dict[str, float]:
    """Each metric's harmonic mean over all sections, and that of them all. Empty if the machines' rules differ."""
    if not all(own and own.keys() == machines[0].keys() for own in machines):
        return {}
    means = {name: float(harmonic_mean([value for own in machines for value in own[name]])) for name in machines[0]}
    return means | {"official": float(harmonic_mean(list(means.values())))}


def write_submission(
    folder: Path, rules: Rules, machine: str, sections: Mapping[str, Iterable[Decision]], *, alarms: bool
) -> None:
    """The files that the year's evaluator looks for. Without ``alarms``, only the scores are known."""
    files = defaultdict(list)
    for section, decisions in sections.items():
        for clip, score, alarm, _ in per_file(decisions):
            ending = {2020: "", 2021: f"_{clip.domain}_test", 2022: "_test"}[rules]
            files[f"{machine}_{section}{ending}.csv"].append((clip.path.rpartition("/")[2], score, int(alarm)))
    (folder / SUBMISSION).mkdir(exist_ok=True)
    for name, rows in files.items():
        write_csv(folder / SUBMISSION / f"anomaly_score_{name}", [(file, score) for file, score, _ in rows])
        if alarms and rules != 2020:
            write_csv(folder / SUBMISSION / f"decision_result_{name}", [(file, alarm) for file, _, alarm in rows])
