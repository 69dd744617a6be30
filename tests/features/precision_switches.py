"""Checks that ``full_precision`` leaves no trace in torch's settings, whatever they were.

Some defaults cannot be set again once they are changed, so this is a process of its own, and each case a fork of it.
"""

import itertools
import multiprocessing

import torch

from featstore.internal.devices import full_precision

backends = torch.backends
SWITCHES = {
    "cuda": [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn],
    "cpu": [backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn],
}
CHANGES = [
    "backends.fp32_precision = 'tf32'",
    "backends.fp32_precision = 'ieee'",
    "backends.cudnn.fp32_precision = 'tf32'",
    "backends.cudnn.conv.fp32_precision = 'tf32'",
    "backends.cudnn.allow_tf32 = False",
    "backends.cuda.matmul.allow_tf32 = True",
    "torch.set_float32_matmul_precision('medium')",
    "backends.mkldnn.set_flags(_fp32_precision='bf16')",
]
LATER_CHANGES = [
    *(f"backends.fp32_precision = '{mode}'" for mode in ("ieee", "tf32", "none")),
    *(f"backends.cudnn.fp32_precision = '{mode}'" for mode in ("ieee", "tf32", "none")),
    *(f"backends.mkldnn.set_flags(_fp32_precision='{mode}')" for mode in ("ieee", "bf16", "none")),
]
READINGS = [
    *(f"backends{part}.fp32_precision" for part in ("", ".cuda.matmul", ".cudnn", ".cudnn.conv", ".cudnn.rnn")),
    *(f"backends.mkldnn{part}.fp32_precision" for part in ("", ".matmul", ".conv", ".rnn")),
    "backends.cudnn.allow_tf32",
    "backends.cuda.matmul.allow_tf32",
    "torch.get_float32_matmul_precision()",
]


def read(expression):
    try:
        return eval(expression)
    except RuntimeError:  # the old interface refuses to describe some mixed settings
        return "refused"


def modes(kind):
    return [switch.fp32_precision for switch in SWITCHES[kind]]


def readings_after(changes, kinds):
    for change in changes:
        exec(change)
    for kind in kinds:
        other = "cpu" if kind == "cuda" else "cuda"
        untouched = modes(other)
        with full_precision(kind):
            with full_precision(kind):
                pass
            assert set(modes(kind)) <= {"ieee", "none"}, (changes, kind)
            assert modes(other) == untouched, (changes, kind)
    readings = []
    for change in ["pass", *LATER_CHANGES]:
        exec(change)
        readings.append({expression: read(expression) for expression in READINGS})
    return readings


if __name__ == "__main__":
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        for changes in (each for count in range(3) for each in itertools.combinations(CHANGES, count)):
            plain, used = (pool.apply(readings_after, (changes, kinds)) for kinds in ([], ["cpu", "cuda"]))
            assert plain == used, changes
    print("restored")
