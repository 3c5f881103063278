"""Random ops give eager's numbers and leave the generator as eager does, on every layout and for extreme parameters."""

import fxfarm
import pytest
import torch
import torch.nn.functional as F
from support.eager import assert_like_eager, compile_afresh

aten = torch.ops.aten

# From a tensor of [2, 4, 6, 10].
LAYOUTS = {
    "contiguous": lambda x: x,
    "gaps": lambda x: x[..., ::2],
    "short rows": lambda x: x[..., :7],
    "one column": lambda x: x.view(-1, 10)[:, 3],
    "transposed": lambda x: x.permute(3, 1, 0, 2),
    "transposed with gaps": lambda x: x[..., ::2].transpose(1, 3),
    "channels last": lambda x: x.permute(0, 3, 1, 2),
    "expanded": lambda x: x[:, :1].expand(2, 4, 6, 10),
    "few": lambda x: x[:1, :2, :2, ::4],
    "0-d": lambda x: x[0, 0, 0, 0],
    "empty": lambda x: x[:, :, :0],
}
IN_PLACE = [
    lambda x: x.normal_(),
    lambda x: x.normal_(3, 0),
    lambda x: x.add_(1).normal_(std=2.0),
    lambda x: aten.normal_.default(x, 1, 2),
    lambda x: x.uniform_(-2, 3),
    lambda x: x.uniform_(2, 2),
    lambda x: x.exponential_(2),
    *[lambda x, p=p: x.bernoulli_(p) for p in (0, 0.3, 1)],
    lambda x: aten.bernoulli_.float(x, 0.6),
    *[lambda x, p=p: F.dropout(x, p, inplace=True) for p in (0, 0.3, 1)],
]
IN_PLACE_BY_CLIENT = [
    lambda x: x.add_(1).unsqueeze(0).normal_(),
    torch.nn.init.normal_,
    lambda x: x.bernoulli_(x.sigmoid().contiguous()),
    lambda x: x.geometric_(0.3),
    lambda x: x.cauchy_(),
    lambda x: x.log_normal_(),
    lambda x: torch.dropout_(x, 0.3, True),
    lambda x: torch.alpha_dropout_(x, 0.3, True),
    lambda x: F.rrelu(x, training=True, inplace=True),
]
OUT_OF_PLACE = [
    *[lambda x, p=p: F.dropout(x, p) for p in (0, 0.1, 1)],
    *[lambda x, p=p: F.dropout2d(x, p) for p in (0.3, 1)],
    *[lambda x, p=p: F.alpha_dropout(x, p, True) for p in (0.3, 1)],
    lambda x: F.feature_alpha_dropout(x, 0.3, True),
    torch.rand_like,
    torch.randn_like,
    lambda x: torch.randint_like(x, 3, 50),
    lambda x: torch.randint(1, x.shape),
    lambda x: torch.randperm(x.numel()),
    lambda x: torch.normal(1, 0, x.shape),
    lambda x: x.detach().abs().clamp(max=1).bernoulli(),
]
OUT_OF_PLACE_BY_CLIENT = [
    lambda x: torch.normal(x, 0.5),
    lambda x: torch.normal(x, x.abs()).contiguous(),
    lambda x: torch.bernoulli(x.detach(), 0.3),
    lambda x: torch.poisson(x.abs()).contiguous(),
    lambda x: F.rrelu(x, training=True).contiguous(),
    lambda x: F.scaled_dot_product_attention(x, x, x, dropout_p=1.0).detach().abs().contiguous(),
]


def check(ops, layouts, tracer, *, dtype=torch.float32, requires_grad=False, keeps_results=True, dynamic=False):
    def function(*tensors):
        results = [op(x) for op, x in zip(ops * len(layouts), tensors, strict=True)]
        return results if keeps_results else tensors[0] + 1

    def make_args():
        tensors = [LAYOUTS[name](source.clone()).detach() for name in layouts for _ in ops]
        return [x.requires_grad_(requires_grad) for x in tensors]

    source = torch.randn(2, 4, 6, 10).to(dtype)
    assert_like_eager(function, make_args=make_args, exact=True, options={"tracer": tracer}, dynamic=dynamic)


def test_the_native_tracer_draws_in_place_as_eager_does():
    check(IN_PLACE, [name for name in LAYOUTS if name != "expanded"], "native")


def test_the_clients_tracer_draws_in_place_as_eager_does():
    check(IN_PLACE + IN_PLACE_BY_CLIENT, ["one column", "transposed with gaps", "channels last"], "client")


def test_the_native_tracer_draws_new_tensors_as_eager_does():
    layouts = ["contiguous", "transposed with gaps", "channels last", "expanded", "empty"]
    check(OUT_OF_PLACE, layouts, "native", dtype=torch.float16, requires_grad=True)


def test_the_clients_tracer_draws_new_tensors_as_eager_does():
    ops = OUT_OF_PLACE + OUT_OF_PLACE_BY_CLIENT
    check(ops, ["transposed with gaps", "expanded"], "client", dtype=torch.bfloat16, requires_grad=True)


@pytest.mark.parametrize("tracer", ["native", "client"])
def test_unused_draws_advance_the_generator(tracer):
    on_copies = [lambda x, op=op: op(x.clone()[..., ::2]) for op in IN_PLACE]
    check(on_copies + OUT_OF_PLACE, ["transposed"], tracer, dtype=torch.float64, keeps_results=False)


@pytest.mark.parametrize("tracer", ["native", "client"])
def test_draws_follow_the_layout_with_dynamic_shapes(tracer):
    check([lambda x: x.normal_(), lambda x: x.bernoulli_()], ["gaps", "transposed"], tracer, dynamic=True)


def test_a_draw_in_an_unused_branch_advances_the_generator():
    check(
        [lambda x: torch.cond(x.sum() > -999, torch.rand_like, torch.sin, (x,))],
        ["contiguous"],
        "client",
        keeps_results=False,
    )


def test_native_dropout_keeps_its_own_ways():
    ops = [lambda x, p=p: torch.native_dropout(x, p, True) for p in (0.1, 1)]
    check(ops, ["transposed"], "client", dtype=torch.bfloat16, requires_grad=True)


@torch._dynamo.config.patch(allow_rnn=True)
def test_dropout_between_recurrent_layers_is_not_left_out():
    network, x = torch.nn.GRU(3, 3, num_layers=2, dropout=0.5), torch.randn(4, 2, 3)
    torch.manual_seed(1)
    with pytest.warns(fxfarm.FxfarmWarning, match="dropout between its layers"):
        got = compile_afresh(lambda x: network(x), options={"strict": False})(x)
    torch.manual_seed(1)
    torch.testing.assert_close(got, network(x))
