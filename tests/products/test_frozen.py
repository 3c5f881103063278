"""The option `frozen`: work on parameters is done once, and is never stale."""

import pytest
import torch
from support.accuracy import assert_as_accurate_as_eager as check
from torch import nn


@pytest.fixture(autouse=True)
def inference():
    with torch.no_grad():
        yield


def network():
    layers = nn.Sequential(
        *(nn.Conv2d(3, 40, 3, padding=1), nn.BatchNorm2d(40), nn.ReLU()),
        *(nn.Conv2d(40, 40, 3, groups=40, bias=False), nn.BatchNorm2d(40, affine=False), nn.ReLU6()),
        *(nn.Conv2d(40, 70, 1, bias=False), nn.BatchNorm2d(70)),
        *(nn.Flatten(2), nn.Linear(49, 21)),
    )
    for tensor in layers.state_dict().values():
        if tensor.dim() == 1:
            tensor.uniform_(0.5, 1.5)
    return layers.eval()


def frozen(function):
    return torch.compile(function, backend="fxfarm", options={"frozen": True})


def aten_ops_of_a_call(function, x):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        function(x)
    return {event.name for event in profile.events()}


def test_batch_norm_is_folded_and_weights_are_packed_in_the_first_call_only():
    model, x = network(), torch.randn(2, 3, 9, 9)
    compiled = frozen(model)
    preparing = {"aten::rsqrt", "aten::constant_pad_nd"}
    assert preparing <= aten_ops_of_a_call(compiled, x)
    assert not preparing & aten_ops_of_a_call(compiled, x)
    check(model, x, compiled=compiled)


@pytest.mark.parametrize(
    ("sizes", "padding", "bias", "dynamic"),
    [((1, 64, 8, 10), 1, False, False), ((2, 70, 7, 13), (2, 0), True, False), ((3, 64, 9, 6), 1, True, True)],
)
def test_three_by_three_convolutions_use_winograd(sizes, padding, bias, dynamic):
    first = nn.Conv2d(sizes[1], 75, 3, padding=padding, bias=bias)
    model, x = nn.Sequential(first, nn.ReLU(), nn.Conv2d(75, 64, 3, padding=1)), torch.randn(sizes)
    if dynamic:
        torch._dynamo.mark_dynamic(x, 0)
    compiled = frozen(model)
    assert not check(model, x, compiled=compiled)
    assert any("winograd" in name for name in aten_ops_of_a_call(compiled, x))
    if dynamic:
        check(model, torch.randn(5, *sizes[1:]), compiled=compiled)
    x[0, 3, 4, 5] = torch.nan
    assert torch.equal(compiled(x).isnan(), model(x).isnan())


def test_a_batch_of_frozen_matrices():
    weights = nn.Parameter(torch.randn(3, 50, 37))
    x = torch.randn(3, 20, 50)
    torch.testing.assert_close(frozen(lambda x: x @ weights)(x), x @ weights)


def test_new_weights_and_other_modules_are_prepared_again():
    first, second, x = network(), network(), torch.randn(2, 3, 9, 9)
    compiled = frozen(first)
    compiled(x)
    check(second, x, compiled=frozen(second))
    first.load_state_dict(network().state_dict())
    check(first, x, compiled=compiled)


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(20, 20))
        self.register_buffer("calls", torch.zeros(20, 20))

    def forward(self, x):
        self.calls += 1
        return x @ self.calls.sqrt(), self.weight @ self.weight, torch.rand_like(self.weight) + x @ self.weight.tanh()


def test_mutated_buffers_random_numbers_and_outputs_are_not_constants():
    ours, theirs, x = Stateful(), Stateful(), torch.randn(20, 20)
    theirs.load_state_dict(ours.state_dict())
    compiled = frozen(ours)
    for seed in range(3):
        torch.manual_seed(seed)
        results = compiled(x)
        torch.manual_seed(seed)
        torch.testing.assert_close(results, theirs(x), rtol=1e-4, atol=1e-4)
        results[1].zero_()


def test_training_is_as_without_the_option():
    with torch.enable_grad():
        check(network(), torch.randn(2, 3, 9, 9), frozen=True)
