"""Working on one device, without touching another GPU or the caller's random state."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import nn

from featstore.internal import devices
from train.errors import TrainError
from train.neural.threads import one_thread


@contextmanager
def on_device(device: torch.device) -> Iterator[None]:
    """Around all work with a network. It limits torch's threads, and makes a GPU the current one."""
    with one_thread(), devices.on_device(device):
        yield


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[torch.Generator]:
    """The device's default generator, which noise and dropout draw from. The caller's state is put back."""
    cuda = device.type == "cuda"
    with torch.random.fork_rng([device] * cuda):
        yield (torch.cuda.default_generators[device.index] if cuda else torch.default_generator).manual_seed(seed)


def seeded_model[M: nn.Module](make: Callable[[], M], seed: int, device: torch.device) -> M:
    with seeded(seed, torch.device("cpu")):
        return make().to(device)


@contextmanager
def training_on(device: torch.device) -> Iterator[None]:
    """Around all of a fit."""
    try:
        with on_device(device):
            yield
    except torch.OutOfMemoryError:
        raise TrainError("The device has run out of memory. Lower --memory or --trials, or use --device cpu.") from None
