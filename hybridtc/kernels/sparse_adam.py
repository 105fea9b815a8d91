"""An Adam step, without momentum, on the embedding rows that have a gradient."""

import numpy as np

from hybridtc.kernels.jit import Array, kernel


@kernel
def update_rows(
    rows: Array,
    grad: Array,
    weight: Array,
    second_moments: Array,
    last_steps: Array,
    step: float,
    learning_rate: float,
    beta: float,
    eps: float,
) -> None:
    """Update `weight[rows]` from `grad` `[len(rows), dim]`. `last_steps` records each row's latest update."""
    bias_correction = np.float32(1 / (1 - beta**step))
    for index, row in enumerate(rows):
        decay = np.float32(beta ** (step - last_steps[row]))
        last_steps[row] = step
        for column in range(grad.shape[1]):
            gradient = grad[index, column]
            second_moment = decay * second_moments[row, column] + np.float32(1 - beta) * gradient * gradient
            second_moments[row, column] = second_moment
            denominator = np.sqrt(second_moment * bias_correction) + np.float32(eps)
            weight[row, column] -= np.float32(learning_rate) * gradient / denominator
