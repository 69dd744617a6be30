"""``train.load``: a saved run, ready to judge new recordings. It needs neither the store nor the training audio."""

import logging
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import groupby, islice
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from numpy.typing import NDArray

import featstore
from featstore import UsageError
from featstore.internal.paths import is_url
from train.clips import provenance
from train.clips.ids import UNKNOWN
from train.clips.selection import having
from train.detectors import Explanation
from train.experiment.model import LENGTH_SLACK, Model
from train.experiment.runfolder import Location, listed
from train.monitor import events
from train.monitor.verdicts import Verdict

if TYPE_CHECKING:
    from featstore import ClipFeatures, Extractor

log = logging.getLogger(__name__)
_AT_ONCE = 64
_Placed = tuple["ClipFeatures", str | None, int]  # with its ID's name and index


def _is_store(path: str) -> bool:
    return is_url(path) or Path(path, "zarr.json").exists()


class Monitor:
    """``id`` names the machine. Without it, a recording's path must name one, unless the run knows only one."""

    def __init__(self, model: Model, persist: int | None = None, device: str = "auto"):
        if persist is not None and persist < 1:
            raise UsageError(f"--persist is {persist}, but must be at least 1.")
        self.model, self._device = model, device
        self._choices = " or ".join(map(shlex.quote, self.ids))
        self._rules = {
            name: events.rule_for(rate or model.false_alarm, model.lengths.usual or 1, persist)
            for name, (_, rate) in model.thresholds.items()
        }

    @property
    def ids(self) -> list[str]:
        return self.model.ids.names

    @cached_property
    def listener(self) -> "Extractor":
        """Cuts recordings into windows of the training length, and computes the feature as the store did."""
        model = self.model
        settings = replace(model.audio, window=model.lengths.usual)
        return featstore.Extractor(
            [model.recipe], settings, whole=model.lengths.longest * LENGTH_SLACK, device=self._device
        )

    def rule(self, id: str | None) -> events.Rule | None:
        """What makes an event for an ID, and how many false ones to expect."""
        return self._rules.get(id or "")

    def known(self, id: str | None) -> str:
        """``id``, or without one the run's only ID.

        Raises:
            UsageError: The run has no such ID, or several.
        """
        if id in self.ids or (not id and len(self.ids) == 1):
            return id or self.ids[0]
        cause = f"The run does not know the ID '{id}'" if id else "The run knows several machines, so give an ID"
        raise UsageError(f"{cause}. It has {self._choices}.")

    def _place(self, heard: "ClipFeatures", id_: str | None) -> _Placed:
        return (heard, id_, self.ids.index(self.known(id_))) if id_ else (heard, *self.model.ids.in_path(heard.path))

    def _unscored(self, heard: "ClipFeatures", id_: str | None, index: int) -> Verdict:
        """All but the score. A clip that can be judged is anomalous until its score says otherwise."""
        name = id_ if index == UNKNOWN else self.ids[index]
        value = heard.values.get(self.model.recipe.name)
        verdict = Verdict(heard.path, name, heard.start, heard.end, heard.window, "anomalous", value=value)
        if heard.problem:
            return replace(verdict, status="unreadable", problem=heard.problem)
        if index == UNKNOWN:
            cause = f"is of {id_}, which the run does not know" if id_ else "does not name its ID"
            return replace(verdict, status="unknown-id", problem=f"{cause}. Use --id {self._choices}")
        verdict = replace(verdict, threshold=self.model.thresholds[self.ids[index]].score)
        if heard.silent:
            return replace(verdict, status="silent", problem="is silent. Check the microphone")
        return self._too_short(verdict, 2) or verdict

    def _too_short(self, verdict: Verdict, factor: float) -> Verdict | None:
        length, shortest = verdict.end - verdict.start, self.model.lengths.shortest
        problem = f"lasts {length:.2g} s, but the training clips lasted {shortest:.3g} s or more"
        return replace(verdict, status="too-short", problem=problem) if factor * length < shortest else None

    def _judge(self, placed: Iterable[_Placed], at_once: int) -> Iterator[Verdict]:
        detector, persistence, clips, familiar = self.model.detector, events.Persistence(), iter(placed), 0
        while batch := list(islice(clips, at_once)):
            familiar += sum(heard.content in self.model.fitted for heard, *_ in batch)
            verdicts = [self._unscored(*clip) for clip in batch]
            judged = [(i, v.value) for i, v in enumerate(verdicts) if v.value is not None and v.status == "anomalous"]
            scores = detector.score((value for _, value in judged), [batch[i][2] for i, _ in judged]) if judged else ()
            for (i, _), score in zip(judged, map(float, scores), strict=True):
                verdict = replace(verdicts[i], score=score)
                if verdict.threshold is not None and score <= verdict.threshold:
                    verdicts[i] = replace(verdict, status="normal")
                else:
                    where = self.model.where(self.explain(verdict), batch[i][2], verdict.start, verdict.end)
                    verdict = replace(verdict, where=where)
                    # Less audio makes noisier averages and so a higher score: a low one can be trusted, a high one not.
                    verdicts[i] = self._too_short(verdict, LENGTH_SLACK) or verdict
            for verdict in verdicts:
                rule = self.rule(verdict.id)
                yield persistence.mark(verdict, rule.alarms) if rule else verdict
        if familiar:
            log.warning("The run was fitted on %d of these clips, which makes them look more normal.", familiar)

    def judge(
        self, heard: Iterable["ClipFeatures"], id: str | None = None, *, at_once: int = _AT_ONCE
    ) -> Iterator[Verdict]:
        """A verdict for each clip that ``listener`` gave."""
        return self._judge((self._place(clip, id) for clip in heard), at_once)

    def explain(self, verdict: Verdict) -> Explanation:
        """The clip's feature, what the detector expected, and the error. The verdict must have a score."""
        if verdict.score is None or verdict.value is None or verdict.id is None:
            raise UsageError(f"{verdict.path} has no score to explain.")
        return self.model.explain(verdict.value, self.ids.index(verdict.id))

    def _stored(self, location: Location, id_: str | None) -> Iterator[_Placed]:
        store, feature = featstore.open(location), self.model.recipe.name
        provenance.check_same_feature(store, self.model.recipe, self.model.bins)
        clips = having(store, feature)
        marks = provenance.fingerprints(store, feature, clips)
        for clip, mark, value in zip(clips, marks, store.read_many(clips, feature), strict=True):
            heard = featstore.ClipFeatures(
                clip.path, {feature: value}, clip.start, clip.end, clip.window, clip.silent, mark
            )
            yield self._place(heard, id_) if id_ else (heard, clip.id, self.model.ids.find(clip.id, clip.snr))

    def files(self, paths: Location | Iterable[Location], id: str | None = None) -> Iterator[Verdict]:
        """A verdict for each clip or window of files, folders, zip archives and stores."""
        for stores, run in groupby(listed(paths), _is_store):
            if stores:
                yield from self._judge((clip for store in run for clip in self._stored(store, id)), _AT_ONCE)
            else:
                yield from self.judge(self.listener.files(run), id)

    def samples(self, audio: NDArray[Any], sr: int, id: str | None = None) -> list[Verdict]:
        """The verdicts on audio in memory: (samples,) or (samples, channels)."""
        return list(self.judge(self.listener.samples(audio, sr), id))

    def stream(self, stream: IO[bytes], id: str | None = None) -> Iterator[Verdict]:
        """A verdict for each window of a WAV stream, as soon as it has arrived."""
        return self.judge(self.listener.stream(stream), id, at_once=1)


def load(run: Location, *, persist: int | None = None, device: str = "auto") -> Monitor:
    """Load a detector's run folder. ``persist`` is the number of alarms that make an event.

    Raises:
        FeatstoreError: The folder holds no finished detector.
    """
    return Monitor(Model.load(run, device), persist, device)
