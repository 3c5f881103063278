"""The steps of PyTorch's optimizers: traced natively, all kernels, cached, and equal to eager's."""

import fxfarm
import pytest
import torch
from torch import optim
from torch.optim.swa_utils import get_ema_multi_avg_fn

pytestmark = pytest.mark.filterwarnings("ignore:.*lr_scheduler.step")

NATIVE = {"tracer": "native"}
# RAdam rectifies from the sixth on.
STEPS = 7
OPTIMIZERS = {
    optim.SGD: {"momentum": 0.9, "nesterov": True},
    optim.Adam: {"amsgrad": True},
    optim.AdamW: {},
    optim.RMSprop: {"momentum": 0.9, "centered": True},
    optim.Adagrad: {"lr_decay": 0.1},
    optim.Adadelta: {},
    optim.Adamax: {},
    optim.NAdam: {},
    # With any backend, PyTorch computes the rectification in float32, which loses digits for a beta near 1.
    optim.RAdam: {"betas": (0.9, 0.9)},
}


def compiled(function, **options):
    return torch.compile(function, backend="fxfarm", options=NATIVE | options)


def new_weights():
    torch.manual_seed(0)
    kernel = torch.randn(2, 3, 2, 2).to(memory_format=torch.channels_last)
    return [torch.nn.Parameter(each) for each in (torch.randn(5), kernel)]


def trained(prepare, kind, foreach, rate):
    """The weights and the optimizer's state. A scheduler changes a rate that is a tensor."""
    weights = new_weights()
    optimizer = kind(weights, lr=rate, weight_decay=0.1, maximize=True, foreach=foreach, **OPTIMIZERS[kind])
    step = prepare(optimizer.step)
    scheduler = optim.lr_scheduler.ExponentialLR(optimizer, 0.8 if torch.is_tensor(rate) else 1)
    for _ in range(STEPS):
        for weight in weights:
            weight.grad = torch.randn_like(weight)
        step()
        scheduler.step()
    return weights, optimizer.state_dict()["state"]


@pytest.mark.parametrize("foreach", [False, True])
@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_a_step(kind, foreach):
    def rate():
        # On the CPU, Adam refuses a tensor together with `foreach`.
        return 0.1 if foreach and issubclass(kind, optim.Adam) else torch.tensor(0.1)

    known, breaks = len(fxfarm.reports()), torch._dynamo.utils.counters["graph_break"]
    breaks.clear()
    got, want = (trained(prepare, kind, foreach, rate()) for prepare in (compiled, lambda step: step))
    torch.testing.assert_close(got, want)
    # PyTorch breaks the graph around a step on purpose. Any other break would leave a part of it to eager.
    assert [reason for reason in breaks if "graph_break()" not in reason] == []
    reports = fxfarm.reports()[known:]
    # SGD's first step makes its momentum.
    assert [(each.tracer, each.aten_calls) for each in reports] == [("native", {})] * (2 if kind is optim.SGD else 1)


def test_a_step_is_cached_and_has_the_kernels_of_the_clients_tracer():
    def report_of(**options):
        torch.compiler.reset()
        trained(lambda step: compiled(step, **options), optim.Adam, True, 0.05)
        return fxfarm.reports()[-1]

    native, again, client = report_of(), report_of(), report_of(tracer="client")
    assert (native.cache, again.cache, client.tracer) == ("miss", "hit", "client")
    assert (client.kernels_built, client.kernels_reused) == (0, native.kernels_built + native.kernels_reused)


@pytest.mark.parametrize("foreach", [False, True])
def test_clipping_and_averaging(foreach):
    def run(prepare):
        weights = new_weights()
        averages = [torch.randn_like(weight) for weight in weights]
        for weight in weights:
            weight.grad = torch.randn_like(weight)

        def step():
            get_ema_multi_avg_fn(0.9)(averages, weights, None)
            return torch.nn.utils.clip_grad_norm_(weights, 0.5, foreach=foreach)

        return prepare(step)(), averages, [weight.grad for weight in weights]

    known = len(fxfarm.reports())
    torch.testing.assert_close(run(compiled), run(lambda step: step))
    assert [each.tracer for each in fxfarm.reports()[known:]] == ["native"]
