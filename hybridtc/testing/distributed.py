"""The contract check for distributed training, which spawns two processes."""

import os
import tempfile
from datetime import timedelta
from multiprocessing.synchronize import Barrier
from pathlib import Path

import torch
from torch import distributed, multiprocessing
from torch.nn.parallel import DistributedDataParallel

from hybridtc.models.base import TextModel
from hybridtc.testing.model_tester import ModelTester, assert_close, make_labelled_batch, run_training_step

_WORLD_SIZE = 2
_TIMEOUT = timedelta(minutes=3)
# The text lengths of each training step, by rank.
_STEP_LENGTHS = (
    (range(10), range(3, 12)),
    ([0] * 8, range(8)),  # rank 0 has only empty texts
    ([4], range(9)),  # rank 0 has a batch size of 1
    (range(8), range(2, 10)),
)


def check_distributed_training(testers: list[ModelTester]) -> None:
    """Check that two `DistributedDataParallel` ranks have identical parameters and buffers after training."""
    with tempfile.TemporaryDirectory() as directory:
        models = [tester.create_model() for tester in testers]
        init_method = Path(directory, "rendezvous").as_uri()
        exit_barrier = multiprocessing.get_context("spawn").Barrier(_WORLD_SIZE)
        multiprocessing.spawn(_run_rank, (models, init_method, exit_barrier), nprocs=_WORLD_SIZE)


def _run_rank(rank: int, shared_models: list[TextModel], init_method: str, exit_barrier: Barrier) -> None:
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", init_method, _TIMEOUT, world_size=_WORLD_SIZE, rank=rank)
    torch.manual_seed(rank)
    for shared_model in shared_models:
        # `spawn` moves its arguments' tensors to shared memory, so each rank needs a new instance.
        model = type(shared_model)(shared_model.config).train()
        ddp_model = DistributedDataParallel(model)
        optimizer = torch.optim.Adam(model.parameters())
        for lengths_by_rank in _STEP_LENGTHS:
            run_training_step(ddp_model, optimizer, make_labelled_batch(*lengths_by_rank[rank]))
        for name, tensor in model.state_dict().items():
            expected = tensor.clone()
            distributed.broadcast(expected, src=0)
            assert_close(tensor, expected, 0, f"{model.config.model_type}: {name} differs between ranks 0 and {rank}.")
    exit_barrier.wait(timeout=_TIMEOUT.total_seconds())
    os._exit(0)  # Gloo's teardown occasionally deadlocks, and the process has no state to save
