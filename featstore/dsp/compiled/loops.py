"""The compiled loops. They release the GIL, and write into arrays that their callers make.

Most work on a tile: 16 frames turned on their side, so that one register holds one bin of all 16. A complex array
comes as pairs of floats.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numba
import numpy as np
from llvmlite.binding import get_host_cpu_name
from numpy.typing import NDArray
from xxhash import xxh3_64_hexdigest

from featstore.dsp.compiled.choice import LANES
from featstore.dsp.compiled.lanes import (
    add,
    greater,
    load,
    lower,
    pair_sums,
    root,
    splat,
    spread,
    store,
    times,
    times_plus,
    trailing_zeros,
    transpose,
    transpose_squared,
    upper,
)

_EDGE = 2  # in PAD_MODES, where 0 pads with zeros
Floats = NDArray[np.float32]
Integers = NDArray[np.int64]
# This goes into the names of the cache's files. numba writes an index before its data, so a process that starts in
# between could otherwise load the code of an older version, or of another processor that shares the folder.
_SOURCE = "".join(Path(__file__).with_name(name).read_text("utf-8") for name in ("lanes.py", "loops.py"))
_BUILD = xxh3_64_hexdigest((_SOURCE + get_host_cpu_name()).encode())
_jit: Any = partial(numba.njit, error_model="numpy", no_cfunc_wrapper=True)


def _inner[F](function: F) -> F:
    """Compile a function that only the loops call."""
    return _jit(no_cpython_wrapper=True)(function)


def _helper[F](function: F) -> F:
    """``_inner`` for one that makes no array. It is inlined, and counts no references."""
    return _jit(no_cpython_wrapper=True, forceinline=True, _nrt=False)(function)


def _loop(signature: str) -> Callable[[Callable[..., Any]], Any]:
    """Compile now, or load the machine code: from beside this file, or else from the user's cache folder."""

    def compile_(function: Callable[..., Any]) -> Any:
        function.__qualname__ += f"_{_BUILD}"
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
def _read(tile: Floats, rows: Floats, first: int, count: int, low: int, high: int, squared: bool) -> None:
    """Fill ``tile`` with the bins ``low`` to ``high``, at least 16, of ``count`` rows, or with their power."""
    width = rows.shape[1]
    for step in range(low, high, LANES):
        start = min(step, high - LANES)  # the last square steps back, to stay in the rows
        if squared:
            transpose_squared(tile, (start - low) * LANES, rows, first * width + 2 * start, width, count - 1)
        else:
            transpose(tile, (start - low) * LANES, rows, first * width + start, width, count - 1)


@_helper
def _write(tile: Floats, rows: Floats, first: int, count: int) -> None:
    """Turn ``tile`` back into ``count`` rows."""
    width = rows.shape[1]
    for start in range(0, width, LANES):
        transpose(tile, start * LANES, tile, start * LANES, LANES, LANES)
        for lane in range(count):
            if start + LANES > width:
                for step in range(width - start):
                    rows[first + lane, start + step] = tile[(start + lane) * LANES + step]
            else:
                store(rows, (first + lane) * width + start, load(tile, (start + lane) * LANES))


@_helper
def _outside(y: Floats, clip: int, size: int, at: int, pad_mode: int) -> Any:
    """The sample that a position beyond a clip's ends repeats: its nearest one, or its reflection."""
    if pad_mode == _EDGE or size < 2:
        return y[clip, 0 if at < 0 else max(size - 1, 0)]
    return y[clip, size - 1 - abs(at % (2 * size - 2) - size + 1)]


@_loop("void(f4[:, ::1], i8[::1], i8, i8, i8, f4[::1], f4[:, :, ::1])")
def frames(y: Floats, sizes: Integers, first: int, step: int, pad_mode: int, window: Floats, out: Floats) -> None:
    """Cut frames from padded clips of these ``sizes``, from the sample ``first`` on, weighted by ``window``."""
    n_clips, n_frames, width = out.shape
    for clip in range(n_clips):
        for frame in range(n_frames):
            start, row = first + frame * step, out[clip, frame]
            low = min(max(-start, 0), width)
            high = min(max(sizes[clip] - start, low), width)
            whole = high - (high - low) % LANES
            for at in range(low, whole, LANES):
                store(row, at, times(load(y, clip * y.shape[1] + start + at), load(window, at)))
            for at in range(whole, high):
                row[at] = y[clip, start + at] * window[at]
            for each in range(width - high + low):
                at = each if each < low else each + high - low
                row[at] = _outside(y, clip, sizes[clip], start + at, pad_mode) * window[at] if pad_mode else 0


@_loop("void(f4[::1], b1, f4[::1])")
def power(pairs: Floats, rooted: bool, out: Floats) -> None:
    """Squared magnitudes, or with ``rooted`` the magnitudes."""
    whole = len(out) - len(out) % LANES
    for at in range(0, whole, LANES):
        a, b = load(pairs, 2 * at), load(pairs, 2 * at + LANES)
        values = pair_sums(times(a, a), times(b, b))
        store(out, at, root(values) if rooted else values)
    for at in range(whole, len(out)):
        value = pairs[2 * at] * pairs[2 * at] + pairs[2 * at + 1] * pairs[2 * at + 1]
        out[at] = np.sqrt(value) if rooted else value


