"""Python numbers and 0-d tensors beside bfloat16 and float16: rounded where eager rounds them, and nowhere else."""

import pytest
import torch
import torch.nn.functional as F
from support.eager import assert_like_eager, compile_afresh
from torch.utils._pytree import tree_leaves

NUMBER = 0.7001
# A multiple of eager's widest loop, since its loop for the rest rounds otherwise.
LENGTH = 768

# Each takes two tensors and a number that no half type holds. In the first group, a 0-d tensor may stand for it.
OPERANDS = {
    "add": lambda x, y, s: x + s,
    "radd": lambda x, y, s: s + x,
    "torch.add": lambda x, y, s: torch.add(s, x),
    "sub": lambda x, y, s: x - s,
    "rsub": lambda x, y, s: s - x,
    "torch.sub": lambda x, y, s: torch.sub(s, x),
    "torch.rsub": lambda x, y, s: torch.rsub(x, s),
    "mul": lambda x, y, s: x * s,
    "rmul": lambda x, y, s: s * x,
    "torch.mul": lambda x, y, s: torch.mul(s, x),
    "div": lambda x, y, s: x / s,
    "rdiv": lambda x, y, s: s / x,
    "torch.div": lambda x, y, s: torch.div(s, x),
    "floordiv": lambda x, y, s: x.detach() // s,
    "rfloordiv": lambda x, y, s: s // x.detach(),
    "trunc": lambda x, y, s: torch.div(x, s, rounding_mode="trunc"),
    "floor": lambda x, y, s: torch.div(x, s, rounding_mode="floor"),
    "mod": lambda x, y, s: x % s,
    "rmod": lambda x, y, s: s % x.detach(),
    "fmod": lambda x, y, s: x.fmod(s),
    "compare": lambda x, y, s: (x == s, x != s, x < s, x <= s, x > s, x >= s, s < x),
    "clamp": lambda x, y, s: x.clamp(-s, s),
    "clamp_min": lambda x, y, s: x.clamp_min(s),
    "clamp_max": lambda x, y, s: x.clamp_max(s),
    "where": lambda x, y, s: torch.where(y > 0, x, s),
    "masked_fill": lambda x, y, s: x.masked_fill(y > 0, s),
    "fill": lambda x, y, s: (x * 1).fill_(s) + y,
    "lerp": lambda x, y, s: torch.lerp(x, y, s),
    "in place": lambda x, y, s: (x * 1).mul_(s).add_(s).div_(s).sub_(s),
    "rpow": lambda x, y, s: s**x,
    "pow": lambda x, y, s: x.abs() ** s,
}
PARAMETERS = {
    "add alpha": lambda x, y, s: torch.add(x, y, alpha=s),
    "add alpha number": lambda x, y, s: torch.add(x, 0.3, alpha=s),
    "add alpha to few": lambda x, y, s: torch.add(x[-20:], y[-20:], alpha=s),
    "sub alpha": lambda x, y, s: torch.sub(x, y, alpha=s),
    "rsub alpha": lambda x, y, s: torch.rsub(x, y, alpha=s),
    "rsub alpha number": lambda x, y, s: torch.rsub(x, 0.3, alpha=s),
    "addcmul": lambda x, y, s: torch.addcmul(x, x, y, value=s),
    "addcdiv": lambda x, y, s: x.addcdiv(x, y, value=s),
    "full": lambda x, y, s: x * torch.full_like(x, s),
    "pad": lambda x, y, s: F.pad(x, (1, 1), value=s),
    "threshold": lambda x, y, s: F.threshold(x, s, -s),
    "hardtanh": lambda x, y, s: F.hardtanh(x, -s, s),
    "hardshrink": lambda x, y, s: F.hardshrink(x, s),
    "softshrink": lambda x, y, s: F.softshrink(x, s),
    "leaky_relu": lambda x, y, s: F.leaky_relu(x, s),
    "rrelu": lambda x, y, s: F.rrelu(x, s / 2, s),
    "elu": lambda x, y, s: F.elu(x, s),
    "celu": lambda x, y, s: F.celu(x, s),
    "softplus": lambda x, y, s: F.softplus(x, s, s * s),
    "hardswish": lambda x, y, s: F.hardswish(x),
    "hardsigmoid": lambda x, y, s: F.hardsigmoid(x),
    "sigmoid": lambda x, y, s: x.sigmoid(),
    "tanh": lambda x, y, s: x.tanh(),
    **{f"power {p}": lambda x, y, s, p=p: x**p for p in (2, 3, 4, -1, -2, 0.5, -0.5)},
    **{
        f.__name__: lambda x, y, s, f=f: f(x)
        for f in (
            torch.deg2rad,
            torch.rad2deg,
            torch.exp2,
            torch.log2,
            torch.log10,
            torch.erfc,
            torch.erfinv,
            torch.sinc,
            torch.rsqrt,
            torch.sqrt,
            torch.reciprocal,
        )
    },
    "logit": lambda x, y, s: torch.logit(x, s / 8),
    "nan_to_num": lambda x, y, s: torch.nan_to_num(x.log(), s),
    "copysign": lambda x, y, s: torch.copysign(x, s),
    "isclose": lambda x, y, s: torch.isclose(x, y, s, s),
    "mean": lambda x, y, s: x.view(-1, 3).mean(1),
    "var": lambda x, y, s: x.view(-1, 6).var(1, correction=s),
    "normalize": lambda x, y, s: F.normalize(x.view(-1, 1), eps=s),
    "pairwise_distance": lambda x, y, s: F.pairwise_distance(x.view(-1, 1), y.view(-1, 1), eps=s),
    **{f"mse_loss {r}": lambda x, y, s, r=r: F.mse_loss(x, y, reduction=r) for r in ("none", "mean")},
    "huber_loss": lambda x, y, s: F.huber_loss(x, y, reduction="none", delta=s),
    "smooth_l1_loss": lambda x, y, s: F.smooth_l1_loss(x, y, reduction="none", beta=s),
    "hinge_embedding_loss": lambda x, y, s: F.hinge_embedding_loss(x, y.detach().sign(), s, reduction="none"),
    "margin_ranking_loss": lambda x, y, s: F.margin_ranking_loss(x, y, y.detach().sign(), s, reduction="none"),
    "index_add": lambda x, y, s: x.index_add(0, torch.arange(len(x)), y, alpha=s),
    "dropout": lambda x, y, s: F.dropout(x, s / 4),
    "dropout1d": lambda x, y, s: F.dropout1d(x.view(-1, 4), s / 4),
    "alpha_dropout": lambda x, y, s: F.alpha_dropout(x, s / 4, True),
}


