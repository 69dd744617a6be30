"""The one set of options that detectors, comparisons and the classifier share."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypedDict

from featstore import UsageError
from featstore.internal.devices import check_device_name

COMMON = frozenset({"seed", "max_time", "resume", "memory", "device"})  # every model takes these
_LIMITS = {"epochs": (1, 1e9), "trials": (1, 100), "seed": (0, 1e18), "memory": (1e-3, 1e9)}


class Keywords(TypedDict, total=False):
    """The fields of ``Options``, as keyword arguments."""

    paper: bool
    epochs: int | None
    trials: int
    seed: int
    false_alarm: float
    trust: str | Sequence[str]
    max_time: float | None
    resume: bool
    memory: float
    device: str


@dataclass(frozen=True)
class Options:
    """``train run --help`` describes each."""

    paper: bool = False
    epochs: int | None = None
    trials: int = 1
    seed: int = 0
    false_alarm: float = 0.05
    trust: Sequence[str] = ()
    max_time: float | None = None  # seconds
    resume: bool = False
    memory: float = 1024  # MiB
    device: str = "auto"

    def __post_init__(self) -> None:
        check_device_name(str(self.device))
        object.__setattr__(self, "trust", (self.trust,) if isinstance(self.trust, str) else tuple(self.trust))
        for name, (lowest, highest) in _LIMITS.items():
            if (value := getattr(self, name)) is not None and not lowest <= value <= highest:
                raise UsageError(f"--{name} is {value}, but must be from {lowest:g} to {highest:g}.")
        if not 0 < self.false_alarm < 1:
            raise UsageError(f"--false-alarm is {self.false_alarm:g}, but must be between 0 and 1, such as 0.05.")
        if self.max_time is not None and not self.max_time > 0:
            raise UsageError(f"--max-time is {self.max_time:g}, but must be a number of seconds above 0.")

    @classmethod
    def checked(cls, given: Mapping[str, Any], models: Collection[str], taken: Collection[str]) -> Self:
        """Refuses a keyword that is unknown, or that is set although it is not among those that ``models`` take."""
        for name, value in given.items():
            if name not in Keywords.__annotations__:
                raise UsageError(f"There is no option '{name}'. Choose from {', '.join(Keywords.__annotations__)}.")
            if name not in taken and value is not None and value is not False:
                raise UsageError(f"--{name.replace('_', '-')} does not apply to {' or '.join(models)}. Leave it out.")
        return cls(**{name: value for name, value in given.items() if value is not None})

    def plan(self) -> dict[str, Any]:
        """The options that decide the weights. A resumed run must keep them."""
        return {name: getattr(self, name) for name in ("paper", "epochs", "trials", "seed")}
