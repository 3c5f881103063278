"""Data, sharded and tensor parallelism over gloo. Each rank compares with the same model run whole, eagerly."""

import copy
import os
from functools import partial
from unittest import mock

import fxfarm
import pytest
import torch
import torch.distributed as dist
from fxfarm.frames import shortcut
from support import processes
from support.custom_passes import compiled
from torch import nn
from torch.testing import assert_close


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(8, 16), nn.Linear(16, 8)
        self.gain = 1

    def forward(self, x):
        return x + self.down(self.up(x).tanh()) * self.gain


def check_step(parallelise, data_ranks, data_rank):
    torch.manual_seed(0)
    whole, batches = nn.Sequential(Block(), Block()), torch.randn(data_ranks, 4, 8)
    model = copy.deepcopy(whole)
    parallel = parallelise(model)
    got = parallel(batches[data_rank])
    got.square().mean().backward()
    whole(batches).square().mean().backward()
    assert_close(got, whole(batches[data_rank]))
    for own, other in zip(model.parameters(), whole.parameters(), strict=True):
        assert_close(own.grad.full_tensor() if hasattr(own.grad, "full_tensor") else own.grad, other.grad)


def split(model, mesh):
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

    return parallelize_module(model, mesh, {"*.up": ColwiseParallel(), "*.down": RowwiseParallel()})


def shard(model, mesh):
    from torch.distributed.fsdp import fully_shard

    for block in model:
        block.forward = compiled(block.forward, fullgraph=True)
        fully_shard(block, mesh=mesh)
    return fully_shard(model, mesh=mesh)


def data_parallel(rank, ranks):
    check_step(lambda model: compiled(nn.parallel.DistributedDataParallel(model)), ranks, rank)


def sharded(rank, ranks):
    check_step(lambda model: shard(model, dist.init_device_mesh("cpu", (ranks,))), ranks, rank)


def tensor_parallel(_, ranks):
    check_step(lambda model: compiled(split(model, dist.init_device_mesh("cpu", (ranks,))), fullgraph=True), 1, 0)


def by_inductor(_, ranks):
    """Products and collectives need no C++."""
    torch.manual_seed(0)
    model, x = nn.Sequential(Block()), torch.randn(4, 8)
    want = model[0].down(model[0].up(x)) - model[0].down.bias
    model[0].down.bias = None
    block = split(model, dist.init_device_mesh("cpu", (ranks,)))[0]
    with torch.no_grad():
        assert_close(compiled(lambda x: block.down(block.up(x)), compiler="inductor")(x), want)


def partly_compiled(_, ranks):
    """The gradient that reaches the compiled block is the result of a collective that has not been waited for."""
    torch.manual_seed(0)
    first, second, x = Block(), nn.Sequential(Block()), torch.randn(4, 8)
    want = torch.autograd.grad(second[0].up(first(x)).sum(), first.up.weight)
    split(second, dist.init_device_mesh("cpu", (ranks,)))
    assert_close(torch.autograd.grad(second[0].up(compiled(first)(x)).sum(), first.up.weight), want)