def on_lists(x, y, s):
    x, y = [x.detach()], [y.detach()]
    scaled = torch._foreach_mul(x, s), torch._foreach_div(x, s), torch._foreach_addcmul(x, x, y, s)
    return *scaled, torch._foreach_add(x, s), torch._foreach_sub(x, y, alpha=s)


# These have a fused multiply-add or an elementary function, which now and then tips a rounding.
INEXACT = {"lerp", "elu", "celu", "softplus", "sigmoid", "tanh", "rsqrt", "var", "power 4", "power -0.5"}
INEXACT |= {"erfc", "erfinv", "exp2", "sinc", "rpow"}
MOST_TIPPED = 0.02


def results_of(function, cases, dtype, number):
    """By case, its outputs and the gradients of its two tensors."""
    x, y, tangent = torch.randn(3, LENGTH, generator=torch.Generator().manual_seed(0)) * 2
    around = NUMBER * (1 + torch.arange(-32, 32) / 2048)
    x[:131] = torch.cat([around, -around, torch.tensor([0.0, -0.0, 3.0])])
    leaves = [[each.to(dtype).requires_grad_() for each in (x, y)] for _ in cases]
    torch.manual_seed(0)
    outputs = function(leaves, number)
    roots = [out for out in tree_leaves(outputs) if out.requires_grad]
    torch.autograd.backward(roots, [tangent.repeat(2)[: out.numel()].view(out.shape).to(out.dtype) for out in roots])
    return {
        name: [*tree_leaves(out), *(leaf.grad for leaf in pair if leaf.grad is not None)]
        for name, out, pair in zip(cases, outputs, leaves, strict=True)
    }


