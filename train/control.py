"""What a long fit needs from its run: a place for checkpoints and losses, and a signal to stop."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file

from train.files import Weights, checksum, reporting_damage, write_csv, write_weights

INTERRUPTED, OUT_OF_TIME = "Ctrl-C", "--max-time"
CHECKPOINT, LOSSES = "checkpoint{}.safetensors", "losses{}.csv"  # with a suffix, for one of a run's several fits


@dataclass
class Control:
    folder: Path | None = None  # without one, nothing is written
    plan: Mapping[str, Any] = field(default_factory=dict)  # ties the checkpoints to this run
    deadline: float = math.inf  # by time.monotonic
    stopped: str | None = None  # why a fit ended before its schedule did
    interrupted: bool = False

    def should_stop(self, deadline: float = math.inf) -> bool:
        if self.interrupted or time.monotonic() > min(self.deadline, deadline):
            self.stopped = INTERRUPTED if self.interrupted else OUT_OF_TIME
            return True
        return False

    def share(self, parts: int) -> float:
        """The deadline for the first of ``parts`` fits that share the time left."""
        return time.monotonic() + (self.deadline - time.monotonic()) / parts

    def log_losses(self, part: str, rows: Iterable[Sequence[Any]], mode: str) -> None:
        if self.folder:
            write_csv(self.folder / LOSSES.format(part), rows, mode)

    def save_checkpoint(self, part: str, state: Weights) -> None:
        if self.folder:
            own = np.frombuffer(checksum({**self.plan, "part": part}, state).encode(), np.uint8)
            write_weights(self.folder / CHECKPOINT.format(part), state | {"checksum": own})

    def resume(self, part: str, restore: Callable[[Weights], None]) -> None:
        """Calls ``restore`` with the last checkpoint, if there is one. Those of format 1 have no checksum."""
        if self.folder and (path := self.folder / CHECKPOINT.format(part)).exists():
            with reporting_damage(path, "Delete it, and the run starts again from its first epoch."):
                saved = (state := load_file(path)).pop("checksum", None)
                if saved is not None and saved.tobytes() != checksum({**self.plan, "part": part}, state).encode():
                    raise ValueError("it has changed, or is another run's")
                restore(state)

    @contextmanager
    def catching_interrupts(self) -> Iterator[None]:
        """The first Ctrl-C asks the fit to stop. The second is an ordinary KeyboardInterrupt."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return

        def interrupt(*_: object) -> None:
            self.interrupted = True
            signal.signal(signal.SIGINT, signal.default_int_handler)

        before = signal.signal(signal.SIGINT, interrupt)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, before)