@_helper
def _magnitude(real: Any, imaginary: Any) -> Any:
    return root(times_plus(real, real, times(imaginary, imaginary)))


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

    Filters come in fours, which share what they read. ``spans`` (banks, fours, 3) has the first bin of each four,
    counted from ``low``, and where their ``weights`` start and stop: four for each bin. With ``paired``, two filters in
    a row give a complex number, of which the magnitude is kept.
    """
    tile, results, run = _new_tile(high - low), _new_tile(out.shape[1]), len(rows) // len(banks)
    for place in range(len(banks)):
        bank = banks[place]
        for first in range(place * run, (place + 1) * run, LANES):
            count = min(LANES, (place + 1) * run - first)
            _read(tile, rows, first, count, low, high, squared)
            for four in range(spans.shape[1]):
                at = spans[bank, four, 0] * LANES
                a = b = c = d = splat(0)
                for each in range(spans[bank, four, 1], spans[bank, four, 2], 4):
                    values = load(tile, at)
                    a = times_plus(values, spread(weights, each), a)
                    b = times_plus(values, spread(weights, each + 1), b)
                    c = times_plus(values, spread(weights, each + 2), c)
                    d = times_plus(values, spread(weights, each + 3), d)
                    at += LANES
                if paired:
                    store(results, 2 * four * LANES, _magnitude(a, b))
                    store(results, (2 * four + 1) * LANES, _magnitude(c, d))
                else:
                    store(results, 4 * four * LANES, a)
                    store(results, (4 * four + 1) * LANES, b)
                    store(results, (4 * four + 2) * LANES, c)
                    store(results, (4 * four + 3) * LANES, d)
            _write(results, out, first, count)


@_helper
def _take_lowest(values: Floats, width: int, lowest: Floats, at: int) -> None:
    """Move the four lowest of the first ``width`` bins of ``values`` to ``lowest``, in order. They leave infinities."""
    a = b = c = d = splat(np.inf)
    for column in range(0, width * LANES, LANES):
        x = load(values, column)
        a, x = lower(a, x), upper(x, a)
        b, x = lower(b, x), upper(x, b)
        c, x = lower(c, x), upper(x, c)
        d, x = lower(d, x), upper(x, d)
        store(values, column, x)
    store(lowest, at * LANES, a)
    store(lowest, (at + 1) * LANES, b)
    store(lowest, (at + 2) * LANES, c)
    store(lowest, (at + 3) * LANES, d)


@_loop("void(f4[:, ::1], i8[:, ::1], b1, f4[:, ::1])")
def extremes(rows: Floats, bands: Integers, rooted: bool, out: Floats) -> None:
    """For each band (first bin, width, count), the means of its lowest and highest ``count`` values, or roots.

    Rows need at least 16 bins, and every band must lie within them.
    """
    n_bins = rows.shape[1]
    tile, left, lowest, results = _new_tile(n_bins), _new_tile(n_bins), _new_tile(n_bins), _new_tile(out.shape[1])
    for first in range(0, len(rows), LANES):
        n_rows = min(LANES, len(rows) - first)
        _read(tile, rows, first, n_rows, 0, n_bins, False)
        for band in range(len(bands)):
            start, width, count = bands[band, 0], bands[band, 1], bands[band, 2]
            for side in range(2):
                sign, total = splat(1 - 2 * side), splat(0)  # the highest values are the lowest of the negated ones
                for column in range(width):
                    store(left, column * LANES, times(load(tile, (start + column) * LANES), sign))
                for taken in range(0, count, 4):
                    _take_lowest(left, width, lowest, taken)
                for rank in range(count):
                    value = times(load(lowest, rank * LANES), sign)
                    total = add(total, root(value) if rooted else value)
                store(results, (side * len(bands) + band) * LANES, times(total, splat(1 / count)))
        _write(results, out, first, n_rows)


@_loop("i8(f4[:, :, ::1], i8, i8, f4, b1, f4[:, :, ::1])")
def peaks(power: Floats, low: int, high: int, share: float, rooted: bool, out: Floats) -> int:
    """List each clip's peaks in ``out`` (4, clips, room): the bin, and the power below, at and above it, or roots.

    A peak lies between the bins ``low`` and ``high``, neither at a row's end, and above ``share`` of its frame's
    strongest bin. Rows need at least 18 bins, and ``out`` needs room for every other bin in that range.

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
                    column, place = np.uint64(start + trailing_zeros(mask)), np.uint64(count)
                    out[0, clip, place] = column
                    out[1, clip, place] = power[clip, frame, column - np.uint64(1)]
                    out[2, clip, place] = power[clip, frame, column]
                    out[3, clip, place] = power[clip, frame, column + np.uint64(1)]
                    mask &= mask - 1
                    count += 1
        found[clip] = count
        for part in range(1, 4 if rooted else 1):
            values = out[part, clip]
            for at in range(count):
                values[np.uint64(at)] = np.sqrt(values[np.uint64(at)])
    longest = 1
    for clip in range(n_clips):
        longest = max(longest, found[clip])
    for part in range(4):
        for clip in range(n_clips):
            for spare in range(found[clip], longest):
                out[part, clip, spare] = 0
    return longest
