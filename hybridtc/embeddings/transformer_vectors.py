"""Static word vectors from a transformer encoder, which encodes each token once, without context."""

from collections.abc import Iterable, Sequence
from itertools import batched

import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer

from hybridtc.embeddings.vectors import Vectors
from hybridtc.text.vocabulary import CONTINUATION_PREFIX
from hybridtc.utils.console import create_progress_bar
from hybridtc.utils.hub import get_model_credit, get_public_name, require_file

_MAX_DIM = 100
_MAX_WORD_COUNT = 15_000  # each word costs a forward pass
_ENCODER_BATCH_SIZE = 256
_TOKENIZER_BATCH_SIZE = 10_000


class TransformerVectors(Vectors):
    """The mean-pooled hidden states of an encoder, projected on their principal components.

    Args:
        source: The encoder's directory or Hub id.
    """

    is_encoder = True

    def __init__(self, source: str) -> None:
        require_file(source, "config.json")
        self.name, self.credit = get_public_name(source), get_model_credit(source)
        self._tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=False)
        self._model = AutoModel.from_pretrained(source, trust_remote_code=False, dtype=torch.float32).eval()
        self.dim = min(_MAX_DIM, self._model.config.hidden_size)
        token_ids = range(min(len(self._tokenizer), 2 * _MAX_WORD_COUNT))
        tokens = map(str.strip, self._tokenizer.batch_decode([[token_id] for token_id in token_ids]))
        self.words = [token for token in tokens if token.isalpha()][:_MAX_WORD_COUNT]

    def find_known_words(self, words: Iterable[str]) -> set[str]:
        """Return the `words` that tokenize without an unknown token, into at most 2 subwords or 1 per 3 characters."""
        words = list(words)
        input_ids = self._tokenizer(words, add_special_tokens=False)["input_ids"] if words else []
        return {
            word
            for word, ids in zip(words, input_ids, strict=True)
            if 0 < len(ids) <= max(2, len(word) // 3) and self._tokenizer.unk_token_id not in ids
        }

    def select_entries(self, words: Iterable[str]) -> set[str]:
        """Return the `words` that the encoder's tokenizer maps to one token, in lowercase or capitalized."""
        entries: set[str] = set()
        for batch in batched(words, _TOKENIZER_BATCH_SIZE, strict=False):
            # In a byte-level vocabulary, an entry includes the space before the word.
            variants = [prefix + form for word in batch for form in (word, word.capitalize()) for prefix in ("", " ")]
            input_ids = self._tokenizer(variants, add_special_tokens=False)["input_ids"]
            token_ids = {ids[0] for ids in input_ids if len(ids) == 1}
            decoded_words = {self._tokenizer.decode([token_id]).strip().lower() for token_id in token_ids}
            entries |= decoded_words.intersection(batch)
        return entries

    @torch.no_grad()
    def embed_tokens(self, tokens: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Return a mask of the `tokens` that the encoder can tokenize, and their vectors `[mask.sum(), dim]`."""
        words = [token.removeprefix(CONTINUATION_PREFIX) or token for token in tokens]
        input_ids = self._tokenizer(words)["input_ids"]
        special_token_count = len(self._tokenizer("")["input_ids"])
        unk_token_id = self._tokenizer.unk_token_id
        has_vector = np.array([len(ids) > special_token_count and unk_token_id not in ids for ids in input_ids])
        states = self._compute_pooled_states([input_ids[index] for index in np.flatnonzero(has_vector)])
        states -= states.mean(0)
        components = torch.linalg.eigh(states.T @ states).eigenvectors[:, -self.dim :]
        return has_vector, (states @ components).numpy()

    def _compute_pooled_states(self, input_ids: list[list[int]]) -> torch.Tensor:
        """Return the mean last hidden state of each sequence, as `[len(input_ids), hidden_size]` on the CPU."""
        lengths = np.array([len(ids) for ids in input_ids])
        states = torch.zeros(len(input_ids), self._model.config.hidden_size)
        model = self._model.to("cuda" if torch.cuda.is_available() else "cpu")
        encoder = model.get_encoder() if model.config.is_encoder_decoder else model
        with create_progress_bar() as progress:
            task_id = progress.add_task(f"Encoding words with {self.name}", total=len(input_ids))
            for length in np.unique(lengths):  # batches of equal length need no padding
                for indices in torch.from_numpy(np.flatnonzero(lengths == length)).split(_ENCODER_BATCH_SIZE):
                    batch_ids = torch.tensor([input_ids[index] for index in indices], device=encoder.device)
                    states[indices] = encoder(input_ids=batch_ids).last_hidden_state.mean(1).cpu()
                    progress.advance(task_id, len(indices))
        return states
