"""Hints from their three sources, through each stage, and into the key."""

import json

import fxfarm
import pytest
import torch
from support.custom_passes import STAGES, Spy, add_one, compiled, is_call, last_report
from torch._higher_order_ops.hints_wrap import hints_wrapper
from torch._higher_order_ops.while_loop import while_loop
from torch.fx.traceback import annotate
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.filterwarnings("ignore::fxfarm.FxfarmWarning")
both_tracers = pytest.mark.parametrize("tracer", ["native", "client"])
X = torch.linspace(0.1, 2, 12).reshape(3, 4).clone()


def spy_on(function, stage="post_grad", train=False, fullgraph=True, **options):
    """Checks the function against eager, and returns what a pass saw."""
    spy, x = Spy(), X.clone().requires_grad_(train)
    with fxfarm.register_pass(stage, spy):
        result = compiled(function, fullgraph=fullgraph, **options)(x)
    assert_close(result, function(X))
    if train:
        result.sum().backward()
    return spy


def with_hints(x):
    with fxfarm.hints(zone="a"):
        x = x.sin()
    return x.exp()


def with_annotate(x):
    with annotate({"zone": "a"}):
        x = x.sin()
    return x.exp()


def with_wrapper(x):
    return hints_wrapper(lambda y: y.sin(), (x,), {}, hints={"zone": "a"}).exp()


REGION = fxfarm.hints('{"zone": "a"}')


def with_instance(x):
    with REGION:
        x = x.sin()
    return x.exp()


@fxfarm.hints({"zone": "a"})
def decorated_sine(x):
    return x.sin()


SOURCES = [with_hints, with_annotate, with_wrapper, with_instance, lambda x: decorated_sine(x).exp()]


@both_tracers
@pytest.mark.parametrize("function", SOURCES)
def test_hints_reach_forward_and_backward_ops(function, tracer):
    spy, x = Spy(), X.clone().requires_grad_()
    with fxfarm.register_pass("post_grad", spy):
        compiled(function, fullgraph=True, tracer=tracer)(x).sum().backward()
    assert_close(x.grad, X.sin().exp() * X.cos())
    assert {str(hints) for hints in spy.hints("sin") + spy.hints("cos")} == {str({"zone": "a"})}
    assert {str(hints) for hints in spy.hints("exp")} == {"{}"}
    assert sorted(map(len, spy.hints("mul"))) == [0, 1]


@pytest.mark.parametrize("stage", STAGES)
def test_nested_hints_merge_recursively(stage):
    def function(x):
        with fxfarm.hints(tile={"m": 1, "n": 2}, level=1, tags=["a"]):
            x = x.sin()
            with fxfarm.hints('{"tile": {"n": 3}}', level=2, tags=["b"], note=None):
                x = x.cos()
            x = x.exp()
        return x.tanh()

    spy = spy_on(function, stage)
    assert spy.hints("sin") == spy.hints("exp") == [{"tile": {"m": 1, "n": 2}, "level": 1, "tags": ["a"]}]
    assert spy.hints("cos") == [{"tile": {"m": 1, "n": 3}, "level": 2, "tags": ["b"], "note": None}]
    assert spy.hints("tanh") == [{}]


def test_the_sources_nest_in_each_other():
    def innermost(x):
        with fxfarm.hints(level=1):
            return checkpoint(torch.cos, x.sin(), use_reentrant=False)

    def inner(x):
        return hints_wrapper(innermost, (x.exp(),), {}, hints={"level": 3, "inner": True})

    def function(x):
        with fxfarm.hints(level=1, tile={"m": 1}), annotate({"tile": {"n": 2}}):
            return hints_wrapper(inner, (x.tanh(),), {}, hints={"level": 2})

    spy = spy_on(function)
    assert spy.hints("tanh") == [{"level": 1, "tile": {"n": 2}}]
    assert spy.hints("exp") == [{"level": 2, "tile": {"n": 2}}]
    assert spy.hints("sin") == spy.hints("cos") == [{"level": 1, "tile": {"n": 2}, "inner": True}]


