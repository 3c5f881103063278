"""Each decomposition and its gradient against eager. The cases of a group share one graph, to keep the test quick."""

import fxfarm
import pytest
import torch
import torch.nn.functional as F

# Each takes x of size [3, 4, 5, 6], w of size [4] and v of size [6].
GROUPS = {
    "arithmetic": [
        lambda x, w, v: torch.rsub(x, v, alpha=2) + (3 - x),
        lambda x, w, v: (x.abs() + 1).reciprocal(),
        *[lambda x, w, v, p=p: (x.abs() + 0.5) ** p for p in (0, 1, 2, 3, 4, 0.5, -1)],
        lambda x, w, v: (x.detach().abs() + 0.5) ** -0.5 * v,
        lambda x, w, v: torch.addcmul(x, x, v, value=0.5),
        lambda x, w, v: torch.addcdiv(x, x, v.abs() + 1, value=-2),
        lambda x, w, v: torch.lerp(x, v, 0.3) + torch.lerp(x, v, x.sigmoid()),
        lambda x, w, v: x.clamp(-0.5, 0.5) + x.clamp_min(0.25) + x.clamp_max(-0.25),
        lambda x, w, v: x.clamp(v - 1, v + 1),
        lambda x, w, v: x.masked_fill((x > 0).logical_xor(v < 0).logical_or(x.isnan()).logical_not(), -3),
        lambda x, w, v: x.masked_fill(x.logical_and(v > 0) | x.isinf(), w[0]),
    ],
    "activations": [
        *[lambda x, w, v, f=f: f(x * 4) for f in (F.relu, F.relu6, F.gelu, F.silu, F.hardsigmoid, F.hardswish, F.selu)],
        lambda x, w, v: F.threshold(x, 0.25, -2),
        lambda x, w, v: F.leaky_relu(x, 0.2),
        lambda x, w, v: F.gelu(x, approximate="tanh"),
        lambda x, w, v: F.elu(x * 2, 0.5, inplace=True),
        lambda x, w, v: F.softplus(x, beta=2, threshold=1),
        lambda x, w, v: F.mish(x.detach()) * v,
        lambda x, w, v: x.sigmoid() + x.tanh(),
    ],
    "reductions": [
        lambda x, w, v: x.sum() + x.mean() + x.max() + x.min(),
        lambda x, w, v: x.mean((0, -1), keepdim=True),
        lambda x, w, v: x * (x > 0).any() * (x > -1).all(1, keepdim=True) * (x > 1).any(0) * (x > -9).all(),
        lambda x, w, v: x.var(1) + x.std(1, correction=0),
        lambda x, w, v: sum(torch.var_mean(x, (1, 2))),
        *[lambda x, w, v, p=p: torch.linalg.vector_norm(x, p, 2) for p in (1, 2)],
        lambda x, w, v: x.softmax(-1) + x.softmax(1),
        lambda x, w, v: x.log_softmax(2),
        *[lambda x, w, v, r=r: F.mse_loss(x, v.expand_as(x), reduction=r) for r in ("none", "mean", "sum")],
        *[
            lambda x, w, v, r=r: F.cross_entropy(x[0, 0], torch.arange(5), ignore_index=2, reduction=r)
            for r in ("none", "mean", "sum")
        ],
    ],
    "normalisations": [
        lambda x, w, v: F.layer_norm(x, (6,), v, -v),
        lambda x, w, v: F.layer_norm(x, (5, 6)),
        lambda x, w, v: F.rms_norm(x, (6,), v, eps=1e-5),
        lambda x, w, v: F.group_norm(x, 2, w, -w),
        lambda x, w, v: F.group_norm(x, 4),
        lambda x, w, v: F.batch_norm(x, None, None, w, -w, training=True),
        lambda x, w, v: F.batch_norm(x, w.detach(), w.detach().abs() + 1, w, -w),
        lambda x, w, v: (
            F.batch_norm(x, m := w.detach() * 2, s := w.detach().abs(), training=True) + (m * s).view(4, 1, 1)
        ),
    ],
    "movements": [
        lambda x, w, v: x[:, 1::2, 3] * 2,
        *[
            lambda x, w, v, p=p: (
                F.embedding(torch.arange(8).view(2, 4).t() % 3, x[0, 0], padding_idx=p).transpose(0, 1) * v
            )
            for p in (None, 1)
        ],
        lambda x, w, v: torch.stack([x, -x], 2),
        lambda x, w, v: x.repeat(2, 1, 2, 1, 3),
        lambda x, w, v: x.tril(-1) + 2 * x.triu(2),
        lambda x, w, v: x.contiguous().roll((1, -2), (1, 3)),
    ],
}
# How far results may be from eager's, relative to the largest of them.
TOLERANCES = {torch.float64: 1e-12, torch.float32: 5e-6, torch.bfloat16: 4e-2}


def run(function, inputs, dtype):
    inputs = [x.detach().to(dtype).requires_grad_() for x in inputs]
    outputs = function(*inputs)
    weights = [torch.arange(y.numel()).remainder(5).sub(1).view(y.shape).to(dtype) for y in outputs]
    return outputs, torch.autograd.grad(outputs, inputs, weights, allow_unused=True, materialize_grads=True)


@pytest.mark.parametrize("group", GROUPS)
@pytest.mark.parametrize(
    ("dtype", "layout", "dynamic"),
    [
        (torch.float32, torch.contiguous_format, False),
        (torch.float64, torch.channels_last, True),
        (torch.bfloat16, torch.contiguous_format, False),
    ],
    ids=["float32", "float64-channels-last-dynamic", "bfloat16"],
)
def test_decompositions_match_eager(group, dtype, layout, dynamic):
    def function(x, w, v):
        return [case(x, w, v) for case in GROUPS[group]]

    inputs = [torch.randn(3, 4, 5, 6).contiguous(memory_format=layout), torch.randn(4), torch.randn(6)]
    inputs = [x.to(dtype) for x in inputs]

    def compiled(x, w, v):
        if dynamic:
            torch._dynamo.maybe_mark_dynamic(x, 0)
        return torch.compile(function, backend="fxfarm", fullgraph=True)(x, w, v)

    outputs, gradients = run(compiled, inputs, dtype)
    expected_outputs, expected_gradients = run(function, inputs, dtype)

    for index, (got, expected) in enumerate(
        zip([*outputs, *gradients], [*expected_outputs, *expected_gradients], strict=True)
    ):
        limit = TOLERANCES[dtype] * expected.abs().max().item()
        torch.testing.assert_close(got, expected, rtol=0, atol=limit, msg=lambda text, i=index: f"result {i}: {text}")
    assert [y.stride() for y in outputs] == [y.stride() for y in expected_outputs]
    # The statistics that batch norm does not save in evaluation mode are empty tensors, which need no kernel.
    left = set(fxfarm.reports()[-1].aten_calls) - {"aten.full.default"}
    if dtype == torch.bfloat16:  # With `alpha`, only eager's own loop rounds the short rows of a half type as it does.
        left -= {"aten.sub.Tensor"}
    scatters = ["embedding_dense_backward"] if dtype == torch.bfloat16 else ["index_add", "index_add_"]
    assert left <= {f"aten.{name}.default" for name in scatters if group == "movements"}
