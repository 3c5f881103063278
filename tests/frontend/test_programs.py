"""What both tracers must make of writes, aliases, modes, nested graphs and changing sizes."""

import copy
import functools

import fxfarm
import pytest
import torch
import torch.nn.functional as F
from support.eager import assert_like_eager, compare, compile_afresh
from torch import nn
from torch.utils.checkpoint import checkpoint


def leaf(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def apply(module, *args):
    return module(*args)


def assert_traced(tracer, function, *args, **settings):
    reports = assert_like_eager(function, *args, options={"tracer": tracer}, **settings)
    assert {report.tracer for report in reports} == {tracer}


def writes_through_nested_views(x, y):
    base = x * 2
    column, earlier = base.t()[1], base[1:].view(-1)
    before = earlier * 3
    base[:, 1:3].unsqueeze(0)[0, 1].mul_(y[0, :2].detach())
    column.add_(y[:, 0])
    base.diagonal().zero_()
    return before, column.cos(), earlier + 1


def writes_to_pieces(x, y):
    base = x.detach().clone()
    left, right = base.chunk(2, 1)
    left.add_(right)
    base.unbind()[2].neg_()
    return base * y, left + 1


def a_write_gives_a_history(x, y):
    total = torch.zeros(3, 4, dtype=x.dtype)
    top = total[:2]
    total[0] = x[1]
    total[1:] += y[:2]
    return top * 3


def writes_that_autograd_does_not_see(x, y):
    base = x + y
    with torch.no_grad():
        base[0].clamp_(min=0)
    base.detach().mul_(2)
    base.data[1] += 1
    return base.sin()


def a_write_after_a_change_of_shape(x, y):
    base = x + 1
    base.t_().add_(y.t())
    base.unsqueeze_(0)[0, 1].zero_()
    return base * 3


def views_of_inputs(x, y):
    with torch.no_grad():
        untracked = y[1:]
    return x.t()[1:], x.detach(), x.contiguous(), untracked.detach(), x * y


def a_result_and_its_views(x, y):
    base = x * y
    return base[0], base, base.t(), base.detach()


def views_of_a_hidden_result(x, y):
    return (*(x * y).split(2, 1), (x + y)[1, ::2])


def gradients_that_are_missing_or_shared(x, y):
    return x + y.detach(), x.argmax(), (x > 0) * 2.0, x + x


PROGRAMS = [
    writes_through_nested_views,
    writes_to_pieces,
    a_write_gives_a_history,
    writes_that_autograd_does_not_see,
    a_write_after_a_change_of_shape,
    views_of_inputs,
    a_result_and_its_views,
    views_of_a_hidden_result,
    gradients_that_are_missing_or_shared,
]


@pytest.mark.parametrize("tracer", ["native", "client"])
@pytest.mark.parametrize("program", PROGRAMS)
def test_writes_and_aliases(program, tracer):
    assert_traced(tracer, program, leaf(3, 4), leaf(3, 4))


@pytest.mark.parametrize("tracer", ["native", "client"])
def test_inputs_that_are_written(tracer):
    def f(counter, cache, gapped, weight):
        old = cache[0].clone()
        counter += 1
        cache[0] = cache[1]
        gapped.mul_(2)
        with torch.no_grad():
            weight.sub_(1)
        return old, cache[1:], counter, weight * gapped

    def make_args():
        torch.manual_seed(0)
        return torch.tensor(3), torch.randn(4, 3).t(), torch.randn(9).double()[1::2], leaf(4)

    assert_traced(tracer, f, make_args=make_args)


def test_inputs_that_share_memory_and_are_only_read():
    def make_args():
        return torch.arange(24.0).view(2, 12).split(4, 1)

    assert_traced("native", lambda a, b, c: (a[1] * b[0], c[1:, 2], b.t()), make_args=make_args)


@pytest.mark.parametrize("tracer", ["native", "client"])
def test_a_gradient_flows_through_a_written_input(tracer):
    def step(hidden, weight):
        hidden[1:].add_(weight.sin())
        return hidden.exp()

    def around(step):
        def f(x, weight):
            hidden = x * 2
            return step(hidden, weight), hidden

        return f

    compiled, args = compile_afresh(step, options={"tracer": tracer}), (leaf(3, 4), leaf(4))
    compare(around(compiled), around(step), lambda: copy.deepcopy(args))
    assert fxfarm.reports()[-1].tracer == tracer


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_autocast_regions_nest(dtype):
    def f(module, x, labels):
        with torch.autocast("cpu", dtype=dtype):
            hidden = module(x)
            with torch.autocast("cpu", enabled=False):
                exact = hidden.float() @ x.t()
            return hidden, exact, exact @ x, x.double() @ x.double().t(), F.cross_entropy(hidden, labels)

    module = nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.GELU())
    with fxfarm.hints(exact=True):
        assert_traced("native", f, module, torch.randn(4, 8), torch.arange(4))


def test_the_fused_layers_of_torch_nn():
    def f(layer, x, padding):
        attended, weights = layer.self_attn(x, x, x, key_padding_mask=padding)
        return (
            layer(x, src_key_padding_mask=padding),
            attended,
            weights,
            layer.self_attn(x, x, x, need_weights=False)[0],
        )

    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    with torch.no_grad():
        assert_traced("native", f, layer, torch.randn(2, 3, 8), torch.tensor([[0, 0, 1], [0, 0, 0]]).bool())


