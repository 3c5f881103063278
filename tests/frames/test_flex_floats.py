"""A score function of `flex_attention` captures a parameter, and a float that Dynamo would make symbolic."""

import pytest
import torch
from support.custom_passes import compiled, fresh_tag, last_report
from torch.nn.attention.flex_attention import flex_attention
from torch.testing import assert_close


def only_inside(x, bias, factor):
    return flex_attention(x, x, x, lambda score, _b, _h, _query, key: score * factor + bias[key])


def also_before(x, bias, factor):
    return only_inside(x, bias, factor * 2 / 2)


@pytest.mark.parametrize(("function", "dynamic"), [(only_inside, True), (also_before, None)])
def test_the_parameter_gets_its_gradient(function, dynamic):
    x, bias, tag = torch.randn(1, 2, 8, 16), torch.randn(8, requires_grad=True), fresh_tag()
    for factors in ((0.5, 0.25), (0.25, 2.0)):
        torch.compiler.reset()
        run = compiled(function, dynamic, fullgraph=True, cache_tag=tag)
        for factor in factors:
            got, want = run(x, bias, factor), (x @ x.mT / 4 * factor + bias).softmax(-1) @ x
            assert last_report().compiled_by == "embedded"
            assert_close(got, want)
            assert_close(
                *(torch.autograd.grad(each.square().sum(), bias) for each in (got, want)), atol=1e-4, rtol=1e-4
            )
