"""``train.compare``: several stores, models and features in one go."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple, Unpack

from featstore import Store, UsageError
from train.baseline.selection import select
from train.clips import provenance
from train.clips.source import Source, feature_name, open_finished
from train.control import CHECKPOINT, INTERRUPTED, Control
from train.experiment.detection import run
from train.experiment.tables import Comparison, write_comparison
from train.files import Location
from train.models import DEFAULT_DETECTOR, Model, choose_several
from train.options import Keywords, Options
from train.runs.fitting import screened
from train.runs.folder import PLAN, claim, finished
from train.runs.results import RunResult

log = logging.getLogger(__name__)


class _Job(NamedTuple):
    store: Store
    model: Model
    feature: str


def _jobs(stores: Sequence[Store], models: Sequence[Model], features: Sequence[str], paper: bool) -> dict[str, _Job]:
    """By the names of their folders."""
    jobs = {}
    for model, asked, store in product(models, features or [""], stores):
        feature = asked or model.kind.choose_feature(store, paper=paper)[0]
        if store.recipe(feature).vector and not model.kind.takes_vectors:
            log.warning("Leaving out %s on '%s' for %s: it needs frames.", model.name, feature, store.machine)
        else:
            jobs[f"{store.machine}-{model.name}-{feature}"] = _Job(store, model, feature)
    if not jobs:
        raise UsageError("None of these models takes these features.")
    return jobs


def _fit_jointly(folder: Path, jobs: dict[str, _Job], options: Options, deadline: float) -> dict[str, _Job]:
    """The jobs, where a model that learns from all the stores at once has done so."""
    groups, fitted = defaultdict(list), dict(jobs)
    for name, (_, model, feature) in jobs.items():
        if model.kind.joint:
            groups[model, feature].append(name)
    for (model, feature), names in groups.items():
        if not all(finished(folder / name) for name in names):
            sources = [Source(jobs[name].store, feature) for name in names]
            training = [(source, screened(source, select(source)[0], options)) for source in sources]
            data = [provenance.digest(source.recipe, clips) for source, clips in training]
            share = time.monotonic() + (deadline - time.monotonic()) * len(names) / len(jobs)
            control = Control(folder, options.plan() | {"data": data}, share)
            kind = model.kind.fit_jointly(training, options, control, f"-{model.name}-{feature}")
            learnt = model._replace(kind=kind, stopped=control.stopped)
            fitted |= {name: jobs[name]._replace(model=learnt) for name in names}
    return fitted


def compare(
    stores: Location | Sequence[Location],
    out: Location | None = None,
    *,
    models: Any = DEFAULT_DETECTOR,
    features: str | Sequence[Any] = (),
    **options: Unpack[Keywords],
) -> Comparison:
    """``train.run`` for each store, model and feature, each into a folder below ``out``.

    ``models`` is what ``train.run`` takes as its model, or a list of such. Each option goes to the models that take
    it, and the runs share ``max_time``. ``arcface`` trains one network on all the stores.

    Raises:
        FeatstoreError: As ``train.run`` does, before any training where it can be known.
    """
    models, features = (
        choose_several(models),
        [*map(feature_name, [features] if isinstance(features, str) else features)],
    )
    chosen = Options.checked(options, [m.name for m in models], {name for m in models for name in m.kind.options})
    jobs = _jobs(opened := open_finished(stores), models, features, chosen.paper)
    with claim(out, "comparison", {"runs": list(jobs), **chosen.plan()}, resume=chosen.resume) as folder:
        runs: dict[str, list[RunResult]] = {}
        deadline, stopped = time.monotonic() + (chosen.max_time or math.inf), None
        for done, (name, (store, model, feature)) in enumerate(_fit_jointly(folder, jobs, chosen, deadline).items()):
            own: Any = {key: value for key, value in options.items() if key in model.kind.options}
            own["max_time"] = chosen.max_time and max((deadline - time.monotonic()) / (len(jobs) - done), 1e-3)
            own["resume"] = chosen.resume and (folder / name / PLAN).exists()
            result = run(store.location, folder / name, model=model, feature=feature if features else None, **own)
            runs.setdefault(f"{model.name} on {feature}" if len(features) > 1 else model.name, []).append(result)
            if (stopped := result.stopped or stopped) == INTERRUPTED:
                break
        comparison = write_comparison(folder, opened, runs, stopped)
        for path in () if stopped else folder.glob(CHECKPOINT.format("*")):
            path.unlink()
        return comparison
