"""The transformers that label texts for a student: a fine-tuned classifier, or a sentence encoder."""

import hashlib
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from huggingface_hub import cached_assets_path
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer

from hybridtc.data.labels import LabelSet
from hybridtc.data.problem_type import ProblemType
from hybridtc.embeddings.sources import ENGLISH_TEACHER
from hybridtc.errors import HybridtcError, format_values, summarize_error
from hybridtc.inference.batching import batch_by_length
from hybridtc.models.base import TextModel
from hybridtc.models.predictor import get_default_device
from hybridtc.text.normalization import remove_surrogates
from hybridtc.training.seeding import fork_random_state
from hybridtc.utils.atomic_write import write_file_atomically
from hybridtc.utils.console import create_progress_bar
from hybridtc.utils.hub import get_model_credit, get_public_name, require_file

_MODEL_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")  # the Hub redirects some ids that have no owner
_CHUNK_TEXTS = 2048
_MAX_ENCODER_TOKENS = 128  # of a text; sentence encoders are trained on no more
_MAX_ENCODER_CHARACTERS = 16 * _MAX_ENCODER_TOKENS
_MULTIPLICATION_BUDGETS = {"cpu": 4e12, "cuda": 4e14}  # about a minute on two cores
_MAX_BATCH_TOKENS = {"cpu": 1024, "cuda": 32_768}


def has_fast_bfloat16(device: torch.device) -> bool:
    """Return whether `device` supports bfloat16 natively, which makes a transformer several times faster."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))


class _Transformer:
    """A transformer on the default device, which gives one vector for each text.

    Raises:
        HybridtcError: If `source`, a model directory or a Hub id, cannot be loaded.
    """

    def __init__(self, source: str, auto_class: Any, role: str = "teacher") -> None:
        try:
            if not (Path(source).is_dir() or _MODEL_ID.fullmatch(source)):
                raise FileNotFoundError("there is no such directory")
            require_file(source, "config.json")
            with fork_random_state(0):  # loading initializes missing weights from the global generator
                self.tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=False)
                model, loading_info = auto_class.from_pretrained(
                    source, trust_remote_code=False, dtype=torch.float32, output_loading_info=True
                )
        except Exception as error:  # transformers, huggingface_hub and the HTTP client share no exception class
            raise HybridtcError(f"The {role} {source!r} could not be loaded ({summarize_error(error)}).") from error
        self.model, self._missing_keys = model.to(get_default_device()).eval(), sorted(loading_info["missing_keys"])
        # A `TextModel` runs on its float32 kernels instead.
        self._use_bfloat16 = has_fast_bfloat16(self.model.device) and not isinstance(model, TextModel)
        max_positions = getattr(model.config, "max_position_embeddings", 1_000_000)
        self._max_length = min(self.tokenizer.model_max_length, max_positions)

    def _run_batch(self, inputs: Any) -> torch.Tensor:
        raise NotImplementedError

    def _tokenize(self, texts: Sequence[str]) -> tuple[Any, np.ndarray]:
        encodings = self.tokenizer(list(map(remove_surrogates, texts)), truncation=True, max_length=self._max_length)
        return encodings, np.array([len(token_ids) for token_ids in encodings["input_ids"]])

    @torch.inference_mode()
    def compute_outputs(self, texts: Sequence[str]) -> np.ndarray:
        """Return `[texts, outputs]`. Texts are truncated to the model's maximum length."""
        (encodings, lengths), device = self._tokenize(texts), self.model.device
        can_pad = self.tokenizer.pad_token_id is not None and self.model.config.pad_token_id is not None
        batches = list(batch_by_length(lengths, _MAX_BATCH_TOKENS[device.type] if can_pad else 0))  # 0: single texts
        outputs = []
        with torch.autocast(device.type, torch.bfloat16, enabled=self._use_bfloat16):
            for rows in batches:
                batch = {name: [values[row] for row in rows] for name, values in encodings.items()}
                inputs = self.tokenizer.pad(batch, padding=can_pad, return_tensors="pt", verbose=False).to(device)
                outputs.append(self._run_batch(inputs).float())
        return torch.cat(outputs).cpu().numpy()[np.concatenate(batches).argsort()]


