"""Which front end a GPU gets by default. The first use of a card times both, and the answer is remembered."""

import logging
import threading
import timeit
from contextlib import suppress
from functools import cache

import platformdirs
import torch
import xxhash

from featstore.dsp.batch import Batch
from featstore.dsp.framing import Framing
from featstore.dsp.frontends import FRONTENDS
from featstore.dsp.melscale import MelScale
from featstore.internal.devices import full_precision, no_autocast, on_device

log = logging.getLogger(__name__)
_LEVEL = 1.1  # nnAudio is level with the FFT if it takes at most this many times as long
_lock = threading.Lock()  # two timings at once would spoil each other


def _seconds(frontend: str, device: torch.device) -> float:
    """The best of a few mel spectrograms of 16 clips of 10 s."""
    y = torch.arange(160_000, dtype=torch.float32, device="cpu").sin().to(device).repeat(16, 1)
    scale = MelScale(16_000, Framing().n_fft, 128, 0, 8000, False, "slaney")

    def compute() -> float:
        return Batch(y, None, 16_000, FRONTENDS[frontend]).mel(Framing(), scale, 2).values.sum().item()

    with on_device(device), torch.inference_mode(), no_autocast("cuda"), full_precision("cuda"):
        return min(timeit.repeat(compute, number=1, repeat=5))


@cache
def _remembered(device: torch.device) -> str:
    card = torch.cuda.get_device_name(device)
    key = xxhash.xxh3_128_hexdigest(f"{card} {torch.__version__}".encode())
    folder = platformdirs.user_cache_path("featstore") / "fastest"
    for name in FRONTENDS:
        if (folder / f"{key}.{name}").exists():
            return name
    log.info("Timing both front ends on the %s, once.", card)
    name = "nnaudio" if _seconds("nnaudio", device) <= _LEVEL * _seconds("fft", device) else "fft"
    with suppress(OSError):  # without a home to write to, the next process times them again
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{key}.{name}").touch()
    return name


def default_frontend(device: torch.device) -> str:
    if device.type != "cuda":
        return "fft"
    with _lock:
        return _remembered(device)
