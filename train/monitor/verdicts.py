"""What a detector says about one clip or window, and the words for it."""

from dataclasses import asdict, dataclass, field, replace
from datetime import datetime, timedelta
from typing import Any, Literal, NamedTuple

from train.clips.levels import Values
from train.detectors.regions import Region

Status = Literal["normal", "anomalous", "off", "recorder-changed", "silent", "too-short", "unknown-id", "unreadable"]


class Words(NamedTuple):
    title: str
    meaning: str


WORDS: dict[Status, Words] = {  # the most pressing first
    "anomalous": Words("Anomalous", "The machine sounds different from usual."),
    "silent": Words("Silent", "The microphone gives no signal, so nothing is known of the machine."),
    "recorder-changed": Words("Recorder changed", "The machine sounds as usual, but it is recorded differently."),
    "unreadable": Words("Unreadable", "The audio cannot be used."),
    "unknown-id": Words("Unknown machine", "The detector cannot tell which of its machines this is."),
    "too-short": Words("Too short to judge", "There is too little audio for a verdict. Record for longer."),
    "off": Words("Off", "The machine is not running."),
    "normal": Words("Normal", "The machine sounds as usual."),
}
QUIET = ("normal", "off")  # the statuses that raise no alarm
_UNJUDGED = ("silent", "unreadable", "unknown-id", "too-short")  # their problems have the recording as their subject


@dataclass(frozen=True)
class Verdict:
    path: str
    id: str | None
    start: float  # seconds into the recording
    end: float
    window: int | None  # None for a whole recording
    status: Status
    score: float | None = None
    threshold: float | None = None
    problem: str | None = None  # why the clip could not be judged, or what the recorder has changed
    where: list[Region] = field(default_factory=list)  # for an anomalous clip
    event_start: float | None = None  # once enough alarms have made an event; negative if in an earlier recording
    value: Values | None = field(default=None, repr=False, compare=False)  # the clip's feature
    state: str | None = None  # the operating state, if the ID has several
    machine: str | None = field(default=None, compare=False)  # for a file: its ID, or its folder if that names none
    recorded: datetime | None = field(default=None, compare=False)  # for a file: when it starts
    level: float | None = field(default=None, compare=False)  # 0 for a typical healthy clip, and 1 at the threshold

    def at(self, seconds: float) -> datetime | None:
        """The date and time that many seconds into the recording."""
        return self.recorded and self.recorded + timedelta(seconds=seconds)

    @property
    def anomalous(self) -> bool:
        """True for all but a clip that was judged, and found normal."""
        return self.status != "normal"

    @property
    def alarm(self) -> bool:
        """Whether someone should look: at the machine, or at the recording."""
        return self.status not in QUIET

    @property
    def remark(self) -> str:
        """What is wrong, or what differs from usual. Empty for a normal clip."""
        problem = f"the recording {self.problem}" if self.status in _UNJUDGED else self.problem
        return "; ".join(map(str, filter(None, [problem, *self.where])))

    def as_dict(self) -> dict[str, Any]:
        """For JSON."""
        fields = asdict(replace(self, value=None))
        del fields["value"]
        recorded = self.recorded and self.recorded.isoformat()
        return {**fields, "recorded": recorded, "anomalous": self.anomalous, "remark": self.remark}
