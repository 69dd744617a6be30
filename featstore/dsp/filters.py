"""Applying a filter bank to spectra: mel, chroma and constant-Q filters all go through here.

A CPU skips the zeros around each filter, in a compiled loop. The twin is one dense matrix product.
"""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from featstore.dsp import compiled, spectrum
from featstore.dsp.tables import cached

_ONLY_BANK = np.zeros(1, np.int64)


class Filters(NamedTuple):
    """One or more banks of ``n_filters`` filters, such as one bank for each tuning. It is the key of their table.

    ``make(*arguments)`` yields each bank's real weights (filters, bins) in turn. A bank may come in several runs of
    filters, all but the last a multiple of four long.

    ``complex`` filters take each bin's real and imaginary part as two bins, and come in pairs that give those parts.
    """

    make: Callable[..., Iterable[NDArray[Any]]]
    arguments: tuple[Hashable, ...]
    n_filters: int
    complex: bool = False


class _Banded(NamedTuple):
    """The filters in fours, each without the bins at either end that none of the four uses."""

    spans: NDArray[np.int64]  # (banks, fours, 3): the first bin from ``low``, and where the weights start and stop
    weights: NDArray[np.float32]  # four for each bin
    low: int  # the bins that any filter uses
    high: int


def _banded(_: torch.device, filters: Filters) -> _Banded:
    spans, weights = [], bytearray()  # which grows in place, where joining arrays would double the memory
    for run in filters.make(*filters.arguments):
        fours = np.pad(run.astype(np.float32), ((0, -len(run) % 4), (0, 0))).reshape(-1, 4, run.shape[1])
        used, bins = np.asarray(fours.any(1)), np.arange(run.shape[1])
        first, stop = used.argmax(1), (len(bins) - used[:, ::-1].argmax(1)) * used.any(1)
        spans.append(np.stack([first, stop], 1))
        weights += fours.mT[(bins >= first[:, None]) & (bins < stop[:, None])].data
    first, stop = np.concatenate(spans).T
    high = int(stop.max(initial=compiled.LANES))
    low, end = int(first.min(where=stop > 0, initial=high - compiled.LANES)), 4 * (stop - first).cumsum()
    table = np.stack([(first - low).clip(min=0), end - 4 * (stop - first), end], 1)
    return _Banded(table.reshape(-1, -(-filters.n_filters // 4), 3), np.frombuffer(weights, np.float32), low, high)


def _dense(device: torch.device, filters: Filters) -> tuple[Tensor, int]:
    """The weights (banks, bins, filters) from the first bin that is used to the last, and the first."""
    spans, weights, low, _ = _banded(device, filters)
    sizes = (spans[..., 2] - spans[..., 1]) // 4
    dense = np.zeros((len(spans), (spans[..., 0] + sizes).max(), 4 * spans.shape[1]), np.float32)
    for bank, four in np.ndindex(sizes.shape):
        first, start, stop = spans[bank, four]
        dense[bank, first : first + sizes[bank, four], 4 * four : 4 * four + 4] = weights[start:stop].reshape(-1, 4)
    return torch.from_numpy(dense[..., : filters.n_filters]).to(device), low


def _in_torch(x: Tensor, filters: Filters, banks: Tensor | None, phase: bool) -> Tensor:
    weights, low = cached(x.device, _dense, filters)
    if x.is_complex():
        x = torch.view_as_real(x).flatten(2) if filters.complex else spectrum.power(x)
    values = x.narrow(2, low, weights.shape[1]) @ (weights[0] if banks is None else weights.index_select(0, banks))
    if not filters.complex:
        return values
    pairs = torch.view_as_complex(values.unflatten(2, (-1, 2)))
    return pairs if phase else pairs.abs()


def apply(x: Tensor, filters: Filters, banks: Tensor | None = None, *, phase: bool = False) -> Tensor:
    """From (clips, frames, bins) to (clips, frames, filters), with each clip's own of ``banks``, or else the first.

    Real filters are applied to the power of a complex ``x``. Complex ones give magnitudes, unless ``phase`` is asked.
    Nothing checks that ``x`` has all the bins that the filters were made for.
    """
    if not compiled.applies(x) or x.shape[2] < compiled.LANES:
        return _in_torch(x, filters, banks, phase)
    spans, weights, low, high = cached(x.device, _banded, filters)
    n_clips, n_frames, _ = x.shape
    rows = x.contiguous().numpy().reshape(n_clips * n_frames, -1).view(np.float32)
    squared, paired = x.is_complex() and not filters.complex, filters.complex and not phase
    chosen = _ONLY_BANK if banks is None else banks.numpy()
    out = np.empty((len(rows), filters.n_filters >> paired), np.float32)
    compiled.loops.filtered(rows, squared, chosen, spans, weights, low, high, paired, out)
    return torch.from_numpy((out.view(np.complex64) if phase else out).reshape(n_clips, n_frames, -1))