@both_tracers
def test_backward_ops_can_have_other_hints(tracer):
    def function(x):
        with fxfarm.hints(level=1, kept=True, backward={"level": 2}):
            x = x.sin()
            with fxfarm.hints(level=3):
                return x.tanh()

    spy = spy_on(function, "joint", train=True, tracer=tracer)
    assert spy.hints("sin") == [{"level": 1, "kept": True}]
    assert spy.hints("cos") == [{"level": 2, "kept": True}]
    assert spy.hints("tanh") == spy.hints("tanh_backward") == [{"level": 3, "kept": True}]


@both_tracers
def test_a_backward_hint_may_be_none_or_a_dict_in_place_of_a_number(tracer):
    def function(x):
        with fxfarm.hints(tile={"k": 1, "m": 2, "n": {"a": 3}}, backward={"tile": {"m": {"b": None}, "n": None}}):
            return x.sin()

    spy = spy_on(function, "joint", train=True, tracer=tracer)
    assert spy.hints("cos") == [{"tile": {"k": 1, "m": {"b": None}, "n": None}}]


@both_tracers
def test_sums_of_gradients_and_writes_to_views_keep_the_regions_hints(tracer):
    def function(x):
        with fxfarm.hints(zone="a", backward={"late": True}):
            y = x.sin()
            with fxfarm.hints(inner=1):
                z = y.tanh()
            y = y * z
            y[0] = y[1]
            y[1].mul_(2)
        return y.exp() * x

    backward = spy_on(function, train=True, tracer=tracer).graphs[1]
    plain = [
        node.target.__name__ for node in backward.nodes if node.op == "call_function" and "custom" not in node.meta
    ]
    # The gradients of the last line, and the sum for `x`, which is used on both sides of the region's edge.
    assert sorted(name for name in plain if name != "exp.default") == ["add.Tensor", *["mul.Tensor"] * 3]
    sums = [node.meta.get("custom") for node in backward.nodes if is_call(node, "add")]
    assert sums[-2:] == [{"zone": "a", "late": True}, None]


def hinted_body(x):
    with fxfarm.hints(zone="body", backward={"inner": True}):
        x = x.sin()
        x = x * x.tanh()
    return x.sigmoid()


NESTINGS = {
    "cond": lambda x: torch.cond(x.sum() > 0, hinted_body, lambda y: y.clone(), (x,)),
    "cond in cond": lambda x: torch.cond(x.sum() > 0, NESTINGS["cond"], lambda y: y.clone(), (x,)),
    "checkpoint in cond": lambda x: torch.cond(x.sum() > 0, NESTINGS["checkpoint"], lambda y: y.clone(), (x,)),
    "while_loop": lambda x: while_loop(
        lambda turn, y: turn < 2, lambda turn, y: (turn + 1, hinted_body(y)), (torch.tensor(0), x)
    )[1],
    "map": lambda x: torch._higher_order_ops.map(hinted_body, x),
    "scan": lambda x: torch._higher_order_ops.scan(lambda _, y: (y.clone(), hinted_body(y)), x[0].clone(), x)[1],
    "checkpoint": lambda x: checkpoint(hinted_body, x, use_reentrant=False),
    "hints_wrapper": lambda x: hints_wrapper(hinted_body, (x,), {}, hints={"around": True}),
}