def both(rank, ranks):
    mesh = dist.init_device_mesh("cpu", (2, ranks // 2), mesh_dim_names=("data", "tensor"))
    check_step(lambda model: shard(split(model, mesh["tensor"]), mesh["data"]), 2, rank // 2)


def own_groups_and_constants(rank, ranks):
    from torch.distributed._functional_collectives import all_gather_single, all_reduce

    group = [dist.new_group([first, first + 1]) for first in range(0, ranks, 2)][rank // 2]

    def function(x):
        gathered = all_gather_single(x, 0, group)
        x.add_(100)
        return all_reduce(x * (dist.get_rank() + 1), "sum", group), gathered + 0

    pair = [rank - rank % 2, rank - rank % 2 + 1]
    reduced, gathered = compiled(function, fullgraph=True)(torch.full((2,), float(rank)))
    assert reduced.tolist() == [sum((each + 100) * (each + 1) for each in pair)] * 2
    assert gathered.tolist() == [each for each in pair for _ in range(2)]


def own_constants_by_inductor(rank, _):
    x = torch.randn(4, 4)
    run = compiled(lambda x: torch.addmm(x, x, x, alpha=dist.get_rank() + 2), compiler="inductor", fullgraph=True)
    assert_close(run(x), x + (rank + 2) * x @ x)


def own_place_in_a_bucket(rank, ranks):
    """Inductor writes the rank into the code that joins two gathers, although the graph lacks it."""
    from torch.distributed._functional_collectives import all_gather_single

    def function(*parts):
        return [all_gather_single(each, 0, dist.group.WORLD) for each in parts]

    run = compiled(function, compiler="inductor", fullgraph=True, bucket_all_gathers_fx="all")
    gathered = run(torch.full((1,), rank + 1.0), torch.full((1,), rank + 11.0))
    assert [each.tolist() for each in gathered] == [[start + each for each in range(ranks)] for start in (1, 11)]


def sharded_with_loss_and_logits(_, ranks):
    """FSDP hooks both results."""
    from torch.distributed.fsdp import fully_shard

    class Model(nn.Linear):
        def forward(self, x):
            logits = x @ self.weight
            return logits @ x, logits

    torch.manual_seed(0)
    whole, x = Model(4, 4, bias=False), torch.randn(4, 4)
    model = copy.deepcopy(whole)
    model.forward = compiled(model.forward, compiler="inductor", fullgraph=True)
    for each in (whole, fully_shard(model, mesh=dist.init_device_mesh("cpu", (ranks,)))):
        each(x)[0].sum().backward()
    assert_close(model.weight.grad.full_tensor(), whole.weight.grad)


def changed_in_training(rank, ranks):
    """By then DDP's guards pass by their shortcut. FSDP's never do."""
    made, make = [], shortcut.Shortcut

    def make_and_note(guards):
        made.append(make(guards))
        return made[-1]

    mesh = dist.init_device_mesh("cpu", (ranks,))
    for parallelise in (lambda model: compiled(nn.parallel.DistributedDataParallel(model)), partial(shard, mesh=mesh)):
        torch.manual_seed(0)
        whole = nn.Sequential(Block(), Block())
        model = copy.deepcopy(whole)
        parallel = parallelise(model)
        optimizers = [torch.optim.SGD(each.parameters(), lr=0.1) for each in (model, whole)]
        for step, batches in enumerate(torch.randn(10, ranks, 4, 8)):
            model[1].gain = whole[1].gain = 1 if step < 8 else -1
            with mock.patch.multiple(shortcut, _LEAST_BYTECODE=0, Shortcut=make_and_note):
                got, want = parallel(batches[rank]), whole(batches)
            assert_close(got, want[rank])
            for result, optimizer in zip((got, want), optimizers, strict=True):
                optimizer.zero_grad()
                result.square().mean().backward()
                optimizer.step()
    assert any(each.passes for each in made)


def run_rank(rank, ranks, folder, names):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=ranks)
    reports = {}
    for name in names:
        torch.compiler.reset()
        os.environ["FXFARM_CACHE_TAG"] = f"{folder} {name}"
        before = len(fxfarm.reports())
        globals()[name](rank, ranks)
        reports[name] = fxfarm.reports()[before:]
    dist.destroy_process_group()
    return reports


@pytest.mark.parametrize("ranks", [2, 4])
def test_ranks_match_eager_and_share_their_compiles(ranks, tmp_path):
    shared = ["data_parallel", "sharded", "tensor_parallel"]
    apart = ["own_groups_and_constants", "own_constants_by_inductor", "own_place_in_a_bucket"]
    inductors = ["by_inductor", "sharded_with_loss_and_logits", *apart[1:]]
    names = [*shared, apart[0], *(["both"] if ranks == 4 else ["partly_compiled", "changed_in_training", *inductors])]
    started = [processes.Process(run_rank, rank, ranks, tmp_path, names) for rank in range(ranks)]
    try:
        results = [each.result() for each in started]
    finally:
        for each in started:
            each.kill()
    for name in names:
        reports = [report for result in results for report in result[name]]
        assert all(result[name] for result in results)
        assert {report.compiled_by for report in reports} == {"inductor" if name in inductors else "embedded"}
        keys, misses = {report.key for report in reports}, sum(report.cache == "miss" for report in reports)
        if name in apart:
            assert len(keys) == misses == ranks, name
        elif name == "tensor_parallel":  # One rank may compile the forward graph, and another the backward graph.
            assert misses in (1, 2)
        elif name in (*shared, *inductors):
            assert misses == len(keys) == len({report.key for report in results[0][name]}), name
    runs = [run for result in results for run in result["tensor_parallel"][0].passes]
    assert any(run.name == "overlap_collectives" and run.changed for run in runs)
