"""What a detector says about one clip or window."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from train.clips.levels import Values
from train.detectors.regions import Region

Status = Literal["normal", "anomalous", "off", "recorder-changed", "silent", "too-short", "unknown-id", "unreadable"]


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
    event_start: float | None = None  # set on an alarm once enough of them have made an event
    value: Values | None = field(default=None, repr=False, compare=False)  # the clip's feature

    @property
    def anomalous(self) -> bool:
        """True for all but a clip that was judged, and found normal."""
        return self.status != "normal"

    @property
    def alarm(self) -> bool:
        """Whether someone should look: at the machine, or at the recording."""
        return self.status not in ("normal", "off")

    @property
    def remark(self) -> str:
        return "; ".join(map(str, filter(None, [self.problem, *self.where])))

    def as_dict(self) -> dict[str, Any]:
        """For JSON."""
        fields = asdict(replace(self, value=None))
        del fields["value"]
        return {**fields, "anomalous": self.anomalous}
