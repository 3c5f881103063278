"""What fxfarm does in place of the features that PyTorch 2.11 cannot support."""

import fxfarm
import pytest
import torch
from fxfarm import releases, reporting
from support.custom_passes import compiled, last_report
from torch.testing import assert_close

only_2_11 = pytest.mark.skipif(not releases.IS_2_11, reason="needs PyTorch 2.11")


@pytest.mark.parametrize("tracer", ["native", "client"])
def test_the_gradient_at_a_bound_of_clamp_is_that_of_this_release(tracer):
    def function(x, low, high):
        return x.clamp(0, 1) + 2 * x.clamp(low, high) + 4 * x.clamp_min(low) + 8 * x.clamp_max(high)

    every_order = torch.cartesian_prod(*[torch.arange(3.0)] * 3)
    args = [each.clone().requires_grad_() for each in every_order.t()]
    runs = compiled(function, tracer=tracer), function
    assert_close(*(torch.autograd.grad(run(*args).sum(), args) for run in runs))


@only_2_11
def test_frozen_warns_and_follows_the_weights(monkeypatch):
    monkeypatch.setattr(reporting, "_warned", set())
    model, x = torch.nn.Linear(32, 32), torch.randn(8, 32)
    run = compiled(model, frozen=True)
    with torch.no_grad():
        with pytest.warns(fxfarm.FxfarmWarning, match="frozen has no effect"):
            run(x)
        model.weight.data.mul_(2)
        assert_close(run(x), model(x))


@only_2_11
def test_aot_compile_says_what_it_needs():
    with (
        torch._dynamo.config.patch(enable_aot_compile=True),
        pytest.raises(fxfarm.UnsupportedError, match="needs PyTorch"),
    ):
        compiled(lambda x: x.sin(), fullgraph=True).aot_compile(((torch.ones(2),), {}))


@only_2_11
def test_the_report_says_why_dynamo_ran():
    compiled(lambda x: x.sin())(torch.ones(2))
    assert "has not checked what Dynamo reads in PyTorch 2.11" in last_report().traced_because
