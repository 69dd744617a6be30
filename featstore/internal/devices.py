"""Choosing a device, and keeping its arithmetic in full single precision."""

import logging
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from featstore.errors import FeatstoreError, UsageError
from featstore.internal.memory import recycle_small_blocks

if TYPE_CHECKING:
    import torch

log = logging.getLogger(__name__)


def check_device_name(name: str) -> None:
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", name):
        raise UsageError(f"There is no device '{name}'. Use --device auto, cpu, cuda or cuda:N.")


def check_frontend(name: str | None) -> None:
    if name not in (None, "fft", "nnaudio"):
        raise UsageError(f"There is no front end '{name}'. Use --frontend fft or nnaudio.")


def has_code_for(capability: tuple[int, int], architectures: list[str]) -> bool:
    """Whether code built for ``architectures`` (such as sm_60 or compute_90) runs on a card."""
    for kind, major, minor in re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(architectures)):
        if (int(major), int(minor)) <= capability and (kind == "compute" or int(major) == capability[0]):
            return True
    return False


def resolve_device(name: "str | torch.device" = "auto") -> "torch.device":
    """The device for ``auto``, ``cpu`` or ``cuda[:N]``. ``auto`` is a usable GPU, else the CPU.

    Raises:
        FeatstoreError: CUDA was asked for and cannot be used.
    """
    name = str(name)
    check_device_name(name)
    import torch

    recycle_small_blocks()
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        cause = "finds no CUDA device" if torch.version.cuda else "was built without CUDA"
        raise FeatstoreError(f"--device {name}: torch {torch.__version__} {cause}. Use --device cpu.")
    index = int(name.partition(":")[2] or torch.cuda.current_device())
    if index >= torch.cuda.device_count():
        raise FeatstoreError(f"--device {name}: the devices are cuda:0 to cuda:{torch.cuda.device_count() - 1}.")
    major, minor = torch.cuda.get_device_capability(index)
    if has_code_for((major, minor), torch.cuda.get_arch_list()):
        return torch.device("cuda", index)
    problem = (
        f"torch {torch.__version__} has no code for the {torch.cuda.get_device_name(index)} (sm_{major}{minor}). "
        "Install a build that has (for a GTX 1080, torch 2.14 from the cu126 index)"
    )
    if name != "auto":
        raise FeatstoreError(f"{problem}, or use --device cpu.")
    log.warning("%s. Using the CPU.", problem)
    return torch.device("cpu")


class _FullPrecision:
    """torch's precision switches are global, so the first thread in sets them and the last one out restores them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._saved: list[tuple[Any, str]] = []

    @contextmanager
    def __call__(self) -> Iterator[None]:
        import torch

        backends: Any = torch.backends
        with self._lock:
            if not self._users:
                switches = (backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul, backends.mkldnn.conv)
                self._saved = [(s, mode) for s in switches if (mode := s.fp32_precision) not in ("ieee", "none")]
                for switch, _ in self._saved:
                    switch.fp32_precision = "ieee"
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    for switch, mode in self._saved:
                        switch.fp32_precision = mode


# TF32, the default for convolutions from Ampere on, puts quiet bands beside a tone several dB out.
full_precision = _FullPrecision()
