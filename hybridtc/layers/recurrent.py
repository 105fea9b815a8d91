"""Recurrent layers."""

import torch
from torch import Tensor, nn

from hybridtc.ops.batch import Batch
from hybridtc.ops.pooling import select_end_token
from hybridtc.ops.recurrent import run_rnn


class Recurrent(nn.Module):
    """A stack of recurrent layers that returns the last layer's hidden state at every token.

    Args:
        cell: `nn.GRU`, `nn.LSTM` or `nn.RNN`.
        inputs: Dimension of the input vectors.
        hidden: Hidden size of each direction.
        layers: Number of stacked layers.
        bidirectional: Whether each layer also runs backward. Its states are concatenated after the forward ones.

    Attributes:
        features: Output dimension: `hidden`, or `2 * hidden` if `bidirectional`.

    Shape:
        - Input: a `Batch` of `[batch_size, length, inputs]`.
        - Output: a `Batch` of `[batch_size, length, features]`.
    """

    def __init__(
        self,
        cell: type[nn.GRU | nn.LSTM | nn.RNN],
        inputs: int,
        hidden: int,
        layers: int = 1,
        bidirectional: bool = False,
    ) -> None:
        super().__init__()
        self.num_directions = 2 if bidirectional else 1
        self.features = hidden * self.num_directions
        self.cells = nn.ModuleList(  # indexed by `layer_index * num_directions + direction`, where 0 is forward
            cell(inputs if layer_index == 0 else self.features, hidden, batch_first=True)
            for layer_index in range(layers)
            for _ in range(self.num_directions)
        )

    def forward(self, batch: Batch) -> Batch:
        cells: list = list(self.cells)
        for index in range(0, len(cells), self.num_directions):
            states = run_rnn(batch, cells[index])
            if self.num_directions == 2:
                backward_states = run_rnn(batch, cells[index + 1], reverse=True)
                states = states.with_values(torch.cat([states.values, backward_states.values], -1))
            batch = states
        return batch

    def final(self, states: Batch) -> Tensor:
        """Return the final hidden state of each direction.

        Args:
            states: The output of `forward`.

        Returns:
            `[batch_size, features]`: the forward state at the last token, then any backward state at the first token.
        """
        hidden_size = self.features // self.num_directions
        forward_state = select_end_token(states, last=True)[:, :hidden_size]
        backward_state = select_end_token(states, last=False)[:, hidden_size:]
        return torch.cat([forward_state, backward_state], 1)
