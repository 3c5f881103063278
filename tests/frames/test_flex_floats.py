"""A score function of `flex_attention` captures a parameter, and a float that Dynamo would make symbolic."""

import pytest
import torch
from support.custom_passes import compiled, last_report
from torch.nn.attention.flex_attention import flex_attention
from torch.testing import assert_close


def attend(x, bias, factor):
    return flex_attention(x, x, x, lambda score, _b, _h, _query, key: score * factor + bias[key])


def written_out(x, bias, factor):
    return (x @ x.mT / 4 * factor + bias).softmax(-1) @ x


def read_first_inside(attend, x, bias, factor):
    return attend(x, bias, factor) * factor


def read_before(attend, x, bias, factor):
    return attend(x, bias, factor * 2)


@pytest.mark.parametrize(("function", "dynamic"), [(read_first_inside, True), (read_before, None)])
def test_the_parameter_gets_its_gradient(function, dynamic):
    x, bias = torch.randn(1, 2, 8, 16), torch.randn(8, requires_grad=True)
    run = compiled(function, dynamic, fullgraph=True)
    for factor in (0.5, 0.25) if dynamic else (0.5, 0.25, 0.125):
        got, want = run(attend, x, bias, factor), function(written_out, x, bias, factor)
        assert last_report().compiled_by == "embedded"
        assert_close(got, want)
        assert_close(*(torch.autograd.grad(it.square().sum(), bias) for it in (got, want)), atol=1e-4, rtol=1e-4)