@pytest.mark.parametrize(
    ("cases", "number", "tracer", "dtype", "dynamic"),
    [
        (OPERANDS | PARAMETERS | {"foreach": on_lists}, NUMBER, "native", torch.bfloat16, False),
        (OPERANDS | PARAMETERS | {"foreach": on_lists}, NUMBER, "client", torch.float16, False),
        (OPERANDS, torch.tensor(NUMBER), "native", torch.float16, False),
        ({name: OPERANDS[name] for name in list(OPERANDS)[:13]}, NUMBER, "native", torch.bfloat16, True),
    ],
    ids=["native", "client", "0-d", "symbolic"],
)
def test_numbers_are_rounded_where_eager_rounds_them(cases, number, tracer, dtype, dynamic):
    def function(leaves, number):
        return [case(x, y, number) for case, (x, y) in zip(cases.values(), leaves, strict=True)]

    compiled = compile_afresh(function, options={"tracer": tracer}, dynamic=dynamic)
    got, want = (results_of(each, cases, dtype, number) for each in (compiled, function))
    differing = {
        name: max(
            float((~a.isclose(b, 0, 0, equal_nan=True)).double().mean())
            for a, b in zip(got[name], want[name], strict=True)
        )
        for name in cases
    }
    assert {name: share for name, share in differing.items() if share > MOST_TIPPED * (name in INEXACT)} == {}


@pytest.mark.parametrize("tracer", ["auto", "client"])
@pytest.mark.parametrize("size", [2, 40])
def test_a_factor_of_zero_hides_a_nan_where_it_does_in_eager(tracer, size):
    def function(c, a, b):
        products = [(torch.addmm, c, a, b), (torch.baddbmm, c, a.expand(2, -1, -1), b.expand(2, -1, -1))]
        if tracer == "client":
            products += [(torch.addmv, c[0], a, b[0]), (torch.addr, c, a[0], b[0]), (torch.addbmm, c, a[None], b[None])]
        factors = (1, 0), (0, 1), (0, 0), (2, 1e-60), (1e-60, 2)
        return [op(*args, beta=beta, alpha=alpha) for op, *args in products for beta, alpha in factors]

    c, a, b = (torch.randint(-3, 4, (size, size)).float() for _ in range(3))
    c[0, 1], a[0, 0], b[1, 0] = torch.nan, torch.nan, torch.inf
    assert_like_eager(function, *(x.requires_grad_() for x in (c, a, b)), options={"tracer": tracer})


@pytest.mark.parametrize("tracer", ["native", "client"])
def test_no_algebra_loses_a_nan_an_infinity_or_a_sign(tracer):
    def function(x):
        zeros, ones = torch.zeros_like(x), torch.ones_like(x)
        return [
            *(x * 0, x * -0.0, x * zeros, 0 / x, x / x, x - x, x + 0, x + 0.0, x + -0.0, x - 0, x - -0.0, 0 - x),
            *(x + zeros, x + -zeros, zeros - x, x * ones, x * -1, x**0, x**1, x.add(x, alpha=0), x.sub(0.0, alpha=-1)),
            *(
                torch.addcmul(ones, x, x, value=0),
                x.lerp(ones, 0),
                x.lerp(ones, 1),
                x[:, None].sum(1),
                F.dropout(x, 1.0),
            ),
            *(torch.where(x > 0, 0.0, -0.0), x * 0.0 * -0.0, torch.cat([zeros, -zeros]), F.pad(x, (1, 1), value=-0.0)),
        ]

    x = torch.tensor([0.0, -0.0, torch.inf, -torch.inf, torch.nan, 1.0, -2.0, 3e38])
    assert_like_eager(function, x, exact=True, options={"tracer": tracer})
