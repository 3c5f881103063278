"""What the native tracer has no rule for goes to the client's, and the report says why."""

import re

import pytest
import torch
import torch.nn.functional as F
from support.eager import assert_like_eager, compile_afresh


@pytest.mark.parametrize(
    ("function", "named"),
    [
        (lambda x: x.sin().lgamma(), "method.lgamma"),
        (lambda x: torch.round(x, decimals=1), "decimals=1"),
        (
            lambda x: F.embedding_bag(x.argsort(1) % 3, x, mode="max"),
            "the gradient of torch.nn.functional.embedding_bag",
        ),
        (lambda x: F.binary_cross_entropy_with_logits(x, x.sigmoid()), "binary_cross_entropy_with_logits"),
        (lambda x: x.norm(0.5), "the gradient of method.norm"),
        (lambda x: x.to(torch.complex64).abs(), "complex64"),
        (lambda x: torch._neg_view(x) + 1, "torch._neg_view"),
        (lambda x: F.mse_loss(x, x.sin(), size_average=False), "mse_loss"),
        (lambda x: x.detach().clamp(torch.tensor(-0.5), 0.5), "one bound is a tensor"),
        (lambda x: x.sin().gt_(0), "ends the history"),
        (lambda x: torch._foreach_maximum([x], 0.5), "an operand needs a gradient"),
        (lambda x: torch.native_group_norm(x, None, None, 3, 4, 1, 2, 1e-5)[1], "its statistics"),
    ],
    ids=[
        "op",
        "keyword",
        "gradient",
        "one operand's gradient",
        "argument of a gradient",
        "dtype",
        "view",
        "False for None",
        "mixed bounds",
        "comparison in place",
        "gradient of a list",
        "gradient of a further result",
    ],
)
def test_a_call_without_a_rule(function, named):
    x = torch.randn(3, 4, requires_grad=True)
    (report,) = assert_like_eager(function, x)
    assert report.tracer == "client"
    assert named in report.declined
    with pytest.raises(Exception, match=re.escape(named)):
        compile_afresh(function, options={"tracer": "native", "strict": False})(x)


def test_a_state_without_a_rule():
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.FLASH_ATTENTION):
        (report,) = assert_like_eager(lambda q: F.scaled_dot_product_attention(q, q, q), torch.randn(1, 2, 3, 8))
    assert report.tracer == "client"
    assert "math_attention" in report.declined


def test_written_inputs_that_share_memory():
    def make_args():
        whole = torch.arange(6.0)
        return whole[:4], whole[2:]

    (report,) = assert_like_eager(lambda a, b: a.add_(1) * b, make_args=make_args)
    assert report.tracer == "client"
    assert "shares memory" in report.declined