def test_spectral_norm_writes_its_vectors_through_out():
    assert_traced("native", apply, nn.utils.parametrizations.spectral_norm(nn.Linear(4, 5)), torch.randn(3, 4))


def test_experts_multiply_their_own_rows():
    def f(rows, experts, ends):
        return F.grouped_mm(rows, experts.transpose(1, 2), offs=ends)

    rows, experts = (leaf(*shape).detach().bfloat16().requires_grad_() for shape in ((7, 8), (3, 16, 8)))
    assert_traced("native", f, rows, experts, torch.tensor([2, 2, 7], dtype=torch.int32))


def test_the_default_dtype_is_followed():
    torch.set_default_dtype(torch.float64)
    try:
        assert_traced("native", lambda i: (i / 3, i.exp(), torch.ones(2), torch.tensor(0.1), i * 0.1), torch.arange(4))
    finally:
        torch.set_default_dtype(torch.float32)


class RoundWithScaledGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, scale):
        ctx.save_for_backward(x, scale)
        return (x * scale).round(), x.sum(0)

    @staticmethod
    def backward(ctx, gradient, total_gradient):
        x, scale = ctx.saved_tensors
        return gradient * scale + 2 * total_gradient, (gradient * x).sum(0)


def test_a_custom_function_keeps_its_own_gradient():
    assert_traced("native", lambda x, scale: RoundWithScaledGradient.apply(x.sin(), scale), leaf(3, 4), leaf(4))


def test_a_custom_function_gets_zeros_for_an_unused_result():
    assert_traced("native", lambda x, scale: RoundWithScaledGradient.apply(x, scale)[1], leaf(3, 4), leaf(4))


def test_assertions_are_kept():
    def f(x):
        torch._check(x.size(0) > 2)
        torch._assert_async(x.sum() > 0, "the sum is negative")
        return x * 2

    compiled = compile_afresh(f, dynamic=True, options={"tracer": "native"})
    assert compiled(torch.ones(3)).tolist() == [2, 2, 2]
    with pytest.raises(RuntimeError, match="the sum is negative"):
        compiled(-torch.ones(3))


def test_checkpoints_save_what_the_client_saves():
    def block(x, weight):
        return F.dropout((x @ weight).tanh() @ weight.t(), 0.2).sin()

    def f(x, weight):
        return checkpoint(block, checkpoint(block, x, weight, use_reentrant=False), weight, use_reentrant=False)

    def saved_bytes(tracer):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.nbytes) or t, lambda t: t):
            compile_afresh(f, options={"tracer": tracer})(*args)
        return sum(sizes)

    args = leaf(64, 8), leaf(8, 32)
    assert_traced("native", f, *args)
    assert saved_bytes("native") == saved_bytes("client")


def test_a_pass_sees_the_same_ops_and_hints_from_either_tracer():
    def f(x, weight):
        with fxfarm.hints(group={"name": "é", "size": 1}, backward={"group": {"size": 2}}):
            hidden = F.gelu(F.linear(x, weight)).sin()
        return hidden.softmax(-1) * hidden

    def seen_with(tracer):
        def note(graph):
            for node in graph.nodes:
                if node.op == "call_function" and node.target is not torch.ops.aten.detach.default:
                    seen.add((str(node.target), repr(node.meta.get("custom") or None)))

        seen = set()
        with fxfarm.register_pass("joint", note, uuid=tracer):
            assert_traced(tracer, f, leaf(3, 4), leaf(5, 4))
        return seen

    native = seen_with("native")
    assert ("aten.gelu_backward.default", repr({"group": {"name": "é", "size": 2}})) in native
    assert native == seen_with("client")


def graphs_for(function, shapes):
    """Compares at each shape, and gives the number of graphs that it took."""
    compiled, known = compile_afresh(function, dynamic=True, options={"tracer": "native"}), len(fxfarm.reports())
    for shape in shapes:
        compare(compiled, function, functools.partial(copy.deepcopy, (leaf(*shape),)))
    return len(fxfarm.reports()) - known


def test_one_graph_serves_all_batch_sizes_and_lengths():
    def f(x):
        batch, length, _ = x.shape
        heads = x.view(x.size()[:-1] + (2, -1)).transpose(1, 2)  # noqa: RUF005
        mixed = F.scaled_dot_product_attention(heads, heads, heads, is_causal=True).transpose(1, 2)
        shifted = torch.cat([mixed.reshape(batch, length, -1)[:, 1:], x[:, -1:]], 1) + torch.arange(length)[:, None]
        return shifted.mean(1), shifted.var(0), shifted.flatten(0, 1).softmax(0), torch.tensor([[batch, 2, length]])

    assert graphs_for(f, [(3, 5, 8), (7, 6, 8), (4, 9, 8)]) == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[:6].sin(),
        lambda x: x[-6:].sin(),
        lambda x: [part.sin() for part in x.split(3)],
        lambda x: x[::4].squeeze().sin(),
    ],
    ids=["end", "start", "pieces", "squeeze"],
)
def test_sizes_that_change_the_graph_are_guarded(function):
    assert graphs_for(function, [(9,), (4,), (8,), (3,)]) > 1


def test_a_python_float_that_changes():
    compiled, known = compile_afresh(lambda x, scale: x * scale, dynamic=True), len(fxfarm.reports())
    for scale in (0.5, -3.0):
        compare(compiled, torch.mul, functools.partial(copy.deepcopy, (leaf(3), scale)))
    assert [report.tracer for report in fxfarm.reports()[known:]] == ["native"]
