"""NumPy views of tensors, for calling kernels."""

from torch import Tensor

from hybridtc.kernels.jit import Array


def as_array(tensor: Tensor) -> Array:
    """Return a tensor's memory in C order, the only layout that kernels are compiled for."""
    return (tensor.detach() if tensor.requires_grad else tensor).contiguous().numpy()
