"""Choosing a device, and keeping its arithmetic in full single precision."""

import logging
import re
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import TYPE_CHECKING

from featstore.errors import FeatstoreError, UsageError
from featstore.internal.memory import recycle_small_blocks
from featstore.internal.settings import SharedSetting

if TYPE_CHECKING:
    import torch

log = logging.getLogger(__name__)
_OPERATIONS = ("matmul", "conv", "rnn")  # each has a precision switch, under its backend's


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


def on_device(device: "torch.device") -> AbstractContextManager[object]:
    """Make a GPU the thread's current one. A new thread starts on GPU 0, and would open a context there."""
    import torch

    return torch.cuda.device(device) if device.type == "cuda" else nullcontext()


def _force_ieee(backend: str) -> Callable[[], object]:
    """Set a backend's operations to full precision, and return what undoes it.

    A switch that is unset reads as its parent does, and writing that value back would stop it from following the
    parent. So each switch is read while its parent cannot show through.
    """
    import torch

    read, write = torch._C._get_fp32_precision_getter, torch._C._set_fp32_precision_setter
    if {read(backend, operation) for operation in _OPERATIONS} <= {"ieee", "none"}:
        return lambda: None
    root = read("generic", "all")
    write("generic", "all", "none")
    saved = {"all": read(backend, "all")}
    write("generic", "all", root)
    write(backend, "all", "ieee")
    for operation in _OPERATIONS:
        if (mode := read(backend, operation)) != "ieee":
            saved[operation] = mode
            write(backend, operation, "ieee")
    return lambda: [write(backend, operation, mode) for operation, mode in saved.items()]


_IEEE = {backend: SharedSetting(partial(_force_ieee, backend)) for backend in ("cuda", "mkldnn")}


def full_precision(device_type: str = "cuda") -> AbstractContextManager[None]:
    """Turn off TF32 and bfloat16 arithmetic on a type of device. TF32 puts quiet bands by a tone several dB out."""
    return _IEEE["cuda" if device_type == "cuda" else "mkldnn"].held()


def no_autocast(kind: str) -> AbstractContextManager[object]:
    import torch

    return torch.autocast(kind, enabled=False) if torch.is_autocast_enabled(kind) else nullcontext()