@pytest.mark.parametrize("nesting", NESTINGS)
def test_hints_reach_the_backward_ops_of_nested_graphs_and_stay_there(nesting):
    def function(x):
        with fxfarm.hints(zone="before"):
            x = x.log1p()
        with fxfarm.hints(around=True, backward={"outer": True}):
            x = NESTINGS[nesting](x)
        with fxfarm.hints(zone="after"):
            return x.sqrt()

    spy, x, reference = Spy(), X.clone().requires_grad_(), X.clone().requires_grad_()
    with fxfarm.register_pass("joint", spy):
        compiled(function, fullgraph=True)(x).sum().backward()
    once = hinted_body(reference.log1p())
    (hinted_body(once) if nesting == "while_loop" else once).sqrt().sum().backward()
    assert_close(x.grad, reference.grad)

    def hints(*names):
        (shared,) = {json.dumps(each, sort_keys=True) for name in names for each in spy.hints(name)}
        return json.loads(shared)

    assert hints("log1p") == {"zone": "before"}
    forward = {"around": True, "zone": "body"}
    assert hints("cos", "tanh_backward") == forward | {"inner": True, "outer": True}
    # The gradient of a branch or a loop repeats its forward ops.
    assert spy.hints("sin")[0] == forward
    assert all(each in (forward, hints("cos")) for each in spy.hints("sin"))
    assert hints("sigmoid_backward") == {"around": True, "outer": True}
    nested = [node for graph in spy.graphs[:-1] for node in graph.nodes if node.op == "call_function"]
    for node in (node for node in nested if isinstance(node.meta["val"], torch.Tensor)):
        assert node.meta["custom"]["around"]
        assert node.meta["custom"].get("zone") in (None, "body")


def test_hints_cross_graph_breaks():
    def helper(x):
        x = x.cos()
        torch._dynamo.graph_break()
        return x.exp()

    def function(x):
        with fxfarm.hints(outer={"a": 1}), fxfarm.hints(outer={"b": 2}):
            x = x.sin()
            torch._dynamo.graph_break()
            x = helper(x.tanh())
            x = x.sqrt()
        return helper(x.log())

    spy = spy_on(function, "pre_grad", fullgraph=False)
    hints = {"outer": {"a": 1, "b": 2}}
    assert spy.hints("sin") == spy.hints("tanh") == spy.hints("sqrt") == [hints]
    assert spy.hints("log") == [{}]
    assert spy.hints("cos") == spy.hints("exp") == [hints, {}]


def test_hints_survive_a_recompile_for_overlapping_inputs():
    def function(a, b):
        with fxfarm.hints(zone="a"):
            y = a.add_(1).sin()
        return y.exp() * b

    spy, run, data = Spy(), compiled(function), torch.ones(4)
    with fxfarm.register_pass("post_grad", spy):
        run(torch.ones(3), torch.ones(3))
        run(data[:3], data[1:])
    assert (spy.hints("sin"), spy.hints("exp")) == ([{"zone": "a"}] * 2, [{}] * 2)


@pytest.mark.parametrize(("function", "strict"), [(with_hints, True), (with_annotate, False)])
def test_hints_survive_export(function, strict):
    class Model(torch.nn.Module):
        def forward(self, x):
            return function(x)

    spy = Spy()
    with torch.fx.traceback.preserve_node_meta():
        program = torch.export.export(Model(), (X,), strict=strict)
    with fxfarm.register_pass("post_grad", spy):
        fxfarm.compile_exported(program)(X)
    assert (spy.hints("sin"), spy.hints("exp")) == ([{"zone": "a"}], [{}])


def test_a_changed_value_recompiles():
    settings = {"level": 1}

    def function(x, step):
        with fxfarm.hints(settings, step=step):
            return x.sin()

    spy, run = Spy(), compiled(function, fullgraph=True)
    with fxfarm.register_pass("joint", spy):
        run(X, 2)
        run(X, 3)
        settings["more"] = 1.5
        run(X, 3)
    assert spy.hints("sin") == [{"level": 1, "step": 2}, {"level": 1, "step": 3}, {"level": 1, "more": 1.5, "step": 3}]


