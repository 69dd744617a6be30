"""``train.load``: a saved run, ready to judge new recordings. It needs neither the store nor the training audio."""

import logging
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from itertools import compress, groupby, islice
from pathlib import Path
from typing import IO, Any, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

import featstore
from featstore import ClipFeatures, Extractor, UsageError
from featstore.audio.times import DateOrder, start_of
from featstore.internal.names import DEFAULT_ID
from featstore.internal.paths import is_url
from train.baseline.lengths import LENGTH_SLACK
from train.baseline.persistence import Rule, rule_for
from train.clips.ids import UNKNOWN, without_dates
from train.clips.levels import Values
from train.clips.source import UNFINISHED, Source
from train.detectors import Explanation
from train.files import Location, listed
from train.monitor import events
from train.monitor.verdicts import Verdict
from train.runs.folder import read_settings
from train.runs.trained import Assessment, TrainedDetector
from train.runs.versions import load_latest
from train.wording import local

log = logging.getLogger(__name__)
_AT_ONCE = 64


class Identified(NamedTuple):
    clip: ClipFeatures
    id: str | None
    position: int  # of the ID among the run's
    machine: str | None = None
    recorded: datetime | None = None


def _is_store(path: str) -> bool:
    return is_url(path) or Path(path, "zarr.json").exists()


