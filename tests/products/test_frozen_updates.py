"""The option `frozen` follows every update of a weight, and prepares nothing again without one."""

import copy
import os
import threading

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

X = torch.linspace(-1, 1, 2 * 16 * 8 * 8).view(2, 16, 8, 8)


def network():
    return nn.Sequential(nn.Conv2d(16, 16, 3), nn.BatchNorm2d(16), nn.Flatten(2), nn.Linear(36, 40)).eval()


def frozen(model):
    return torch.compile(model, backend="fxfarm", options={"frozen": True})


@torch.no_grad()
def is_prepared_by_a_call(compiled):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        compiled(X)
    return any(event.name == "aten::rsqrt" for event in profile.events())


@torch.no_grad()
def prepares(compiled, model):
    """The first call does not tell, since Dynamo runs the same ops."""
    compiled(X)
    model[1].running_var.add_(1)
    return is_prepared_by_a_call(compiled)


@torch.no_grad()
def assert_follows(compiled, model, update):
    """Twice, since the first update ends the watch that saw it."""
    for _ in range(2):
        compiled(X)
        before = compiled(X)
        update()
        got, want = compiled(X), model(X)
        assert not torch.allclose(before, want, atol=1e-3), "the update changed nothing"
        torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-4)


def optimizer(kind, **settings):
    def step(model):
        for weight in model.parameters():
            weight.grad = torch.ones_like(weight)
        kind(model.parameters(), lr=0.1, **settings).step()

    return step


def statistics(model):
    model[1].train()(X * 3)
    model.eval()


def compiled_statistics(model):
    torch.compile(model[1].train(), backend="fxfarm")(X * 3)
    model.eval()


def new_data(model):
    model[0].weight.data = torch.randn_like(model[0].weight)


def swapped(model):
    torch.utils.swap_tensors(model[3].weight, nn.Parameter(torch.randn(40, 36)))


def through_numpy(model):
    model[3].weight.detach().numpy()[39, 35] += 1


def through_dlpack(model):
    np.from_dlpack(model[0].weight.detach())[0] += 1


def moving_average(model):
    get_ema_multi_avg_fn(0.5)([weight.data for weight in model.parameters()], list(network().parameters()), None)


def storage_freed_and_refilled(model):
    storage = model[3].weight.untyped_storage()
    storage.resize_(0)
    storage.resize_(40 * 36 * 4)
    storage.copy_(torch.randn(40, 36).untyped_storage())


def after_a_lazy_clone(model):
    clone, old = torch._lazy_clone(model[3].weight), model[3].weight.clone()
    model[3].weight.data.add_(1)
    assert torch.equal(clone, old)


def in_another_thread(model):
    thread = threading.Thread(target=lambda: model[0].weight.data.add_(0.1))
    thread.start()
    thread.join()


UPDATES = {
    "fused AdamW": optimizer(torch.optim.AdamW, fused=True),
    "fused SGD": optimizer(torch.optim.SGD, fused=True),
    "fused Adagrad": optimizer(torch.optim.Adagrad, fused=True),
    "foreach Adam": optimizer(torch.optim.Adam, foreach=True),
    "data": lambda model: model[3].weight.data[5, 7].add_(1),
    "detach": lambda model: model[1].running_var.detach().mul_(2),
    "out": lambda model: torch.randn(16, out=model[0].bias.data),
    "signs": lambda model: model[3].weight.data.neg_(),
    "load_state_dict": lambda model: model.load_state_dict(network().state_dict()),
    "load_state_dict with assign": lambda model: model.load_state_dict(network().state_dict(), assign=True),
    "vector_to_parameters": lambda model: nn.utils.vector_to_parameters(torch.randn(9999) / 9, model.parameters()),
}
UPDATES |= {update.__name__: update for update in (statistics, compiled_statistics, new_data, through_numpy)}
UPDATES |= {update.__name__: update for update in (through_dlpack, moving_average, storage_freed_and_refilled)}
UPDATES |= {update.__name__: update for update in (after_a_lazy_clone, in_another_thread)}


