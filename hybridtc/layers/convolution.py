"""1D convolutions over tokens. Each text is zero-padded at both ends, so it may be shorter than the kernel."""

from collections.abc import Sequence

from torch import Tensor, nn

from hybridtc.ops.batch import Batch
from hybridtc.ops.convolution import convolve
from hybridtc.ops.convolution_max import convolve_max
from hybridtc.ops.pooling import mean_pool, mean_pool_convolution
from hybridtc.ops.separable import convolve_separably


class MaxConvolution(nn.Module):
    """Parallel 1D convolutions of several kernel sizes, each followed by k-max pooling.

    Apply the activation to the output. A non-decreasing activation commutes with the pooling, and is cheaper after it.

    Args:
        inputs: Number of input channels.
        filters: Number of output channels for each kernel size.
        widths: Kernel sizes.
        k: Number of largest values to keep for each filter.
        text_order: Whether to order those values by token position. By default they are in descending order.

    Attributes:
        features: Number of output features, `len(widths) * k * filters`.

    Shape:
        - Input: a `Batch` of `[batch_size, length, inputs]`.
        - Output: a tensor of `[batch_size, features]`, flattened from `[batch_size, len(widths), k, filters]`.
    """

    def __init__(self, inputs: int, filters: int, widths: Sequence[int], k: int = 1, text_order: bool = False) -> None:
        super().__init__()
        self.convolutions = nn.ModuleList(nn.Conv1d(inputs, filters, kernel_size) for kernel_size in widths)
        self.k = k
        self.text_order = text_order and k > 1
        self.features = len(widths) * k * filters

    def forward(self, batch: Batch) -> Tensor:
        return convolve_max(batch, self.convolutions, self.k, self.text_order)


class Convolution(nn.Module):
    """A 1D convolution that preserves each text's length, with an optional ReLU.

    Args:
        inputs: Number of input channels.
        outputs: Number of output channels.
        width: Kernel size.
        relu: Whether to apply ReLU to the output.

    Shape:
        - Input: a `Batch` of `[batch_size, length, inputs]`.
        - Output: a `Batch` of `[batch_size, length, outputs]`.
    """

    def __init__(self, inputs: int, outputs: int, width: int, relu: bool = False) -> None:
        super().__init__()
        self.convolution = nn.Conv1d(inputs, outputs, width)
        self.relu = relu

    def forward(self, batch: Batch) -> Batch:
        return convolve(batch, self.convolution, self.relu)

    def averaged(self, batch: Batch) -> Tensor:
        """Return `mean_pool(self(batch))`, of shape `[batch_size, outputs]`.

        With `relu=False` both operations are linear, so the CPU kernel pools first and multiplies once per text.
        """
        return mean_pool(self(batch)) if self.relu else mean_pool_convolution(batch, self.convolution)


class SeparableConvolution(nn.Module):
    """A depthwise separable 1D convolution that preserves each text's length, with an optional ReLU.

    Args:
        inputs: Number of input channels.
        outputs: Number of output channels of the pointwise convolution.
        width: Kernel size of the depthwise convolution, which has no bias.
        relu: Whether to apply ReLU to the output.

    Shape:
        - Input: a `Batch` of `[batch_size, length, inputs]`.
        - Output: a `Batch` of `[batch_size, length, outputs]`.
    """

    def __init__(self, inputs: int, outputs: int, width: int, relu: bool = False) -> None:
        super().__init__()
        self.depthwise = nn.Conv1d(inputs, inputs, width, groups=inputs, bias=False)
        self.pointwise = nn.Conv1d(inputs, outputs, 1)
        self.relu = relu

    def forward(self, batch: Batch) -> Batch:
        return convolve_separably(batch, self.depthwise, self.pointwise, self.relu)
