"""Trains a small model on several ranks, and prints who compiled what.

FXFARM_URL=tcp://farm:7450 torchrun --standalone --nproc-per-node 2 examples/ranks.py [data|sharded|tensor]
"""

import argparse

import fxfarm
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.down(nn.functional.gelu(self.up(x)))


def parallelise(model: nn.Sequential, kind: str) -> nn.Module:
    mesh = dist.init_device_mesh("cpu", (dist.get_world_size(),))
    if kind == "data":
        return torch.compile(nn.parallel.DistributedDataParallel(model), backend="fxfarm")
    for block in model:
        if kind == "tensor":
            parallelize_module(block, mesh, {"up": ColwiseParallel(), "down": RowwiseParallel()})
        block.forward = torch.compile(block.forward, backend="fxfarm")
        if kind == "sharded":
            fully_shard(block, mesh=mesh)
    return fully_shard(model, mesh=mesh) if kind == "sharded" else model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["data", "sharded", "tensor"], nargs="?", default="data")
    kind = parser.parse_args().kind
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    model = parallelise(nn.Sequential(Block(32), Block(32)), kind)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    # With tensor parallelism all ranks work on the same batch.
    torch.manual_seed(0 if kind == "tensor" else dist.get_rank())
    batch, losses = torch.randn(16, 32, requires_grad=True), []
    for _ in range(5):
        optimizer.zero_grad()
        loss = model(batch).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    compiles = ", ".join(f"{report.cache} on the {report.compiled_by}" for report in fxfarm.reports())
    print(f"rank {dist.get_rank()}: loss {losses[0]:.3f} -> {losses[-1]:.3f}; {compiles}\n", end="")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