def test_other_backends_need_no_graph_break():
    assert_close(torch.compile(with_hints, backend="aot_eager", fullgraph=True)(X), X.sin().exp())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fxfarm.hints(dtype=torch.float32), "hint 'dtype': a dtype is not JSON"),
        (lambda: fxfarm.hints(tile={"sizes": [1, {2}]}), r"hint 'tile.sizes\[1\]': a set is not JSON"),
        (lambda: fxfarm.hints(weight=X), "hint 'weight'"),
        (lambda: fxfarm.hints(limit=float("nan")), "hint 'limit': nan is not JSON"),
        (lambda: fxfarm.hints(tile={1: 2}), "hint tile.1: a key must be a string"),
        (lambda: fxfarm.hints(backward={"bad": b""}), "hint 'bad'"),
        (lambda: fxfarm.hints("{level: 1}"), "not valid JSON"),
        (lambda: fxfarm.hints("[1]"), "JSON object"),
        (lambda: annotate({"dtype": torch.float32}), "hint 'dtype'"),
        (lambda: fxfarm.hints(fuse="no"), "hint 'fuse'"),
    ],
)
@pytest.mark.parametrize("fullgraph", [False, True])
def test_a_bad_hint_is_always_an_error_that_names_it(make, message, fullgraph):
    def function(x):
        with make():
            return x.sin()

    with pytest.raises(RuntimeError, match=message):
        compiled(function, fullgraph=fullgraph, strict=False)(X)


def test_hints_are_in_the_key_in_any_order():
    def key_of(hints, backward=None, wide=False):
        def function(x):
            with fxfarm.hints(hints, backward):
                x = x.sin().cos() if wide else x.sin()
            return x if wide else x.cos()

        torch.compiler.reset()
        compiled(function)(X)
        return last_report().key

    hints = {"a": 1, "b": {"c": 2, "d": 3}}
    assert key_of(hints) == key_of('{"b": {"d": 3, "c": 2}, "a": 1}')
    assert last_report().cache == "hit"
    others = [key_of(hints | {"a": value}) for value in (2, 1.0, True)]
    assert len({key_of(hints), key_of({}), key_of(hints, {"a": 2}), key_of(hints, wide=True), *others}) == 7


@pytest.mark.parametrize("stage", STAGES)
def test_nodes_that_a_pass_adds_inherit_hints(stage):
    spy = Spy()
    with fxfarm.register_pass(stage, add_one), fxfarm.register_pass("post_grad", spy):
        compiled(with_hints)(X)
    assert spy.hints("add") == [{"zone": "a"}]
    assert spy.hints("exp") == [{}]


def test_ops_with_different_hints_are_not_merged():
    def function(x):
        with fxfarm.hints(zone="a"):
            first = x.sin() + x.sin()
        with fxfarm.hints(zone="b"):
            return first * x.sin()

    assert spy_on(function).hints("sin") == [{"zone": "a"}, {"zone": "b"}]


def hinted(body, **hints):
    def function(x):
        with fxfarm.hints(**hints):
            return body(x)

    return function


def test_fuse_false_keeps_ops_apart():
    def kernels(**hints):
        spy_on(hinted(lambda x: x.sin().exp().tanh(), **hints))
        return last_report().kernels_built + last_report().kernels_reused

    assert (kernels(other=1), last_report().honoured_hints) == (1, {})
    assert (kernels(fuse=False), last_report().honoured_hints) == (3, {"fuse=false": 3})


def test_exact_leaves_ops_to_aten():
    def body(x):
        return torch.nn.functional.layer_norm(x.sin(), (4,))

    assert torch.equal(compiled(hinted(body, exact=True))(X), body(X))
    assert last_report().aten_calls == {"aten.sin.default": 1, "aten.native_layer_norm.default": 1}
    assert last_report().honoured_hints == {"exact=true": 2}


def test_hints_survive_decomposition():
    spy_on(hinted(lambda x: torch.nn.functional.layer_norm(x, (4,)), parallel=False))
    assert last_report().honoured_hints["parallel=false"] > 3


@pytest.mark.parametrize("recompute", [False, True])
def test_recompute_decides_what_backward_repeats(recompute):
    body = hinted(lambda x: (x @ x.t()).sigmoid(), recompute=recompute)
    spy = spy_on(lambda x: body(x).sin(), train=True)
    forward_products, backward_products = 1, 2
    assert len(spy.calls("mm")) == forward_products + backward_products + recompute
    assert len(spy.calls("sigmoid")) == 1 + recompute
    assert f"recompute={str(recompute).lower()}" in last_report().honoured_hints
