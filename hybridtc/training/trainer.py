"""A `Trainer` with sparse embedding updates, adversarial training and length-grouped batches."""

import math
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor, nn
from torch.utils.data import DataLoader
from transformers import PrinterCallback, Trainer, TrainerControl, TrainingArguments
from transformers.trainer_utils import seed_worker

from hybridtc.errors import HybridtcError, summarize_error
from hybridtc.evaluation.metrics import compute_ranking_score
from hybridtc.models.base import TextModel
from hybridtc.models.inputs import supports_kernels
from hybridtc.models.predictor import compute_logits
from hybridtc.ops.threads import use_kernel_threads
from hybridtc.training.dataset import Collator, EpochSampler, TokenizedDataset
from hybridtc.training.optimizer import SparseRowAdamW
from hybridtc.training.recipe import Recipe

SELECTION_METRIC = "eval_merit"  # selects the best checkpoint, and is a key in `trainer_state.json`
_ADVERSARIAL_REFERENCE_DIM = 100  # the embedding dimension at which `Recipe.adversarial` is the perturbation's norm


class RecipeTrainer(Trainer):
    """Train `model` with the settings of `recipe` that `TrainingArguments` cannot express."""

    control: TrainerControl

    def __init__(
        self,
        model: TextModel,
        args: TrainingArguments,
        recipe: Recipe,
        train_dataset: TokenizedDataset,
        validation: TokenizedDataset | None,
    ) -> None:
        super().__init__(model, args, Collator(train_dataset, args.device, recipe.crop), train_dataset, validation)
        self.remove_callback(PrinterCallback)
        self.recipe = recipe

    def train(self, *args: Any, **kwargs: Any) -> Any:
        embedding = self.model.embedding
        uses_kernels = supports_kernels(embedding.weight) and self.accelerator.mixed_precision == "no"
        embedding.sparse = uses_kernels and self.recipe.embedding_learning_rate is not None
        try:
            with use_kernel_threads() if uses_kernels and self.model.reads_packed else nullcontext():
                return super().train(*args, **kwargs)
        except (OSError, RuntimeError, SafetensorError) as error:  # a full disk, in Python, torch and safetensors
            if not self._is_saving_checkpoint():
                raise
            raise HybridtcError(
                f"A checkpoint cannot be written in {self.args.output_dir} ({summarize_error(error)}): "
                "check that the directory exists and that its disk has free space."
            ) from error
        finally:
            embedding.sparse = False  # other trainers require dense gradients

    def _is_saving_checkpoint(self) -> bool:
        # `Trainer` logs, evaluates and saves in that order, and clears each flag after its action.
        return self.control.should_save and not (self.control.should_log or self.control.should_evaluate)

    def get_train_dataloader(self) -> DataLoader:
        """Return the data loader that `Trainer` would build, but with an `EpochSampler`."""
        args, dataset = self.args, self.train_dataset
        uses_padding = args.device.type != "cpu" or not self.model.reads_packed
        sampler = EpochSampler(
            row_count=len(dataset),
            seed=args.seed if args.data_seed is None else args.data_seed,
            batch_size=args.train_batch_size * args.world_size,
            lengths=dataset.texts.lengths[dataset.rows] if uses_padding else None,
            pool_size=dataset.pool_size,
        )
        # Unlike `args.train_batch_size`, this reflects a reduction by `auto_find_batch_size`.
        batch_size = self.get_total_train_batch_size(args) // (args.gradient_accumulation_steps * args.world_size)
        data_loader = DataLoader(
            dataset,
            batch_size,
            sampler=sampler,
            collate_fn=self.data_collator,
            drop_last=args.dataloader_drop_last,
            pin_memory=args.dataloader_pin_memory,
            num_workers=args.dataloader_num_workers,
            worker_init_fn=partial(seed_worker, num_workers=args.dataloader_num_workers, rank=args.process_index),
            persistent_workers=args.dataloader_persistent_workers,
            multiprocessing_context=args.dataloader_multiprocessing_context,
            prefetch_factor=args.dataloader_prefetch_factor,
            in_order=args.dataloader_in_order,
        )
        return self.accelerator.prepare(data_loader)

    def create_optimizer(self, model: nn.Module | None = None) -> torch.optim.Optimizer:
        if self.recipe.embedding_learning_rate is None:
            return super().create_optimizer(model)
        args, embedding_weight = self.args, self.model.embedding.weight
        parameters = [parameter for parameter in self.model.parameters() if parameter is not embedding_weight]
        parameter_groups = [
            {"params": [p for p in parameters if p.dim() > 1], "weight_decay": args.weight_decay},
            {"params": [p for p in parameters if p.dim() <= 1]},
            {"params": [embedding_weight], "lr": self.recipe.embedding_learning_rate, "betas": (0.0, args.adam_beta2)},
        ]
        betas = args.adam_beta1, args.adam_beta2
        # accelerate later replaces `self.optimizer` with a wrapper.
        self.optimizer = self._sparse_optimizer = SparseRowAdamW(
            parameter_groups, args.learning_rate, betas, args.adam_epsilon, weight_decay=0.0, fused=True
        )
        return self.optimizer

    def training_step(self, model: nn.Module, inputs: dict[str, Any], num_items_in_batch: Any = None) -> Tensor:
        loss = super().training_step(model, inputs, num_items_in_batch)
        if self.recipe.adversarial and self.state.global_step % self.recipe.adversarial_interval == 0:
            self._accumulate_adversarial_gradients(model, inputs, num_items_in_batch)
        embedding_weight = self.model.embedding.weight
        if embedding_weight.grad.is_sparse and self.accelerator.sync_gradients:
            # The gradient is already reduced across ranks. It bypasses clipping, which rejects sparse tensors.
            self._sparse_optimizer.row_gradient = embedding_weight.grad
            embedding_weight.grad = None
        return loss

    def _accumulate_adversarial_gradients(
        self, model: nn.Module, inputs: dict[str, Any], num_items_in_batch: Any
    ) -> None:
        """Repeat the forward and backward passes with each token's embedding perturbed along its gradient."""
        embedding_weight = self.model.embedding.weight
        if embedding_weight.grad.is_sparse:
            sparse_gradient = embedding_weight.grad.coalesce()
            rows, gradient = sparse_gradient.indices()[0], sparse_gradient.values()
        else:
            rows, gradient = ..., embedding_weight.grad
        original_vectors = embedding_weight.data[rows].clone()
        epsilon = self.recipe.adversarial * math.sqrt(embedding_weight.shape[1] / _ADVERSARIAL_REFERENCE_DIM)
        # After a float16 overflow the gradient is not finite, and the gradient scaler skips the step.
        direction = nn.functional.normalize(gradient, eps=1e-20).nan_to_num_(0.0, 0.0, 0.0)
        embedding_weight.data[rows] = original_vectors + epsilon * direction
        super().training_step(model, inputs, num_items_in_batch)
        embedding_weight.data[rows] = original_vectors

    def evaluate(self, *_: Any, **__: Any) -> dict[str, float]:
        """Score the whole validation set on every rank, with the inference code, so that all select the same epoch."""
        logits = compute_logits(self.model.eval(), self.eval_dataset.gather_texts())
        score = compute_ranking_score(logits, self.eval_dataset.gather_targets())
        # The bonus grows to one standard error at the last epoch, so that noise does not select an early checkpoint.
        standard_error = math.sqrt(max(score * (1 - score), 0.01) / len(logits))
        epoch_bonus = standard_error * self.state.epoch / self.args.num_train_epochs
        metrics = {"eval_score": score, SELECTION_METRIC: score + epoch_bonus}
        self.log(metrics)
        self.control = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics

    def floating_point_ops(self, inputs: Any) -> int:
        return 0  # the default estimate assumes a transformer, and iterates over all parameters at every step