def test_every_kind_of_update():
    model = network()
    assert prepares(frozen(model), model)
    for name, update in UPDATES.items():
        model = network()
        compiled = frozen(model)
        try:
            assert_follows(compiled, model, lambda: update(model))  # noqa: B023
        except AssertionError as error:
            raise AssertionError(f"after {name}: {error}") from None
        assert not is_prepared_by_a_call(compiled), name


def test_swapped_tensors():
    with torch.no_grad():
        frozen(network())(X)  # PyTorch refuses to swap a tensor that Dynamo has traced.
    model = network()
    assert_follows(frozen(model), model, lambda: swapped(model))


def test_inference_tensors():
    with torch.inference_mode():
        model = network()
        compiled = frozen(model)
        assert prepares(compiled, model)
        assert_follows(compiled, model, lambda: model.load_state_dict(network().state_dict()))
        assert_follows(compiled, model, lambda: model[1].running_mean.add_(1))


def test_two_graphs_of_one_weight_both_notice():
    model = network()
    whole, head = (
        frozen(model),
        torch.compile(lambda x: model[1](model[0](x)), backend="fxfarm", options={"frozen": True}),
    )

    def update():
        model[0].weight.data.add_(0.1)
        torch.testing.assert_close(head(X), model[:2](X), rtol=1e-4, atol=1e-4)

    assert_follows(whole, model, update)


def test_a_collective():
    group = dist.ProcessGroupGloo(dist.HashStore(), 0, 1, _loopback())
    model = network()
    assert_follows(frozen(model), model, lambda: group.allgather([[model[0].bias.data]], [torch.randn(16)]).wait())


def _loopback():
    options = dist.ProcessGroupGloo._Options()
    options._devices = [dist.ProcessGroupGloo.create_device(hostname="127.0.0.1")]
    return options


def shown_by_numpy(model):
    array = model[0].weight.detach().numpy()
    return lambda: np.add(array, 0.1, out=array)


def borrowed_from_numpy(model):
    array = model[0].weight.detach().numpy().copy()
    model[0].weight.data = torch.from_numpy(array)
    return lambda: np.add(array, 0.1, out=array)


def shared_with_a_process(model):
    weight = model[0].weight.share_memory_()

    def update():
        if (child := os.fork()) == 0:
            weight.detach().numpy()[0] += 1
            os._exit(0)
        os.waitpid(child, 0)

    return update


@pytest.mark.parametrize("expose", [shown_by_numpy, borrowed_from_numpy, shared_with_a_process])
@pytest.mark.parametrize("before_compiling", [True, False])
def test_memory_that_others_can_write_to(expose, before_compiling):
    model = network()
    compiled = frozen(model)
    if not before_compiling:
        assert prepares(compiled, model)
    assert_follows(compiled, model, expose(model))


def test_an_old_address_needs_a_new_request():
    model = network()
    array = np.from_dlpack(model[0].weight.detach())

    def update():
        array[0] += 1
        model[0].weight.data_ptr()

    assert_follows(frozen(model), model, update)


def test_a_weight_that_cannot_be_watched_is_not_prepared():
    model = network().share_memory()
    assert not prepares(frozen(model), model)


def test_loaded_weights_are_prepared(tmp_path):
    torch.save(network(), tmp_path / "model.pt")
    model = torch.load(tmp_path / "model.pt", weights_only=False)
    assert prepares(frozen(model), model)


def test_looking_at_weights_neither_moves_them_nor_prepares_them_again():
    model = network()
    address = model[0].weight.data_ptr()
    compiled = frozen(model)
    assert prepares(compiled, model)
    model(X).sum().backward()
    copy.deepcopy(model)
    model[3].weight.detach().numpy().sum()
    assert model[0].weight.data_ptr() == address
    assert not is_prepared_by_a_call(compiled)
