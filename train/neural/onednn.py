"""A network's linear and convolutional layers on a CPU: through oneDNN, and on as many cores as are free.

torch's default for linear layers, MKL, leaves AVX-512 unused on AMD's processors.
"""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from train.neural.threads import shared

_FEWEST_ROWS = 128  # below this, the call costs more than it saves
_VECTORS = torch.backends.cpu.get_cpu_capability() if torch.backends.mkldnn.is_available() else None
_X86 = _VECTORS in ("AVX2", "AVX512")
# With AVX2, MKL on one thread is faster than oneDNN on two, except for very large products.
_FEWEST_MULTIPLICATIONS = 0 if _VECTORS == "AVX512" else 50_000_000


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(x := x.contiguous(), weight)  # gaps would send it to a slow kernel
        return shared(_product, x, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), wanted = context.saved_tensors, context.needs_input_grad
        return (
            shared(_product, gradient, weight.T) if wanted[0] else None,
            shared(_product, gradient.T, x.T) if wanted[1] else None,
            gradient.sum(0) if wanted[2] else None,
        )


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if x.shape[:-1].numel() < _FEWEST_ROWS or weight.ndim != 2 or x.numel() * len(weight) < _FEWEST_MULTIPLICATIONS:
        return functional.linear(x, weight, bias)
    if x.ndim == 2:
        return _Linear.apply(x, weight, bias)
    return _Linear.apply(x.flatten(0, -2), weight, bias).unflatten(0, x.shape[:-1])


def _input_gradient(gradient: Tensor, x: Tensor, weight: Tensor, geometry: tuple[Any, ...]) -> Tensor:
    return torch.ops.aten.convolution_backward(gradient, x, weight, None, *geometry, (True, False, False))[0]


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None, geometry: tuple[Any, ...]) -> Tensor:
        context.save_for_backward(x, weight)
        context.geometry = geometry
        return shared(torch.convolution, x, weight, bias, *geometry)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        """The weights' gradient is a sum over the batch, whose order would follow the number of threads."""
        tensors, wanted = (gradient, *context.saved_tensors), context.needs_input_grad
        own = torch.ops.aten.convolution_backward(
            *tensors, gradient.shape[1:2], *context.geometry, (False, *wanted[1:3])
        )
        back = shared(_input_gradient, *tensors, context.geometry) if wanted[0] else None
        return back, *(each if needed else None for each, needed in zip(own[1:], wanted[1:3], strict=True)), None


def _convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Tensor:
    stride, padding, dilation, groups = options
    return _Convolution.apply(x, weight, bias, (stride, padding, dilation, False, (0,) * len(stride), groups))


def _transposed(x: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Tensor:
    stride, padding, extra, groups, dilation = options
    return _Convolution.apply(x, weight, bias, (stride, padding, dilation, True, tuple(extra), groups))


_CONVOLUTIONS = {
    functional.conv1d: _convolution,
    functional.conv2d: _convolution,
    functional.conv_transpose2d: _transposed,
}


class _Mode(TorchFunctionMode):
    """Takes over the calls that have the form in which torch's own layers make them."""

    def __torch_function__(self, function: Callable[..., Any], _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is functional.linear and len(args) == 3 and args[0].dtype == torch.float32:
            return _linear(*args)
        if (
            function in _CONVOLUTIONS
            and len(args) > 6
            and not kwargs
            and args[0].ndim == args[1].ndim
            and all(isinstance(sizes, tuple) for sizes in (*args[3:6], *args[7:]))
        ):
            return _CONVOLUTIONS[function](*args)
        return function(*args, **(kwargs or {}))


def call[T](model: Callable[..., T], rows: Tensor, *others: Any) -> T:
    """``model(rows, *others)``, with these layers if the rows are on a CPU that oneDNN suits."""
    with _Mode() if rows.is_cpu and _X86 else nullcontext():
        return model(rows, *others)
