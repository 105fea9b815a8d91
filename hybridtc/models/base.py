"""The base class of every architecture: the embedding, the head, the shortcut, the early exit and the loss."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import PreTrainedModel
from transformers.modeling_outputs import SequenceClassifierOutput

from hybridtc.constants import MAX_PARAMETERS
from hybridtc.errors import HybridtcError, summarize_error
from hybridtc.inference.engine import Engine
from hybridtc.inference.thresholding import Calibration
from hybridtc.layers import Batch
from hybridtc.layers.first_stage import FirstStage
from hybridtc.layers.ngram_shortcut import NgramShortcut
from hybridtc.models.compilation import EngineCache, derive_saved_plan
from hybridtc.models.config import TextModelConfig
from hybridtc.models.inputs import (
    RequestedOutputs,
    build_packed_batch,
    find_nearest_ids,
    flatten_inputs,
    pad_inputs,
    supports_kernels,
    validate_input_shapes,
)
from hybridtc.models.integrity import WeightSnapshot, compute_checksum, verify_tokenizer, verify_weights
from hybridtc.models.loss import compute_loss
from hybridtc.models.outputs import PenalizedOutput, expand_features
from hybridtc.models.snapshot import is_data_parallel_replica
from hybridtc.models.stock_trainer import adapt_calling_trainer
from hybridtc.ops.known_words import has_known_word

EMBEDDING_STD = 0.1  # for words that have no pretrained vector
NO_LABEL_LOGIT = -20.0


class TextModel(PreTrainedModel):
    """Base class of every architecture. A subclass sets `config_class` and implements `build` and `encode`.

    Attributes:
        tuned: Whether to use the CPU kernels and the engine. False selects the reference implementation.
        reads_packed: Set it to True if `encode` never reads padded vectors. Training on a CPU then samples
            batches at random instead of grouping them by length.
        batch_tokens: The number of tokens in a prediction batch on a CPU.
    """

    config_class: ClassVar[type[TextModelConfig]] = TextModelConfig
    accepts_loss_kwargs = False  # the loss is a mean, which `Trainer` must divide when it accumulates
    tuned = True
    reads_packed = False
    batch_tokens = 16_384
    token_roles: Tensor
    seen_rows: Tensor
    _calibrated_weights: WeightSnapshot | None = None

    def __init__(self, config: TextModelConfig) -> None:
        config.check_settings()
        super().__init__(config)
        try:
            with torch.device("meta"):  # checks the size without allocating, since the settings multiply
                self._build_modules(config)
        except RuntimeError as error:  # a size that has no declared bounds may be negative
            raise HybridtcError(
                f"These settings are invalid for {config.model_type} ({summarize_error(error)})."
            ) from error
        if (count := self.num_parameters()) > MAX_PARAMETERS:
            raise HybridtcError(
                f"These sizes give {count:,} parameters, and the limit is {MAX_PARAMETERS:,}: lower them."
            )
        self._build_modules(config)
        if config.calibration and len(config.calibration["labels"]) != config.num_labels:
            config.calibration = None
        self._engine_cache = EngineCache()
        self.post_init()

    def _build_modules(self, config: TextModelConfig) -> None:
        self.embedding = nn.Embedding(config.vocab_size, config.embedding_dim)
        self.token_roles = nn.Buffer(torch.zeros(config.vocab_size, dtype=torch.int8))
        self.seen_rows = nn.Buffer(torch.zeros(config.seen_rows, dtype=torch.int32))
        self.head = self.build_head(self.build(config))
        self.shortcut = self.early_exit = None
        if config.shortcut_buckets:
            self.shortcut = NgramShortcut(config.shortcut_buckets, config.shortcut_features, config.num_labels)
        if config.first_stage_dim:
            self.early_exit = FirstStage(config.embedding_dim, config.first_stage_dim, config.num_labels)

    def build(self, config: Any) -> int:
        """Create the layers, and return the dimension of the output of `encode`."""
        raise NotImplementedError

    def encode(self, batch: Batch) -> Any:
        """Return the head's input for embedded texts: `[texts, features]`, unless `build_head` is overridden."""
        raise NotImplementedError

    def build_head(self, features: int) -> nn.Module:
        """Return the module that maps the output of `encode` to logits."""
        return nn.Sequential(nn.Dropout(self.config.dropout), nn.Linear(features, self.config.num_labels))

    def skipped(self, ids: Tensor) -> Tensor:
        """Return a mask of the tokens `[tokens]` that the architecture does not read, for `explain` to show."""
        return torch.zeros_like(ids, dtype=torch.bool)

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        offsets: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        return_dict: bool | None = None,
        output_hidden_states: bool | None = None,
        output_attentions: bool | None = None,
        sample_weight: Tensor | None = None,
    ) -> SequenceClassifierOutput | tuple[Tensor, ...]:
        """Compute the logits `[texts, labels]`, and the loss if there are `labels`.

        Args:
            input_ids: `[texts, tokens]`, padded on either side; or `[tokens]` with `offsets`.
            attention_mask: 1 at tokens and 0 at padding.
            labels: Class indices or probabilities, 0/1 columns, or numbers, as `config.problem_type` says.
            inputs_embeds: `[texts, tokens, embedding_dim]`, used in place of the embedding. Without `input_ids`,
                the n-gram shortcut reads the tokens whose vectors are nearest.
            offsets: `[texts + 1]`. Text `i` is `input_ids[offsets[i] : offsets[i + 1]]`.
            token_type_ids: Ignored. Some tokenizers return it.
            return_dict: Whether to return an output object or a tuple.
            output_hidden_states: Whether to also return the word vectors and the base model's `last_hidden_state`.
            output_attentions: Whether to also return the weights of each attention layer, by input position:
                `[texts, heads, tokens, tokens]` for self-attention, and `[texts, 1, 1, tokens]` for word weights.
            sample_weight: `[texts]`, which multiplies each text's loss.
        """
        validate_input_shapes(input_ids, attention_mask, offsets, inputs_embeds)
        if input_ids is None and inputs_embeds is not None and self.shortcut is not None:
            input_ids = find_nearest_ids(inputs_embeds, self.embedding, self.config)
        arguments = input_ids, attention_mask, offsets, inputs_embeds
        if any(requested := self._get_requested_outputs(output_hidden_states, output_attentions)):
            logits, penalties, fields = self._compute_requested_outputs(requested, *arguments)
        else:
            (logits, penalties), fields = self._compute_logits(*arguments), {}
        if logits.requires_grad and not torch.compiler.is_compiling():
            logits.register_hook(lambda _: self.clear_cache())  # an optimizer step is likely to follow

        if labels is not None:
            fields["loss"] = sum(penalties, compute_loss(self.config, logits.float(), labels, sample_weight))
        output = SequenceClassifierOutput(logits=logits, **fields)
        if not (self.config.return_dict if return_dict is None else return_dict):
            return output.to_tuple()
        return (
            PenalizedOutput(**output, penalty=reduce(torch.add, penalties)) if penalties and labels is None else output
        )

    def _get_requested_outputs(self, hidden_states: bool | None, attentions: bool | None) -> RequestedOutputs:
        return RequestedOutputs(
            bool(self.config.output_hidden_states if hidden_states is None else hidden_states),
            bool(self.config.output_attentions if attentions is None else attentions),
        )

    def _compute_logits(
        self, ids: Tensor | None, mask: Tensor | None, offsets: Tensor | None, vectors: Tensor | None
    ) -> tuple[Tensor, list[Tensor]]:
        """Return the logits and the penalties, from the fastest implementation that applies."""
        engine = None if self.training or torch.is_grad_enabled() or vectors is not None else self.get_engine()
        if engine is not None and ids is not None:
            return torch.from_numpy(engine.compute_logits(*flatten_inputs(ids, mask, offsets))), []
        self.drop_stale_calibration()
        # The kernels read each layer's weight, and would bypass a PEFT adapter around the layer.
        uses_kernels = self.tuned and not self._has_adapter() and supports_kernels(self.embedding.weight)
        if ids is not None and vectors is None and uses_kernels:
            batch: Batch = build_packed_batch(ids, mask, offsets, self.config, self.embedding)
        else:
            batch = pad_inputs(ids, mask, offsets, self.config, self.embedding, vectors).to_batch()
        return self.compute_batch_outputs(batch, has_ids=ids is not None)[0], batch.penalties

    def _has_adapter(self) -> bool:
        return "peft_config" in vars(self)

    def _compute_requested_outputs(
        self,
        requested: RequestedOutputs,
        ids: Tensor | None,
        mask: Tensor | None,
        offsets: Tensor | None,
        vectors: Tensor | None,
    ) -> tuple[Tensor, list[Tensor], dict[str, Any]]:
        """Like `_compute_logits`, with the output's further fields, which need the reference implementation."""
        self.drop_stale_calibration()
        inputs = pad_inputs(ids, mask, offsets, self.config, self.embedding, vectors)
        batch = inputs.to_batch(requested)
        logits, encoded = self.compute_batch_outputs(batch, has_ids=ids is not None)
        if not self.training:  # the usual implementation's exact values, with this pass's gradient
            logits = self._compute_logits(ids, mask, offsets, vectors)[0].detach() + (logits - logits.detach())
        hidden_states = (inputs.vectors, expand_features(encoded, inputs.is_present)) if requested.hidden_states else ()
        return logits, batch.penalties, requested.select(hidden_states, batch.attentions)

    @property
    def base_model(self) -> TextModel:
        """The model without its head, as `AutoModel` loads it. It shares this model's layers."""
        from hybridtc.models.headless import create_headless_view

        return create_headless_view(self)

    def get_engine(self) -> Engine | None:
        """Return the CPU engine for the model's current state, or None if the model must run through torch."""
        if self.tuned and type(self).forward is TextModel.forward and supports_kernels(self.embedding.weight):
            return self._engine_cache.get_engine(self)
        return None

    def compute_batch_outputs(self, batch: Batch, has_ids: bool = True) -> tuple[Tensor, Any]:
        """Return `[texts, labels]` for embedded texts, and the result of `encode`. The engine's plan traces this."""
        config, batch = self.config, self._truncate_batch(batch)
        encoded = self._encode_words(batch)
        logits, shortcut_scores = self.head(encoded), None
        if self.shortcut is not None:
            shortcut_scores = self.shortcut(batch).to(logits.dtype)
            logits = logits + shortcut_scores
        if not self.training:
            logits = self._calibrate_logits(batch, logits, shortcut_scores, has_ids)
        return logits if config.target_mean is None else logits * config.target_std + config.target_mean, encoded

    def _truncate_batch(self, batch: Batch) -> Batch:
        return batch if self.config.max_length is None else batch.select(batch.positions() < self.config.max_length)

    def _encode_words(self, batch: Batch) -> Any:
        return self.encode(batch.select(batch.random() >= self.config.word_dropout) if self.training else batch)

    def _calibrate_logits(self, batch: Batch, logits: Tensor, shortcut_scores: Tensor | None, has_ids: bool) -> Tensor:
        config = self.config
        if config.calibration:
            calibration = Calibration.from_dict(config.calibration)
            if self.early_exit is not None and calibration.exit_threshold is not None:
                logits = self.early_exit(batch, shortcut_scores, logits, calibration, config.multi_label)
            logits = logits / calibration.temperature
        if config.abstain_on_unknown and has_ids and (config.target_mean is not None or not config.regression):
            abstain_logit = NO_LABEL_LOGIT if config.multi_label else 0.0
            logits = torch.where(has_known_word(batch, self.token_roles), logits, abstain_logit)
        return logits

    def drop_stale_calibration(self) -> None:
        """Remove `config.calibration` if the model has an adapter, or parameters that have changed since it was set."""
        if torch.jit.is_tracing() or torch.compiler.is_compiling() or is_data_parallel_replica(self):
            return
        snapshot = self._calibrated_weights
        if not self.config.calibration:
            self._calibrated_weights = None
        elif self._has_adapter() or (snapshot is not None and not snapshot.matches(self)):
            self.config.calibration = self._calibrated_weights = None
        elif snapshot is None:
            self._calibrated_weights = WeightSnapshot(self)

    def add_seen_rows(self, fingerprints: Tensor) -> None:
        """Record the fingerprints of training texts, so that later training never validates on them."""
        self.seen_rows = torch.cat([self.seen_rows, fingerprints.to(self.seen_rows)]).unique()
        self.config.seen_rows = len(self.seen_rows)

    def clear_cache(self) -> None:
        """Discard the CPU engine and its lookup tables. Call it after writing weights through `.data` or NumPy."""
        self._engine_cache.clear()
        if self._calibrated_weights is not None:
            self._calibrated_weights.invalidate()

    def train(self, mode: bool = True) -> Self:
        if mode or self.training:
            self.clear_cache()
            self.drop_stale_calibration()
        if mode:
            adapt_calling_trainer()
        return super().train(mode)

    def load_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        self.drop_stale_calibration()
        result = super().load_state_dict(*args, **kwargs)
        self.clear_cache()
        self.drop_stale_calibration()
        return result

    def _apply(self, *args: Any, **kwargs: Any) -> Self:  # behind `.to()`, `.cuda()` and `.half()`
        self.clear_cache()
        with self._keep_calibration():
            return super()._apply(*args, **kwargs)

    @contextmanager
    def _keep_calibration(self) -> Iterator[None]:
        """Keep the calibration across a change of the weights' dtype or shape, which preserves the logits."""
        self.drop_stale_calibration()
        yield
        if self._calibrated_weights is not None:
            self._calibrated_weights = WeightSnapshot(self)

    def resize_token_embeddings(self, *args: Any, **kwargs: Any) -> nn.Embedding:
        with self._keep_calibration():
            return super().resize_token_embeddings(*args, **kwargs)

    def get_input_embeddings(self) -> nn.Embedding:
        return self.embedding

    def set_input_embeddings(self, value: nn.Embedding) -> None:
        self.clear_cache()
        self.embedding = value
        self.token_roles = F.pad(self.token_roles, (0, value.num_embeddings - len(self.token_roles)))

    def _init_weights(self, module: nn.Module) -> None:
        # transformers makes `nn.init` skip tensors that were loaded, so torch's own defaults are safe here.
        if module is self:
            nn.init.zeros_(self.token_roles)
            nn.init.zeros_(self.seen_rows)
        elif isinstance(module, nn.Embedding):
            nn.init.normal_(module.weight, std=EMBEDDING_STD)
        elif isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d | nn.InstanceNorm1d | nn.MultiheadAttention):
            super()._init_weights(module)  # their own resets write past `nn.init`, or have another name
        elif hasattr(module, "reset_parameters"):
            module.reset_parameters()  # type: ignore[operator]

    def save_pretrained(
        self, save_directory: str | os.PathLike, is_main_process: bool = True, state_dict: Any = None, **kwargs: Any
    ) -> None:
        """Also write a checksum of each tensor into `config.json`, and the engine's plan if the model has one."""
        self.drop_stale_calibration()
        tensors = self.state_dict() if state_dict is None else state_dict
        plan = derive_saved_plan(self, tensors) if is_main_process else None
        with self.config.attach_for_saving({name: compute_checksum(tensor) for name, tensor in tensors.items()}, plan):
            super().save_pretrained(save_directory, is_main_process, state_dict, **kwargs)

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        """Also verify the checksums. Weights are not memory-mapped, so a write to the file cannot change them."""
        source, given_config = pretrained_model_name_or_path, kwargs.get("config")
        has_own_config = source is not None and (
            given_config is None or getattr(given_config, "name_or_path", "") == str(source)
        )
        with torch.inference_mode(False):  # an inference tensor cannot be trained, and has no version to show a change
            loaded = super().from_pretrained(source, *args, **{"disable_mmap": True} | kwargs)
        model = loaded[0] if isinstance(loaded, tuple) else loaded
        checksums, model.config.weight_checksums = model.config.weight_checksums, None
        if has_own_config:
            verify_weights(source, model.state_dict(), checksums or {})
            tokenizer_path = Path(source, kwargs.get("subfolder") or "", "tokenizer.json")
            verify_tokenizer(tokenizer_path, model.config.tokenizer_checksum)
        model._calibrated_weights = None  # loading may have moved the model before its weights were in place
        model.drop_stale_calibration()
        return loaded

    @classmethod
    def register_for_auto_class(cls, auto_class: Any = None) -> None:
        """Do nothing: the config writes the module that `trust_remote_code` needs."""
