"""The three architectures in standard `torch.nn` layers, as speed baselines.

They have the dimensions of a trained model, but random weights and no n-gram shortcut.
"""

from collections.abc import Iterable
from itertools import chain

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import PreTrainedConfig

from hybridtc.models.inputs import pad_token_ids
from hybridtc.text.packed_ids import PackedTokenIds

BATCH_SIZE = 64


class BaselineModel(nn.Module):
    def __init__(self, config: PreTrainedConfig) -> None:
        super().__init__()
        self.embedding = nn.Embedding(config.vocab_size, config.embedding_dim)

    def compute_logits(self, embeddings: Tensor, mask: Tensor) -> Tensor:
        """Map `embeddings` `[batch, length, dim]` and `mask` `[batch, length, 1]` to `[batch, num_labels]`."""
        raise NotImplementedError

    def forward(self, input_ids: Tensor, attention_mask: Tensor, labels: Tensor | None = None) -> dict[str, Tensor]:
        mask = attention_mask.unsqueeze(2).to(self.embedding.weight.dtype)
        logits = self.compute_logits(self.embedding(input_ids) * mask, mask)
        if labels is None:
            return {"logits": logits}
        return {"logits": logits, "loss": F.cross_entropy(logits, labels)}


def create_convolutions(config: PreTrainedConfig) -> nn.ModuleList:
    return nn.ModuleList(
        nn.Conv1d(config.embedding_dim, config.num_filters, kernel_size, padding=kernel_size - 1)
        for kernel_size in config.kernel_sizes
    )


class SaSgruBaseline(BaselineModel):
    def __init__(self, config: PreTrainedConfig) -> None:
        super().__init__(config)
        dim, gate_dim = config.embedding_dim, config.skip_hidden_size
        self.gate = nn.Sequential(nn.Linear(dim, gate_dim), nn.ReLU(), nn.Linear(gate_dim, 1), nn.Sigmoid())
        self.gru = nn.GRU(dim, config.hidden_size, batch_first=True)
        self.position_weights = nn.Parameter(torch.ones(config.attention_window, config.attention_window))
        self.convolutions = create_convolutions(config)
        num_features = config.hidden_size + config.num_filters * len(config.kernel_sizes)
        self.head = nn.Sequential(nn.Dropout(config.dropout), nn.Linear(num_features, config.num_labels))

    def compute_logits(self, embeddings: Tensor, mask: Tensor) -> Tensor:
        # `nn.GRU` cannot skip a step, so the gate scales its input.
        hidden_states = self.gru(embeddings * self.gate(embeddings))[0] * mask
        context_sum = 0
        for window in hidden_states.split(len(self.position_weights), 1):
            _, length, dim = window.shape
            attention = (window @ window.mT / dim**0.5).softmax(2) * self.position_weights[:length, :length]
            context_sum = context_sum + (attention @ window).sum(1)
        pooled = [convolution(embeddings.mT).max(2).values.relu() for convolution in self.convolutions]
        return self.head(torch.cat([context_sum / mask.sum(1), *pooled], 1))


class SmnnBaseline(BaselineModel):
    def __init__(self, config: PreTrainedConfig) -> None:
        super().__init__(config)
        dim = config.embedding_dim
        self.k_max = config.k_max
        self.attention = nn.Sequential(nn.Linear(dim, dim), nn.Tanh(), nn.Linear(dim, 1, bias=False))
        self.convolutions = create_convolutions(config)
        self.lstm = nn.LSTM(dim, config.hidden_size, config.num_layers, batch_first=True, bidirectional=True)
        num_features = 2 * dim + 2 * config.hidden_size + config.k_max * config.num_filters * len(config.kernel_sizes)
        self.head = nn.Sequential(nn.Dropout(config.dropout), nn.Linear(num_features, config.num_labels))

    def compute_logits(self, embeddings: Tensor, mask: Tensor) -> Tensor:
        embeddings = embeddings.tanh()
        attention_weights = (self.attention(embeddings) - 1e4 * (1 - mask)).softmax(1)
        embeddings = embeddings * attention_weights * mask.sum(1, keepdim=True)
        pooled = [
            F.selu(convolution(embeddings.mT).topk(self.k_max).values).flatten(1) for convolution in self.convolutions
        ]
        hidden_states = torch.cat([self.lstm(embeddings)[0], embeddings], 2)
        return self.head(torch.cat([embeddings.amax(1), *pooled, hidden_states.amax(1)], 1).tanh())


class ScnnBaseline(BaselineModel):
    def __init__(self, config: PreTrainedConfig) -> None:
        super().__init__(config)
        self.layers = nn.Sequential()
        in_channels = config.embedding_dim
        for out_channels, kernel_size in zip(config.channels, config.kernel_sizes, strict=True):
            depthwise = nn.Conv1d(in_channels, in_channels, kernel_size, padding="same", groups=in_channels, bias=False)
            self.layers.extend([depthwise, nn.Conv1d(in_channels, out_channels, 1), nn.ReLU()])
            in_channels = out_channels
        self.layers.append(nn.Conv1d(in_channels, config.num_labels, config.output_kernel_size, padding="same"))

    def compute_logits(self, embeddings: Tensor, mask: Tensor) -> Tensor:
        return (self.layers(embeddings.mT).mT * mask).sum(1) / mask.sum(1)


BASELINE_CLASSES = {"sa-sgru": SaSgruBaseline, "smnn": SmnnBaseline, "scnn": ScnnBaseline}


def create_baseline(config: PreTrainedConfig) -> BaselineModel:
    """Return the baseline with the architecture and dimensions of a hybridtc `config`."""
    return BASELINE_CLASSES[config.model_type](config)


def tokenize_texts(tokenizer: Tokenizer, texts: list[str]) -> PackedTokenIds:
    sequences = [encoding.ids for encoding in tokenizer.encode_batch_fast(texts)]
    flat_ids = np.fromiter(chain.from_iterable(sequences), np.int32)
    return PackedTokenIds.concatenate([flat_ids], [len(sequence) for sequence in sequences])


def pad_batch(token_ids: PackedTokenIds) -> dict[str, Tensor]:
    input_ids, attention_mask = pad_token_ids(torch.from_numpy(token_ids.ids), torch.from_numpy(token_ids.offsets))
    return {"input_ids": input_ids, "attention_mask": attention_mask}


@torch.inference_mode()
def predict_batches(model: nn.Module, token_ids: PackedTokenIds, batches: Iterable[np.ndarray]) -> np.ndarray:
    """Return a label id for each text, in input order.

    Args:
        model: Takes `input_ids` and `attention_mask`, and returns a mapping with "logits".
        token_ids: The tokenized texts.
        batches: Arrays of row indices, which together contain each text once.
    """
    device = next(model.parameters()).device
    batches = list(batches)
    predictions = []
    for indices in batches:
        batch = pad_batch(token_ids.take(indices))
        inputs = {name: tensor.to(device, non_blocking=True) for name, tensor in batch.items()}
        predictions.append(model(**inputs)["logits"].argmax(1))
    label_ids = np.empty(len(token_ids.lengths), np.int64)
    label_ids[np.concatenate(batches)] = torch.cat(predictions).cpu().numpy()
    return label_ids


def predict_texts(model: nn.Module, tokenizer: Tokenizer, texts: list[str], batch_size: int = BATCH_SIZE) -> np.ndarray:
    """Return a label id for each text, from batches of `batch_size` texts sorted by length."""
    token_ids = tokenize_texts(tokenizer, texts)
    order = np.argsort(token_ids.lengths)
    return predict_batches(model, token_ids, np.split(order, range(batch_size, len(order), batch_size)))
