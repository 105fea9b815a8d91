"""The workloads that the GPU benchmark times, and the search for each baseline's fastest settings."""

import copy
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import torch
from timing import Timer
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers
from torch import nn
from torch_baselines import predict_batches, tokenize_texts
from training_epochs import create_dataset, run_recipe_epoch, run_stock_epoch, sample_batches
from transformers import DistilBertConfig, DistilBertForSequenceClassification

from hybridtc import TextClassifier
from hybridtc.data.corpus import Corpus
from hybridtc.inference.batching import batch_by_length
from hybridtc.models.predictor import GPU_BATCH_TOKENS, get_default_device
from hybridtc.text.batch_tokenizer import BatchTokenizer
from hybridtc.text.packed_ids import PackedTokenIds
from hybridtc.training.dataset import TokenizedDataset
from hybridtc.training.recipe import Recipe
from hybridtc.training.seeding import fork_random_state

DTYPES = {"fp32": torch.float32, "tf32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
SAMPLE_BATCH_COUNT = 50
HEAD_MODULE_NAMES = ("head", "pre_classifier", "classifier")

# Takes `timer` and `use_sample`, runs inside `timer`, and returns the row count.
# With `use_sample`, a training workload runs only `SAMPLE_BATCH_COUNT` batches.
type Workload = Callable[[Timer, bool], int]


class Settings(NamedTuple):
    precision: str  # a key of `DTYPES`
    batch_size: int  # padded tokens in prediction, rows in training


class GpuCandidate(NamedTuple):
    name: str
    settings: Settings
    run: Workload
    flop_count: float  # per row
    trials: Sequence[dict] = ()  # from `search_settings`


class Baseline(NamedTuple):
    """A model of stock layers and its search space. The search starts from the first value of each sequence."""

    name: str
    model: nn.Module
    tokenizer: Tokenizer
    precisions: Sequence[str]
    token_budgets: Sequence[int]
    batch_sizes: Sequence[int]


@contextmanager
def set_matmul_precision(precision: str) -> Iterator[None]:
    """Allow TF32 in cuBLAS unless `precision` is "fp32". PyTorch allows it in cuDNN by default."""
    previous = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest" if precision == "fp32" else "high")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(previous)


def create_transformer(config: DistilBertConfig, texts: Sequence[str]) -> tuple[nn.Module, Tokenizer]:
    """Return a model with random weights, and an uncased WordPiece tokenizer trained on `texts`."""
    tokenizer = Tokenizer(models.WordPiece(unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    special_tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
    trainer = trainers.WordPieceTrainer(
        vocab_size=config.vocab_size, special_tokens=special_tokens, show_progress=False
    )
    tokenizer.train_from_iterator(texts, trainer)
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    tokenizer.enable_truncation(config.max_position_embeddings)
    with torch.device(get_default_device()):
        return DistilBertForSequenceClassification(config), tokenizer


def count_flops(model: nn.Module, token_ids: PackedTokenIds) -> float:
    """Return the mean floating-point operations of a forward pass per text: two per token and per weight.

    The embedding, the classification head, padding and the attention products are not counted.
    """
    weight_count = sum(
        parameter.numel()
        for name, module in model.named_modules()
        if isinstance(module, nn.Linear | nn.Conv1d | nn.RNNBase) and not name.startswith(HEAD_MODULE_NAMES)
        for parameter in module.parameters()
        if parameter.dim() > 1
    )
    return 2 * weight_count * float(token_ids.lengths.mean())


def truncate_texts(token_ids: PackedTokenIds, max_length: int | None) -> PackedTokenIds:
    sequences = [sequence[:max_length] for sequence in np.split(token_ids.ids, token_ids.offsets[1:-1])]
    return PackedTokenIds.concatenate(sequences, [len(sequence) for sequence in sequences])


def measure_rate(run: Workload, timer: Timer, use_sample: bool) -> float:
    """Return the throughput of `run` in rows per second."""
    return run(timer, use_sample) / timer.seconds


def search_settings(
    run: Callable[[Settings, Timer, bool], int], precisions: Sequence[str], batch_sizes: Sequence[int]
) -> tuple[Settings, list[dict]]:
    """Return the fastest settings and all trials: every precision at `batch_sizes[0]`, then every batch size."""
    trials = []

    @cache
    def run_trial(settings: Settings) -> float:
        # The first run is the warm-up, in which cuDNN builds a plan for each shape.
        rate = max(measure_rate(partial(run, settings), Timer(), use_sample=True) for _ in range(2))
        trials.append({**settings._asdict(), "rate": round(rate)})
        return rate

    fastest = max((Settings(precision, batch_sizes[0]) for precision in precisions), key=run_trial)
    fastest = max((fastest._replace(batch_size=batch_size) for batch_size in batch_sizes), key=run_trial)
    return fastest, trials


def run_baseline_prediction(
    baseline: Baseline, tokenize: Callable[[], PackedTokenIds], settings: Settings, timer: Timer, use_sample: bool
) -> int:
    model = copy.deepcopy(baseline.model).to(get_default_device(), DTYPES[settings.precision]).eval()
    with set_matmul_precision(settings.precision), timer:
        token_ids = tokenize()
        return len(predict_batches(model, token_ids, batch_by_length(token_ids.lengths, settings.batch_size)))


def create_prediction_candidates(
    baseline: Baseline, classifier: TextClassifier | None, texts: list[str]
) -> list[GpuCandidate]:
    """Return candidates that predict labels from raw `texts`: `classifier`, if given, and the tuned `baseline`."""
    tokenize = partial(tokenize_texts, baseline.tokenizer, texts)
    token_ids = tokenize()
    flop_count = count_flops(baseline.model, token_ids)
    settings, trials = search_settings(
        partial(run_baseline_prediction, baseline, lambda: token_ids), baseline.precisions, baseline.token_budgets
    )
    run_baseline = partial(run_baseline_prediction, baseline, tokenize, settings)
    baseline_candidate = GpuCandidate(baseline.name, settings, run_baseline, flop_count, trials)
    if classifier is None:
        return [baseline_candidate]

    def run_classifier(timer: Timer, use_sample: bool) -> int:
        with timer:
            return len(classifier.predict(texts))

    run_with_batch_tokenizer = partial(
        run_baseline_prediction,
        baseline,
        partial(BatchTokenizer.from_tokenizer(classifier.tokenizer_), texts),
        settings,
    )
    return [
        GpuCandidate("hybridtc", Settings("fp32", GPU_BATCH_TOKENS), run_classifier, flop_count),
        baseline_candidate,
        GpuCandidate(f"{baseline.name}, our tokenizer", settings, run_with_batch_tokenizer, flop_count),
    ]


def get_recipe(classifier: TextClassifier) -> Recipe:
    return Recipe(**{field.name: classifier.model_.config.recipe[field.name] for field in dataclasses.fields(Recipe)})


def create_training_candidates(
    baseline: Baseline, classifier: TextClassifier | None, corpus: Corpus, max_length: int | None
) -> list[GpuCandidate]:
    """Return candidates that train on texts truncated to `max_length`: `classifier`, if given, and `baseline`."""
    token_ids = truncate_texts(tokenize_texts(baseline.tokenizer, list(corpus.texts)), max_length)
    dataset = create_dataset(token_ids, corpus, np.arange(len(corpus)))
    flop_count = 3 * count_flops(baseline.model, token_ids)  # the backward pass costs two forward passes

    def select_batches(batch_size: int, use_sample: bool) -> TokenizedDataset:
        batches = sample_batches(token_ids.lengths, batch_size, SAMPLE_BATCH_COUNT if use_sample else None)
        # Longest first, so that the first step allocates all the device memory, as with `LengthGroupedSampler`.
        return dataclasses.replace(dataset, rows=batches[::-1].ravel())

    def run_baseline(settings: Settings, timer: Timer, use_sample: bool) -> int:
        subset = select_batches(settings.batch_size, use_sample)
        mixed_precision = {name: settings.precision == name for name in ("bf16", "fp16")}
        with set_matmul_precision(settings.precision):
            model = copy.deepcopy(baseline.model).to(get_default_device())
            run_stock_epoch(model, subset, timer, settings.batch_size, **mixed_precision)
        return len(subset)

    def search_baseline(name: str, batch_sizes: Sequence[int]) -> GpuCandidate:
        settings, trials = search_settings(run_baseline, baseline.precisions, batch_sizes)
        return GpuCandidate(name, settings, partial(run_baseline, settings), flop_count, trials)

    fastest_baseline = search_baseline(f"{baseline.name}, fastest batch", baseline.batch_sizes)
    if classifier is None:
        return [fastest_baseline]

    def run_recipe(recipe: Recipe, timer: Timer, use_sample: bool) -> int:
        subset = select_batches(recipe.batch_size, use_sample)
        with fork_random_state(0):  # as in `fit`, which makes cuDNN deterministic
            run_recipe_epoch(classifier.model_, recipe, subset, timer)
        return len(subset)

    recipe = get_recipe(classifier)
    settings = Settings("fp32", recipe.batch_size)
    single_pass_recipe = dataclasses.replace(recipe, adversarial=0.0)
    candidates = [GpuCandidate("hybridtc", settings, partial(run_recipe, single_pass_recipe), flop_count)]
    if recipe.adversarial:
        candidates.append(GpuCandidate("hybridtc, adversarial", settings, partial(run_recipe, recipe), 2 * flop_count))
    return [*candidates, search_baseline(f"{baseline.name}, same batch", [recipe.batch_size]), fastest_baseline]
