"""``DistributedDataParallel`` over Gloo."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from time import perf_counter

import torch
from mpi4py import MPI

from ..distributed_jobs import enough
from ..models import Batch, Rule
from .training import Parameters, trainer


class _Loss(torch.nn.Module):
    def __init__(self, loss: Callable[..., torch.Tensor], parameters: Parameters) -> None:
        super().__init__()
        self.loss = loss
        self.named = {
            k: p if isinstance(p, torch.nn.Parameter) else torch.nn.Parameter(p) for k, p in parameters.items()
        }
        self.registered = torch.nn.ParameterList(self.named.values())

    def forward(self, *batch: torch.Tensor) -> torch.Tensor:
        return self.loss(self.named, *batch)


def step_ends(
    loss: Callable[..., torch.Tensor], parameters: Parameters, rule: Rule, batch: Batch, seconds: float, folder: Path
) -> list[float]:
    world, module, ends = MPI.COMM_WORLD, _Loss(loss, parameters), []
    torch.distributed.init_process_group("gloo", (folder / "store").as_uri(), rank=world.rank, world_size=world.size)
    parallel = torch.nn.parallel.DistributedDataParallel(module, gradient_as_bucket_view=True, static_graph=True)
    program = trainer(lambda _, *tensors: parallel(*tensors), module.named, rule)
    while not world.bcast(enough(ends, seconds)):
        program.step(*batch)
        ends.append(perf_counter())
    torch.distributed.destroy_process_group()
    return ends
