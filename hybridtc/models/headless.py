"""The base models that `AutoModel` loads: each architecture without its head, shortcut and early exit.

They are derived from the architectures' classes, so plugins get one too, and their tensors have the same names.
"""

import copy
import functools
from typing import Any

from torch import Tensor, nn
from transformers.modeling_outputs import BaseModelOutputWithPooling

from hybridtc.models.base import TextModel
from hybridtc.models.config import TextModelConfig
from hybridtc.models.inputs import pad_inputs, validate_input_shapes
from hybridtc.models.outputs import expand_features, pool_features

_HEAD_MODULES = ("head", "shortcut", "early_exit")


class HeadlessModel(TextModel):
    """Overrides what an architecture's class does with the result of `encode`."""

    _keys_to_ignore_on_load_unexpected = [rf"^{name}\." for name in _HEAD_MODULES]  # noqa: RUF012

    def __init__(self, config: TextModelConfig) -> None:
        super().__init__(_remove_head_fields(config))

    def build_head(self, features: int) -> nn.Module:
        # sentence-transformers takes the output's dimension from this field of OPT's, or else from `hidden_size`.
        self.config.word_embed_proj_dim = features
        return nn.Identity()

    def forward(  # type: ignore[override]
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        offsets: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        return_dict: bool | None = None,
        output_hidden_states: bool | None = None,
        output_attentions: bool | None = None,
    ) -> BaseModelOutputWithPooling | tuple[Any, ...]:
        """Return each text's embedding as `pooler_output`, which is the mean of its `last_hidden_state`."""
        validate_input_shapes(input_ids, attention_mask, offsets, inputs_embeds)
        requested = self._get_requested_outputs(output_hidden_states, output_attentions)
        inputs = pad_inputs(input_ids, attention_mask, offsets, self.config, self.embedding, inputs_embeds)
        batch = inputs.to_batch(requested)
        encoded = self._encode_words(self._truncate_batch(batch))
        states = expand_features(encoded, inputs.is_present)
        output = BaseModelOutputWithPooling(
            states, pool_features(encoded), **requested.select((inputs.vectors, states), batch.attentions)
        )
        return output if (self.config.return_dict if return_dict is None else return_dict) else output.to_tuple()

    @property
    def base_model(self) -> TextModel:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _create_empty_model, (type(self).__bases__[1],), self.__getstate__()


@functools.cache
def get_headless_class(model_class: Any) -> type[HeadlessModel]:
    """Return the base model's class, such as `SaSgruModel` for `SaSgruForSequenceClassification`."""
    name = f"{model_class.__name__.removesuffix('ForSequenceClassification')}Model"
    return type(
        name,
        (HeadlessModel, model_class),
        {"__module__": model_class.__module__, "config_class": model_class.config_class},
    )


def _create_empty_model(model_class: Any) -> HeadlessModel:
    return object.__new__(get_headless_class(model_class))


def create_headless_view(model: TextModel) -> HeadlessModel:
    """Return a base model that shares the layers of `model`, so that freezing it leaves only the head to train."""
    view = _create_empty_model(type(model))
    view.__dict__ = {name: value for name, value in vars(model).items() if name != "forward"}  # Accelerate sets that
    view._modules = {name: module for name, module in model._modules.items() if name not in _HEAD_MODULES}
    view.head, view.shortcut, view.early_exit = nn.Identity(), None, None
    view.config, view._calibrated_weights = _remove_head_fields(model.config), None
    return view


def _remove_head_fields(config: TextModelConfig) -> TextModelConfig:
    config = copy.copy(config)
    config.shortcut_buckets = config.shortcut_features = config.first_stage_dim = 0
    config.calibration = config.target_mean = config.target_std = config.recipe = None
    return config