class SentenceEncoder(_Transformer):
    """An encoder whose mean hidden state is a text's embedding."""

    def __init__(self, source: str) -> None:
        try:
            super().__init__(source, AutoModel)
        except HybridtcError as error:
            fix = f"name the directory or Hub id of a transformer encoder such as {ENGLISH_TEACHER}, or none"
            raise HybridtcError(str(error).removesuffix("."), fix) from error.__cause__
        self.name, self.credit = get_public_name(source), get_model_credit(source)
        if self.model.config.is_encoder_decoder:
            self.model = self.model.get_encoder()
        self._max_length = min(self._max_length, _MAX_ENCODER_TOKENS)

    def _tokenize(self, texts: Sequence[str]) -> tuple[Any, np.ndarray]:
        return super()._tokenize([text[:_MAX_ENCODER_CHARACTERS] or " " for text in texts])

    def _run_batch(self, inputs: Any) -> torch.Tensor:
        states = self.model(**inputs).last_hidden_state
        return torch.nn.functional.normalize((states * inputs["attention_mask"].unsqueeze(2)).sum(1))

    def count_affordable_texts(self, texts: Sequence[str]) -> int:
        """Return how many of the first `texts` fit the budget. A token takes one multiplication for each weight."""
        token_budget = _MULTIPLICATION_BUDGETS[self.model.device.type] / self.model.num_parameters(
            exclude_embeddings=True
        )
        return int(self._tokenize(texts)[1].cumsum().searchsorted(token_budget))

    def embed_texts(self, texts: Sequence[str]) -> np.ndarray:
        """Return `[texts, dim]` embeddings of unit norm."""
        with create_progress_bar() as progress:
            starts = progress.track(range(0, len(texts), _CHUNK_TEXTS), description=f"Encoding with {self.name}")
            return np.concatenate([self.compute_outputs(texts[start : start + _CHUNK_TEXTS]) for start in starts])


class Teacher(_Transformer):
    """A fine-tuned sequence classifier, or a regressor with one output. Errors name it by its `role`.

    Raises:
        HybridtcError: If `source` cannot be loaded, or is not such a model.
    """

    def __init__(self, source: str, role: str = "teacher") -> None:
        super().__init__(source, AutoModelForSequenceClassification, role)
        config, problem_type = self.model.config, ProblemType.from_config(self.model.config)
        if self._missing_keys or (problem_type is ProblemType.REGRESSION) != (config.num_labels == 1):
            cause = f"num_labels={config.num_labels}, problem_type={config.problem_type!r}"
            if self._missing_keys:
                cause = f"missing weights {format_values(self._missing_keys, 3)}"
            raise HybridtcError(
                f"The {role} {source!r} is not a trained classifier or regressor ({cause}): "
                "use a model that is fine-tuned for classification, or to predict one number."
            )
        self.labels = LabelSet([config.id2label[index] for index in range(config.num_labels)], problem_type)
        # The cache is keyed by a sample of every tensor, since a model can be retrained under the same name.
        samples = (weight.detach().flatten()[:: weight.numel() // 64 + 1] for weight in self.model.parameters())
        self._cache_key_prefix = b"".join(sample.numpy(force=True).tobytes() for sample in samples)

    def _run_batch(self, inputs: Any) -> torch.Tensor:
        return self.model(**inputs).logits

    def compute_logits(self, texts: Sequence[str]) -> np.ndarray:
        """Return `[texts, labels]` logits. They are stored in the Hugging Face cache, but the texts are not."""
        cache_directory = cached_assets_path("hybridtc", "teachers", "answers")
        logit_chunks = []
        with create_progress_bar() as progress:
            starts = range(0, len(texts), _CHUNK_TEXTS)
            for start in progress.track(starts, description="Computing the teacher's logits"):
                chunk = texts[start : start + _CHUNK_TEXTS]
                cache_key = hashlib.sha256(self._cache_key_prefix + json.dumps(chunk).encode()).hexdigest()[:32]
                cache_path = cache_directory / f"{cache_key}.npy"
                if not cache_path.exists():
                    logits = self.compute_outputs(chunk)
                    with write_file_atomically(cache_path) as temporary_file:
                        np.save(temporary_file, logits)
                logit_chunks.append(np.load(cache_path))
        return np.concatenate(logit_chunks)