class Monitor:
    """``id`` names the machine. Without it, a recording's path must name one, unless the run knows only one.

    ``unnamed`` says that the run was fitted on one machine with no name. That one still takes the recordings that name
    no other after updates have added machines.
    """

    def __init__(
        self,
        model: TrainedDetector,
        persist: int | None = None,
        date_order: DateOrder | None = None,
        feature: Any = None,
        *,
        unnamed: bool = False,
    ):
        if persist is not None and persist < 1:
            raise UsageError(f"--persist is {persist}, but must be at least 1.")
        if date_order not in (None, *get_args(DateOrder)):
            raise UsageError(f"--date-order is {date_order}, but must be dmy, mdy or ymd.")
        self.model, self.date_order, self._unnamed = model, date_order, unnamed
        self._recipe = model.recipe if feature is None else model.recipe.with_code(feature)
        self._choices = " or ".join(map(shlex.quote, self.ids))
        self._rules = {
            name: rule_for(
                rate or model.options.false_alarm, model.correlations.get(name, 0), model.lengths.usual or 1, persist
            )
            for name, (_, rate) in model.thresholds.items()
        }

    @property
    def ids(self) -> list[str]:
        return self.model.ids.names

    @cached_property
    def extractor(self) -> Extractor:
        """Cuts recordings into windows of the training length, and computes the feature as the store did."""
        model, whole = self.model, self.model.lengths.longest * LENGTH_SLACK
        settings = replace(model.audio, window=model.lengths.usual)
        return Extractor([self._recipe], settings, whole=whole, device=model.options.device)

    def warm_up(self) -> None:
        """So that the first recording does not pay for loading torch and making its tables."""
        model = self.model
        channels = 1 + max(channel for channel in (0, model.recipe.channel, model.audio.channel) if channel != "mean")
        noise = np.random.default_rng(0).random((round(model.lengths.usual * model.audio.sr), channels), np.float32)
        self.samples(noise, model.audio.sr, self.ids[0])

    def rule(self, id: str | None) -> Rule | None:
        """What makes an event for an ID, and how many false ones to expect."""
        return self._rules.get(id or "")

    def resolve_id(self, id: str | None) -> str:
        """``id``, or without one the run's only ID.

        Raises:
            UsageError: The run has no such ID, or several.
        """
        if not id and self._unnamed:
            return DEFAULT_ID
        if id in self.ids or (not id and len(self.ids) == 1):
            return id or self.ids[0]
        cause = f"The run does not know the ID '{id}'" if id else "The run knows several machines, so give an ID"
        raise UsageError(f"{cause}. It has {self._choices}.")

    def identify(self, clip: ClipFeatures, id_: str | None) -> Identified:
        if not id_ and self._unnamed and not self.model.ids.named_in(clip.path)[0]:
            id_ = DEFAULT_ID
        if id_:
            return Identified(clip, id_, self.ids.index(self.resolve_id(id_)))
        return Identified(clip, *self.model.ids.in_path(clip.path))

    def unscored(self, identified: Identified) -> Verdict:
        """All but the score. A clip that can be judged is anomalous until its score says otherwise."""
        clip, id_, index, machine, recorded = identified
        name = id_ if index == UNKNOWN else self.ids[index]
        verdict = Verdict(clip.path, name, clip.start, clip.end, clip.window, "anomalous", recorded=recorded)
        verdict = replace(verdict, machine=machine, value=clip.values.get(self.model.recipe.name))
        if clip.problem:
            return replace(verdict, status="unreadable", problem=clip.problem)
        if index == UNKNOWN:
            cause = f"is of {id_}, which the run does not know" if id_ else "does not name its ID"
            return replace(verdict, status="unknown-id", problem=f"{cause}. Use --id {self._choices}")
        verdict = replace(verdict, threshold=self.model.thresholds[self.ids[index]].score)
        if clip.silent:
            return replace(verdict, status="silent", problem="is silent. Check the microphone")
        return self._too_short(verdict, 2) or verdict

    def _too_short(self, verdict: Verdict, factor: float) -> Verdict | None:
        length, shortest = verdict.end - verdict.start, self.model.lengths.shortest
        problem = f"lasts {length:.2g} s, but the training clips lasted {shortest:.3g} s or more"
        return replace(verdict, status="too-short", problem=problem, level=None) if factor * length < shortest else None

    def _assess(self, values: list[Values], ids: list[int], lossy: list[bool]) -> list[Assessment]:
        """Undoing a codec harms if the training audio had the same one. So a lossy clip is also scored as it is."""
        found = self.model.assess(values, ids, lossy)
        again = list(compress(range(len(values)), lossy))
        for i, plain in zip(again, self.model.assess([values[i] for i in again], [ids[i] for i in again]), strict=True):
            found[i] = plain if plain.status == "normal" and plain.score < found[i].score else found[i]
        return self.model.with_levels(found)

    def _assessed(
        self, verdict: Verdict, assessment: Assessment, index: int, explanation: Explanation | None
    ) -> Verdict:
        score = None if assessment.status == "off" else assessment.score
        verdict = replace(
            verdict, status=assessment.status, score=score, problem=assessment.remark, level=assessment.level
        )
        if score is not None and len(self.model.baseline.states_of(index)) > 1:
            verdict = replace(verdict, state=self.model.baseline.name(assessment.prepared.state))
        if explanation is None:
            return verdict
        where = self.model.where(assessment.prepared, explanation, verdict.start, verdict.end)
        verdict = replace(verdict, value=assessment.prepared.value, where=where)  # so that lost bands are not blamed
        # Less audio makes noisier averages and so a higher score: a low one can be trusted, a high one not.
        return self._too_short(verdict, LENGTH_SLACK) or verdict

    def verdicts(
        self, identified: Iterable[Identified], at_once: int = _AT_ONCE, *, warn: bool = True
    ) -> Iterator[Verdict]:
        """With ``warn``, say at the end how many of the clips the run has learnt."""
        persistence, clips, fitted = events.Persistence(), iter(identified), 0
        while batch := list(islice(clips, at_once)):
            fitted += sum(clip.content in self.model.fitted for clip, *_ in batch)
            verdicts = list(map(self.unscored, batch))
            judged = [(i, v.value) for i, v in enumerate(verdicts) if v.value is not None and v.status == "anomalous"]
            ids, lossy = [batch[i].position for i, _ in judged], [batch[i].clip.lossy for i, _ in judged]
            assessments = self._assess([value for _, value in judged], ids, lossy)
            explanations = self.model.explain_all([each.prepared for each in assessments if each.status == "anomalous"])
            for (i, _), assessment in zip(judged, assessments, strict=True):
                explanation = next(explanations) if assessment.status == "anomalous" else None
                verdicts[i] = self._assessed(verdicts[i], assessment, batch[i].position, explanation)
            for verdict in verdicts:
                rule = self.rule(verdict.id)
                yield persistence.mark(verdict, rule.alarms) if rule else verdict
        if fitted and warn:
            log.warning("The run was fitted on %d of these clips, which makes them look more normal.", fitted)

    def judge(
        self, clips: Iterable[ClipFeatures], id: str | None = None, *, at_once: int = _AT_ONCE
    ) -> Iterator[Verdict]:
        """A verdict for each clip that ``extractor`` gave."""
        return self.verdicts((self.identify(clip, id) for clip in clips), at_once)

    def explain(self, verdict: Verdict) -> Explanation:
        """The clip's feature, what the detector expected, and the error. The verdict must have a score."""
        if verdict.score is None or verdict.value is None or verdict.id is None:
            raise UsageError(f"{verdict.path} has no score to explain.")
        return self.model.explain(verdict.value, self.ids.index(verdict.id))

    def _stored(self, location: Location, id_: str | None) -> Iterator[Identified]:
        if (store := featstore.open(location)).unfinished:
            log.warning(UNFINISHED, location)
        source = Source(store, self.model.recipe.name)
        source.check_same_feature(self.model.recipe, self.model.bins)
        for stored, value in zip(source.clips, source.read(source.clips), strict=True):
            about = {name: getattr(stored, name) for name in ("path", "start", "end", "window", "silent")}
            clip = ClipFeatures(**about, values={source.feature: value}, content=source.fingerprint(stored))
            own = Identified(clip, stored.id, self.model.ids.find(stored.id, stored.snr))
            yield self.identify(clip, id_) if id_ else own

    def _recorded(self, paths: list[str], id_: str | None, by_time: bool) -> Iterator[tuple[int, Identified]]:
        found = self.extractor.find(paths)
        starts = {name: start_of(file, self.date_order) for name, file in found if not isinstance(file, str)}
        if doubted := next((name for name, start in starts.items() if start.doubt), None):
            log.warning("%s %s.", doubted, starts[doubted].doubt)
        machines = {}
        for name, _ in found:
            index = self.model.ids.named_in(name)[1]
            folder = str(Path(*without_dates(Path(name).parent.parts)))
            machines[name] = folder if index == UNKNOWN else self.ids[index]
        places = list(range(len(found)))
        if by_time:
            places.sort(key=lambda i: starts[found[i][0]].time if found[i][0] in starts else 0)
        turn = iter(places)
        place = next(turn, 0)
        for clip in self.extractor.read(found[i] for i in places):
            recorded = local(starts[clip.path].time) if clip.path in starts else None
            yield place, self.identify(clip, id_)._replace(machine=machines[clip.path], recorded=recorded)
            place = next(turn, 0) if clip.last else place

    def clips(
        self, paths: Location | Iterable[Location], id: str | None = None, *, by_time: bool = False
    ) -> Iterator[tuple[int, Identified]]:
        """The clips of files, folders, zip archives and stores, each with its recording's place among those given."""
        first = 0
        for stores, run in groupby(listed(paths), _is_store):
            stored = ((0, clip) for store in run for clip in self._stored(store, id))
            count = 0
            for place, clip in stored if stores else self._recorded(list(run), id, by_time):
                count = max(count, place + 1)
                yield first + place, clip
            first += count

    def files(self, paths: Location | Iterable[Location], id: str | None = None) -> Iterator[Verdict]:
        """A verdict for each clip or window of files, folders, zip archives and stores."""
        return self.verdicts(clip for _, clip in self.clips(paths, id))

    def samples(self, audio: NDArray[Any], sr: int, id: str | None = None) -> list[Verdict]:
        """The verdicts on audio in memory: (samples,) or (samples, channels)."""
        return list(self.judge(self.extractor.samples(audio, sr), id))

    def stream(self, stream: IO[bytes], id: str | None = None) -> Iterator[Verdict]:
        """A verdict for each window of a WAV stream, as soon as it has arrived."""
        return self.judge(self.extractor.stream(stream), id, at_once=1)


def load(
    run: Location,
    *,
    model: Any = None,
    feature: Any = None,
    persist: int | None = None,
    date_order: DateOrder | None = None,
    device: str = "auto",
) -> Monitor:
    """Load a detector's run folder. ``persist`` is the number of alarms that make an event.

    ``date_order`` says how to read a date such as 03-01-2027 in a file's name: "dmy" or "mdy".
    A run of your own model needs that ``model`` again, since it holds no code. So does a ``feature`` of your own,
    unless it is defined in this process: see ``featstore.Recipe.with_code``.

    Raises:
        FeatstoreError: The folder holds no finished detector.
    """
    latest, fitted = load_latest(run, device, model), [id_ for id_, _ in read_settings(run)["ids"]]
    return Monitor(latest, persist, date_order, feature, unnamed=fitted == [DEFAULT_ID])
