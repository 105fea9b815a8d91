"""Detecting changes to a model between calls. All the private attributes of torch that hybridtc reads are here."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as module_globals
from torch.nn.utils import parametrize


def sum_bits(tensor: Tensor) -> int:
    """Return a checksum that is exact on any device and with any thread count: the sum of the bits as integers."""
    return int(tensor.detach().flatten().view(torch.int32 if tensor.itemsize > 2 else torch.int16).sum())


def is_data_parallel_replica(model: nn.Module) -> bool:
    """Return whether `nn.DataParallel` made `model`, which then lists no parameters and shares its config."""
    return getattr(model, "_is_replica", False)


def has_hooks_or_adapters(model: nn.Module) -> bool:
    """Return whether code other than the architecture's own can run, or can change, in a forward pass."""
    return bool(module_globals._global_forward_hooks or module_globals._global_forward_pre_hooks) or any(
        module._forward_hooks
        or module._forward_pre_hooks
        or (module is not model and "forward" in vars(module))
        or parametrize.is_parametrized(module)
        or type(module).__module__.startswith("peft.")
        for module in model.modules()
    )


class ModelSnapshot:
    """Tells in a few microseconds whether a model's tensors, submodules, attributes, hooks or config have changed.

    It does not notice a write through `Tensor.data` or NumPy.
    """

    def __init__(self, model: Any) -> None:
        self._dicts = [module_globals._global_forward_hooks, module_globals._global_forward_pre_hooks]
        self._dicts += [vars(model.config), model.config.calibration or {}]
        for module in model.modules():
            self._dicts += [vars(module), module._modules, module._parameters, module._buffers]
            self._dicts += [module._forward_hooks, module._forward_pre_hooks]
        self._copies = list(map(dict, self._dicts))
        self._parameters = list(model.parameters())
        self._tensors = [*self._parameters, *model.buffers()]
        self._versioned_tensors = [tensor for tensor in self._tensors if not tensor.is_inference()]
        self._versions = self._get_versions()

    def _get_versions(self) -> list[int]:
        return [
            *map(Tensor.data_ptr, self._tensors),
            *[tensor._version for tensor in self._versioned_tensors],
            # A fused optimizer does not increment the version of a parameter that it updates from its gradient.
            *[sum_bits(each) for each in self._parameters if each.grad is not None and not each.is_meta],
        ]

    def is_current(self) -> bool:
        try:
            return self._dicts == self._copies and self._get_versions() == self._versions
        except Exception:  # `==` reached a replaced attribute, such as a tensor, whose result has no truth value
            return False
