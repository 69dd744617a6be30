"""The compiled loops. They release the GIL, and write into arrays that their callers make.

Most work on a tile: 16 frames turned on their side, so that one register holds one bin of all 16. A complex array
comes as pairs of floats.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numba
import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from featstore.dsp.compiled.lanes import (
    LANES,
    add,
    greater,
    load,
    lower,
    pair_sums,
    root,
    splat,
    store,
    times,
    times_plus,
    transpose,
    upper,
)

_F = TypeVar("_F")
Floats = NDArray[np.float32]
Integers = NDArray[np.int64]
_jit: Any = partial(numba.njit, error_model="numpy", no_cfunc_wrapper=True)
_inner: Callable[[_F], _F] = _jit(no_cpython_wrapper=True)
_helper: Callable[[_F], _F] = _jit(no_cpython_wrapper=True, forceinline=True, _nrt=False)


def _loop(signature: str) -> Callable[[Callable[..., Any]], Any]:
    """Compile now, or load the machine code: from beside this file, or else from the user's cache folder."""

    def compile_(function: Callable[..., Any]) -> Any:
        try:
            return _jit(signature, nogil=True, cache=True)(function)
        except RuntimeError:  # neither folder can be written to
            return _jit(signature, nogil=True)(function)

    return compile_


@_inner
def _new_tile(bins: int) -> Floats:
    """Zeros for this many bins and some to spare, starting on a cache line."""
    room = np.zeros((bins + 2 * LANES) * LANES, np.float32)
    return room[(LANES - np.int64(room.ctypes.data) // 4 % LANES) % LANES :]


@_helper
def _squared(pairs: Floats, at: int) -> Any:
    """The squared magnitudes of 16 complex numbers."""
    a, b = load(pairs, at), load(pairs, at + LANES)
    return pair_sums(times(a, a), times(b, b))


@_helper
def _read(tile: Floats, rows: Floats, first: int, count: int, low: int, high: int, squared: bool) -> None:
    """Fill ``tile`` with the bins ``low`` to ``high`` of ``count`` rows. With ``squared``, a bin is a pair's power."""
    width = rows.shape[1]
    for start in range(low, high, LANES):
        square = (start - low) * LANES
        for lane in range(count):
            at = (first + lane) * width
            if start + LANES > high:
                for step in range(high - start):
                    if squared:
                        real, imaginary = (
                            rows[first + lane, 2 * (start + step)],
                            rows[first + lane, 2 * (start + step) + 1],
                        )
                        tile[square + lane * LANES + step] = real * real + imaginary * imaginary
                    else:
                        tile[square + lane * LANES + step] = rows[first + lane, start + step]
            else:
                store(
                    tile, square + lane * LANES, _squared(rows, at + 2 * start) if squared else load(rows, at + start)
                )
        transpose(tile, square)


@_helper
def _write(tile: Floats, rows: Floats, first: int, count: int) -> None:
    """Turn ``tile`` back into ``count`` rows."""
    width = rows.shape[1]
    for start in range(0, width, LANES):
        transpose(tile, start * LANES)
        for lane in range(count):
            if start + LANES > width:
                for step in range(width - start):
                    rows[first + lane, start + step] = tile[(start + lane) * LANES + step]
            else:
                store(rows, (first + lane) * width + start, load(tile, (start + lane) * LANES))


@_loop("void(f4[::1], b1, f4[::1])")
def power(pairs: Floats, rooted: bool, out: Floats) -> None:
    """Squared magnitudes, or with ``rooted`` the magnitudes."""
    whole = len(out) - len(out) % LANES
    for at in range(0, whole, LANES):
        store(out, at, root(_squared(pairs, 2 * at)) if rooted else _squared(pairs, 2 * at))
    for at in range(whole, len(out)):
        value = pairs[2 * at] * pairs[2 * at] + pairs[2 * at + 1] * pairs[2 * at + 1]
        out[at] = np.sqrt(value) if rooted else value


@_helper
def _dot(tile: Floats, at: int, weights: Floats, start: int, stop: int) -> Any:
    """Four sums run side by side, since each addition must wait for the one before it."""
    a = b = c = d = splat(0)
    for each in range(start, stop - 3, 4):
        a = times_plus(load(tile, at), splat(weights[np.uint64(each)]), a)
        b = times_plus(load(tile, at + LANES), splat(weights[np.uint64(each + 1)]), b)
        c = times_plus(load(tile, at + 2 * LANES), splat(weights[np.uint64(each + 2)]), c)
        d = times_plus(load(tile, at + 3 * LANES), splat(weights[np.uint64(each + 3)]), d)
        at += 4 * LANES
    for each in range(stop - (stop - start) % 4, stop):
        a = times_plus(load(tile, at), splat(weights[np.uint64(each)]), a)
        at += LANES
    return add(add(a, b), add(c, d))


@_loop("void(f4[:, ::1], b1, i8[::1], i8[:, :, ::1], f4[::1], i8, i8, b1, f4[:, ::1])")
def filtered(
    rows: Floats,
    squared: bool,
    banks: Integers,
    spans: Integers,
    weights: Floats,
    low: int,
    high: int,
    paired: bool,
    out: Floats,
) -> None:
    """Apply filters to ``rows``, which are as many equal runs as there are ``banks``: each run gets its own bank.

    ``spans`` (banks, filters, 3) has each filter's first bin, counted from ``low``, and where its ``weights`` start and
    stop. With ``paired``, two filters in a row give a complex number, of which the magnitude is kept.
    """
    tile, results, run = _new_tile(high - low), _new_tile(out.shape[1]), len(rows) // len(banks)
    for place in range(len(banks)):
        bank, real = banks[place], splat(0)
        for first in range(place * run, (place + 1) * run, LANES):
            count = min(LANES, (place + 1) * run - first)
            _read(tile, rows, first, count, low, high, squared)
            for each in range(spans.shape[1]):
                value = _dot(tile, spans[bank, each, 0] * LANES, weights, spans[bank, each, 1], spans[bank, each, 2])
                if not paired:
                    store(results, each * LANES, value)
                elif each % 2:
                    store(results, each // 2 * LANES, root(add(times(real, real), times(value, value))))
                real = value
            _write(results, out, first, count)


@_loop("void(f4[:, ::1], i8[:, ::1], b1, f4[:, ::1])")
def extremes(rows: Floats, bands: Integers, rooted: bool, out: Floats) -> None:
    """For each band (first bin, width, count), the means of its lowest and highest ``count`` values, or roots."""
    tile, results, kept = _new_tile(rows.shape[1]), _new_tile(out.shape[1]), _new_tile(2 * rows.shape[1])
    for first in range(0, len(rows), LANES):
        n_rows = min(LANES, len(rows) - first)
        _read(tile, rows, first, n_rows, 0, rows.shape[1], False)
        for band in range(len(bands)):
            start, width, count = bands[band, 0], bands[band, 1], bands[band, 2]
            for at in range(0, 2 * count * LANES, 2 * LANES):
                store(kept, at, splat(np.inf))
                store(kept, at + LANES, splat(-np.inf))
            for column in range(start, start + width):  # insert it into the two sorted lists
                small = large = load(tile, column * LANES)
                for at in range(0, 2 * count * LANES, 2 * LANES):
                    valley, peak = load(kept, at), load(kept, at + LANES)
                    store(kept, at, lower(valley, small))
                    store(kept, at + LANES, upper(peak, large))
                    small, large = upper(small, valley), lower(large, peak)
            for side in range(2):
                total = splat(0)
                for at in range(side * LANES, 2 * count * LANES, 2 * LANES):
                    total = add(total, root(load(kept, at)) if rooted else load(kept, at))
                store(results, (side * len(bands) + band) * LANES, times(total, splat(1 / count)))
        _write(results, out, first, n_rows)


@_loop("i8(f4[:, :, ::1], i8, i8, f4, f4[:, :, ::1])")
def peaks(power: Floats, low: int, high: int, share: float, out: Floats) -> int:
    """List each clip's peaks in ``out`` (4, clips, room): the bin, and the power below, at and above it.

    Returns the length of the longest list. The others are filled up with zeros.
    """
    n_clips, n_frames, n_bins = power.shape
    found, largest = np.zeros(n_clips, np.int64), _new_tile(0)
    for clip in range(n_clips):
        count = 0
        for frame in range(n_frames):
            row, strongest = (clip * n_frames + frame) * n_bins, splat(0)
            for at in range(row, row + n_bins, LANES):
                strongest = upper(strongest, load(power, min(at, row + n_bins - LANES)))
            store(largest, 0, strongest)
            floor = largest[0]
            for lane in range(1, LANES):
                floor = max(floor, largest[lane])
            floors = splat(floor * share)
            for start in range(low, high, 3 * LANES):  # long masks make for few mispredicted branches
                mask = 0
                for part in range(start, min(start + 3 * LANES, high), LANES):
                    at = min(part, n_bins - LANES - 1)  # the last one steps back, to stay in the row
                    centre = load(power, row + at)
                    rises = greater(centre, upper(load(power, row + at - 1), floors))
                    mask |= (rises & ~greater(load(power, row + at + 1), centre)) >> (part - at) << (part - start)
                mask &= (1 << min(high - start, 3 * LANES)) - 1
                while mask:
                    column, place = np.uint64(start + trailing_zeros(mask)), np.uint64(count)  # type: ignore[call-arg]
                    out[0, clip, place] = column
                    out[1, clip, place] = power[clip, frame, column - np.uint64(1)]
                    out[2, clip, place] = power[clip, frame, column]
                    out[3, clip, place] = power[clip, frame, column + np.uint64(1)]
                    mask &= mask - 1
                    count += 1
        found[clip] = count
    longest = 1
    for clip in range(n_clips):
        longest = max(longest, found[clip])
    for part in range(4):
        for clip in range(n_clips):
            for spare in range(found[clip], longest):
                out[part, clip, spare] = 0
    return longest
