"""A 31-point sliding median made of elementwise minima and maxima, about 25 of them per result.

Sixteen neighbouring windows have 16 values in common, eight have 24, four 28 and two 30. The common values are
sorted once. Each halving of the group merges in one more sorted run and drops the ranks that can no longer be the
median. Those runs are the aligned runs of 8, 4, 2 and 1 that the merge sort made on its way to 16.
"""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

GROUP = 16
_Step = tuple[Callable[[Tensor, Tensor], Tensor], int, int]


@cache
def _network(n_a: int, n_b: int, ranks: range) -> tuple[dict[int, _Step], list[int]]:
    """Batcher's odd-even merge of two sorted runs, less the steps that ``ranks`` do not need.

    Wires are numbered: the inputs first, then one per step. Returns the steps by wire, and the output wires.
    """
    steps: dict[int, _Step] = {}

    def exchange(a: int, b: int) -> list[int]:
        wire = n_a + n_b + len(steps)
        steps[wire], steps[wire + 1] = (torch.minimum, a, b), (torch.maximum, a, b)
        return [wire, wire + 1]

    def merge(a: list[int], b: list[int]) -> list[int]:
        if not a or not b:
            return a or b
        if len(a) == len(b) == 1:
            return exchange(a[0], b[0])
        (first, *even), odd = merge(a[::2], b[::2]), merge(a[1::2], b[1::2])
        pairs = [wire for pair in zip(odd, even, strict=False) for wire in exchange(*pair)]
        return [first, *pairs, *odd[len(even) :], *even[len(odd) :]]

    outputs = merge(list(range(n_a)), list(range(n_a, n_a + n_b)))[ranks.start : ranks.stop]
    needed = set(outputs)
    for wire in reversed(steps):
        if wire in needed:
            needed.update(steps[wire][1:])
    return {wire: step for wire, step in steps.items() if wire in needed}, outputs


def _merge(a: list[Tensor], b: list[Tensor], ranks: range) -> list[Tensor]:
    steps, outputs = _network(len(a), len(b), ranks)
    wires = dict(enumerate(a + b))
    last_use = {source: wire for wire, step in steps.items() for source in step[1:]}
    for wire, (operation, left, right) in steps.items():
        wires[wire] = operation(wires[left], wires[right])
        for source in (left, right):
            if last_use[source] == wire:
                del wires[source]  # so that its memory, still in the cache, serves the next step
    return [wires[wire] for wire in outputs]


def window_positions(first: int, count: int, size: Tensor) -> Tensor:
    """The positions that ``sliding_median`` needs for ``count`` results from ``first``, mirrored into ``size``."""
    positions = torch.arange(first - GROUP, first + -(-count // GROUP) * GROUP + GROUP, device=size.device) % (2 * size)
    return torch.minimum(positions, 2 * size - 1 - positions)


def sliding_median(x: Tensor) -> Tensor:
    """Medians along axis 1 of ``x`` (clips, n + 32, width), taken at ``window_positions``: (clips, n, width)."""
    runs = {1: [x]}
    for size in (1, 2, 4, 8):
        even, odd = ([wire[:, start::2] for wire in runs[size]] for start in (0, 1))
        runs[2 * size] = _merge(even, odd, range(2 * size))
    candidates = [wire[:, 1:-1] for wire in runs.pop(GROUP)]
    for size in (8, 4, 2, 1):
        run, groups = runs.pop(size), candidates[0].shape[1]
        left, right = (
            _merge(candidates, [wire[:, start : start + 2 * groups : 2] for wire in run], range(size, 2 * size))
            for start in (1, 2 * GROUP // size)
        )
        candidates = [torch.stack(halves, 2).flatten(1, 2) for halves in zip(left, right, strict=True)]
    return candidates[0]
