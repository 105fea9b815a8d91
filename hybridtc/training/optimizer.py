"""AdamW with sparse updates of the embedding.

Without momentum or weight decay, a row with a zero gradient does not change. Skipping such rows therefore gives
the same result as the dense update, which is used on GPUs.
"""

from typing import Any

import torch
from torch import Tensor

from hybridtc.kernels.sparse_adam import update_rows
from hybridtc.ops.arrays import as_array


class SparseRowAdamW(torch.optim.AdamW):
    """AdamW whose last parameter group contains only the embedding matrix.

    Attributes:
        row_gradient: The embedding's sparse gradient. Set it before `step`, which consumes it.
    """

    row_gradient: Tensor | None = None

    def step(self, closure: Any = None) -> Any:
        loss = super().step(closure)
        if self.row_gradient is not None:
            gradient = self.row_gradient.coalesce()
            self.row_gradient = None
            group = self.param_groups[-1]
            (weight,) = group["params"]
            state = self.state[weight]
            if not state:
                # Checkpoint keys: `squares` is the second moment, and `seen` the step of each row's last update.
                state.update(step=torch.zeros(()), squares=torch.zeros_like(weight), seen=torch.zeros(len(weight)))
            state["step"] += 1
            arrays = map(as_array, (gradient.indices()[0], gradient.values(), weight, state["squares"], state["seen"]))
            update_rows(*arrays, state["step"].item(), group["lr"], group["betas"][1], group["eps"])
        return loss
