"""A copy of a user's ``nn.Module`` for inference, which leaves the module itself where and as it is."""

import copy
import threading
from types import CellType, FunctionType
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

_moving = threading.Lock()


class _Detaching(TorchFunctionMode):
    """deepcopy refuses tensors that were computed from parameters, such as weight normalisation's."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        if function is Tensor.__deepcopy__ and not arguments[0].is_leaf:
            return arguments[0].detach()
        return function(*arguments, **keywords or {})


def _redirected(function: FunctionType, copies: dict[int, Any]) -> FunctionType:
    contents = (cell.cell_contents for cell in function.__closure__ or ())
    cells = tuple(CellType(copies.get(id(value), value)) for value in contents)
    new = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, cells)
    new.__kwdefaults__ = function.__kwdefaults__
    return new


def _copied(module: nn.Module) -> nn.Module:
    """deepcopy shares functions, so a hook that keeps a layer's output would go on writing to the original."""
    copies: dict[int, Any] = {}
    with _Detaching():
        new = copy.deepcopy(module, copies)
    for part in new.modules():
        for held in (vars(part), part._forward_pre_hooks, part._forward_hooks):
            functions: dict[Any, Any] = {key: each for key, each in held.items() if isinstance(each, FunctionType)}
            held.update({key: _redirected(each, copies) for key, each in functions.items() if each.__closure__})
    return new


class Snapshot:
    """``module`` with the weights that it has now, in evaluation mode, on whichever device the audio is."""

    def __init__(self, module: nn.Module):
        self.module = _copied(module).cpu().eval()
        self._by_device = {torch.device("cpu"): self.module}

    def __call__(self, y: Tensor, *arguments: Any, **params: Any) -> Any:
        with _moving, torch.inference_mode(False):
            if y.device not in self._by_device:
                self._by_device[y.device] = _copied(self.module).to(y.device)
        return self._by_device[y.device](y, *arguments, **params)
