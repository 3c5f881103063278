"""Compound ops and their gradients on flat, huge, tiny and shifted inputs: as near to the truth as eager is."""

import pytest
import torch
import torch.nn.functional as F
from support.eager import ERROR_FACTOR, compile_afresh

SHAPE = (3, 4, 37)


def by_channel(x):
    return torch.arange(1, 5, dtype=x.dtype) / 4


def by_column(x):
    return torch.arange(37, dtype=x.dtype) / 16 - 1


def with_running_statistics(x):
    mean, variance = by_channel(x), by_channel(x)
    return F.batch_norm(x, mean, variance, training=True), mean, variance


def as_image(x):
    return x.unsqueeze(-1).expand(*SHAPE, 2).contiguous(memory_format=torch.channels_last)


# Each takes two tensors of `SHAPE`.
NORMS = {
    "layer_norm": lambda x, y: F.layer_norm(x, (37,), by_column(x), by_column(x)),
    "layer_norm of all": lambda x, y: F.layer_norm(x, x.shape),
    "group_norm": lambda x, y: F.group_norm(x, 2, by_channel(x), by_channel(x)),
    "instance_norm": lambda x, y: F.instance_norm(x),
    "batch_norm": lambda x, y: with_running_statistics(x),
    "batch_norm of an image": lambda x, y: F.batch_norm(as_image(x), None, None, by_channel(x), training=True),
    "batch_norm with gaps": lambda x, y: F.batch_norm(x[..., ::2], None, None, training=True),
    "batch_norm of rows": lambda x, y: F.batch_norm(x.flatten(0, 1), None, None, training=True),
    "group_norm of an image": lambda x, y: F.group_norm(as_image(x), 2).contiguous(),
    "batch_norm in evaluation": lambda x, y: F.batch_norm(x, by_channel(x), by_channel(x), by_channel(x)),
    "rms_norm": lambda x, y: F.rms_norm(x, (37,), by_column(x), 1e-6),
    "weight_norm": lambda x, y: torch._weight_norm(x, y[:, :1, :1].contiguous(), 0),
    "var": lambda x, y: x.var(-1),
    "var of all": lambda x, y: x.var(correction=0),
    "std": lambda x, y: x.std(1),
    "std of all": lambda x, y: x.std(),
    "var_mean": lambda x, y: torch.var_mean(x, (0, 2)),
    "std_mean": lambda x, y: torch.std_mean(x, -1),
    "mean": lambda x, y: (x.mean(-1), x.mean()),
    **{f"norm {p}": lambda x, y, p=p: torch.linalg.vector_norm(x, p, -1) for p in (1, 2, 3, torch.inf)},
    "norm of all": lambda x, y: x.norm(),
    "normalize": lambda x, y: F.normalize(x, dim=-1),
    "cosine_similarity": lambda x, y: F.cosine_similarity(x, y, -1),
    "pairwise_distance": lambda x, y: F.pairwise_distance(x, y),
    "logsumexp": lambda x, y: x.logsumexp(-1),
    "softmax": lambda x, y: x.softmax(-1),
    "log_softmax": lambda x, y: x.log_softmax(1),
}
LOSSES = {
    "cross_entropy": lambda x, y: F.cross_entropy(x[0], torch.arange(4) * 3),
    "smoothed cross_entropy": lambda x, y: F.cross_entropy(x[0], torch.arange(4) * 3, label_smoothing=0.1),
    "soft cross_entropy": lambda x, y: F.cross_entropy(x, y.detach().softmax(1)),
    "mse_loss": lambda x, y: F.mse_loss(x, y),
    "l1_loss": lambda x, y: F.l1_loss(x, y),
    "huber_loss": lambda x, y: F.huber_loss(x, y),
    "binary_cross_entropy": lambda x, y: F.binary_cross_entropy_with_logits(x, y.detach().sigmoid()),
    "kl_div": lambda x, y: F.kl_div(x, y.detach().softmax(-1), reduction="sum"),
    "cosine_embedding_loss": lambda x, y: F.cosine_embedding_loss(x[0], y[0], torch.arange(4) % 2 * 2 - 1),
    "triplet_margin_loss": lambda x, y: F.triplet_margin_loss(x[0], x[1], y[0]),
    "multilabel_soft_margin_loss": lambda x, y: F.multilabel_soft_margin_loss(x[0], (y[0] > 0).to(x.dtype)),
}
_UNARY = (
    *(F.gelu, F.silu, F.mish, F.softplus, F.elu, F.selu, F.celu, F.hardswish, F.hardsigmoid, F.logsigmoid, F.softsign),
    *(F.tanhshrink, torch.sigmoid, torch.tanh, torch.reciprocal, torch.rsqrt, torch.sqrt, torch.exp, torch.expm1),
    *(torch.log, torch.log1p, torch.log2, torch.erf, torch.erfc, torch.asinh, torch.acosh, torch.atan, torch.sinc),
    *(torch.asin, torch.atanh, torch.deg2rad, torch.rad2deg),
)
POINTWISE = {
    **{f.__name__: lambda x, y, f=f: f(x) for f in _UNARY},
    **{f"power {p}": lambda x, y, p=p: x**p for p in (2, 3, 4, -1, -2, 0.5, -0.5)},
    **{f.__name__: lambda x, y, f=f: f(x, y) for f in (torch.div, torch.hypot, torch.atan2, torch.logaddexp)},
    "gelu by tanh": lambda x, y: F.gelu(x, approximate="tanh"),
    "glu": lambda x, y: F.glu(x, 1),
    "prelu": lambda x, y: F.prelu(x, by_channel(x) - 0.5),
    "power of a number": lambda x, y: 0.9**x,
    "addcmul": lambda x, y: torch.addcmul(x, x, y, value=1e-3),
    "addcdiv": lambda x, y: x.addcdiv(x, y, value=1e3),
    "lerp": lambda x, y: torch.lerp(x, y, 0.7),
    "copysign": lambda x, y: torch.copysign(x, y),
}


def extremes(dtype):
    """Pairs of tensors, by name."""
    info = torch.finfo(dtype)
    noise = torch.randn(2, *SHAPE, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    flat = torch.ones_like(noise)
    inputs = {
        "plain": noise,
        "zero": 0 * flat,
        "flat": flat * min(100000.1, info.max / 7),
        "flat and huge": flat * (info.max / 3),
        "flat and tiny": flat * (info.tiny * 3),
        "large": noise * 30,
        "squares just fit": noise * info.max**0.5 / 64,
        "squares sum to too much": noise * info.max**0.5 / 5,
        "squares overflow": noise * info.max**0.5 * 8,
        "huge": noise * (info.max / 16),
        "squares vanish": noise * info.tiny**0.5 / 4096,
        "tiny": noise * info.tiny * 16,
        "shifted": noise + 1 / (64 * info.eps),
    }
    return {name: both.to(dtype) for name, both in inputs.items()}


def results_of(function, cases, both):
    """By case, its outputs and the gradients of its two inputs."""
    leaves = [[x.clone().requires_grad_() for x in both] for _ in cases]
    outputs = [[*out] if isinstance(out, tuple) else [out] for out in function(leaves)]
    roots = [out for group in outputs for out in group if out.requires_grad]
    tangents = [(torch.arange(out.numel()) * 3 % 7 / 4 - 0.5).view(out.shape).to(out.dtype) for out in roots]
    torch.autograd.backward(roots, tangents)
    return {
        name: [each.detach().double() for each in (*group, *(x.grad for x in pair if x.grad is not None))]
        for name, group, pair in zip(cases, outputs, leaves, strict=True)
    }


def misses(ours, eager, truth, info):
    """Where ours is neither eager's value nor about as near to the truth. Where eager overflows, anything goes."""
    sound = eager.isfinite() & truth.isfinite()
    error, scale = (part.abs().where(sound, 0).max() for part in (eager - truth, truth))
    allowed = ERROR_FACTOR * float(max(error, info.eps * max(scale, info.tiny)))
    near = [
        torch.isclose(ours, other, rtol=ERROR_FACTOR * info.eps, atol=allowed, equal_nan=True)
        for other in (eager, truth)
    ]
    return ~(near[0] | near[1] | (truth.isfinite() & ~eager.isfinite()))


@pytest.mark.parametrize(
    ("tracer", "dtype", "dynamic"),
    [("native", torch.float32, True), ("native", torch.float16, False), ("client", torch.bfloat16, False)],
)
@torch._dynamo.config.patch(specialize_float=True)
def test_compound_ops_are_as_stable_as_eagers(tracer, dtype, dynamic):
    # The client's tracer has eager's own formulas for gradients, and shares the decompositions.
    cases = NORMS if tracer == "client" else NORMS | LOSSES | POINTWISE

    def function(leaves):
        return [case(x, y) for case, (x, y) in zip(cases.values(), leaves, strict=True)]

    compiled = compile_afresh(function, options={"tracer": tracer}, dynamic=dynamic)
    faults = []
    for kind, both in extremes(dtype).items():
        runs = [results_of(f, cases, x) for f, x in ((compiled, both), (function, both), (function, both.double()))]
        for name in cases:
            for k, (ours, eager, truth) in enumerate(zip(*(run[name] for run in runs), strict=True)):
                if (wrong := misses(ours, eager, truth, torch.finfo(dtype))).any():
                    values = [float(each[wrong][0]) for each in (ours, eager, truth)]
                    faults.append("{}, {}, result {}: {:g}, eager {:g}, truth {:g}".format(name, kind, k, *values))
    assert faults == []


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16])
@pytest.mark.parametrize("length", [7, 300_001])
def test_equal_elements_have_no_deviation(dtype, length):
    def function(x):
        return F.layer_norm(x, (length,)), F.batch_norm(x.t().contiguous(), None, None, training=True), x.std(1)

    levels = torch.tensor([[100000.1], [-0.3], [torch.finfo(dtype).max / 3]], dtype=dtype)
    assert [bool(y.any()) for y in compile_afresh(function)(levels.repeat(1, length))] == [False] * 3


def test_a_variance_beyond_float64_is_infinite():
    x = torch.tensor([1e308, -3e307, 7e306], dtype=torch.float64)
    assert compile_afresh(lambda x: x.var())(x) == x.var() == torch.inf
