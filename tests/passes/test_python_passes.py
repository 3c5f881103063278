"""What a Python pass sees and may do, and how passes are ordered, added and removed."""

import functools
import operator
import threading

import fxfarm
import pytest
import torch
from fxfarm.passes.selection import select
from support.custom_passes import (
    STAGES,
    Scale,
    Spy,
    add_one,
    after_sines,
    aten,
    compiled,
    double,
    fresh_tag,
    is_call,
    last_report,
)
from torch._inductor import config as inductor_config
from torch._inductor import custom_graph_pass, pattern_matcher
from torch._subclasses.fake_tensor import FakeTensor
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.filterwarnings("ignore::fxfarm.FxfarmWarning")
every_stage = pytest.mark.parametrize("stage", STAGES)
X = torch.linspace(-2, 2, 12).reshape(3, 4).clone()


def sine(x):
    return x.sin()


@every_stage
@pytest.mark.parametrize("tracer", ["auto", "client"])
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_pass_may_add_nodes_without_metadata(stage, tracer, dynamic):
    with fxfarm.register_pass(stage, Scale(3)):
        function = compiled(lambda x: x.sin().view(-1) + x.shape[0], dynamic, tracer=tracer, cache_tag=fresh_tag())
        assert_close(function(X), X.sin().view(-1) * 3 + 3)
        (run,) = [run for run in last_report().passes if run.name == "Scale"]
        assert_close(function(torch.ones(5, 2)), torch.ones(10).sin() * 3 + 5)
    assert (run.stage, run.changed, run.op_changes) == (stage, True, {"aten.mul.Tensor": 1})
    assert run.seconds > 0


@every_stage
def test_every_node_has_a_fake_value_and_an_idle_pass_is_reported(stage):
    spy = Spy()
    with fxfarm.register_pass(stage, spy):
        compiled(lambda x: x.t().sin().max(0).values)(X)
    (node,) = spy.calls("sin")
    value = node.meta["val"]
    assert isinstance(spy.graphs[0], torch.fx.Graph)
    assert isinstance(value, FakeTensor)
    assert (value.shape, value.stride(), value.dtype) == ((4, 3), (1, 4), torch.float32)
    assert stage == "pre_grad" or node.meta["tensor_meta"].shape == (4, 3)
    assert __file__ in node.stack_trace
    assert [run.changed for run in last_report().passes if run.name == "Spy"] == [False]


def test_which_graphs_each_stage_sees_in_training():
    spies = {stage: Spy() for stage in STAGES}
    handles = [fxfarm.register_pass(stage, spy) for stage, spy in spies.items()]
    try:
        compiled(sine)(X.clone().requires_grad_()).sum().backward()
    finally:
        for handle in handles:
            handle.remove()

    def seen(stage):
        return [
            [name for name in ("sin", "cos") if any(is_call(n, name) for n in g.nodes)] for g in spies[stage].graphs
        ]

    assert seen("pre_grad") == [["sin"]]
    assert seen("joint") == [["sin", "cos"]]
    assert seen("post_grad") == [["sin"], ["cos"]]


@pytest.mark.parametrize(("stage", "gradient_scale"), [("pre_grad", 3), ("joint", 1), ("post_grad", 1)])
def test_only_a_pre_grad_edit_is_differentiated(stage, gradient_scale):
    x = X.clone().requires_grad_()
    with fxfarm.register_pass(stage, Scale(3)):
        result = compiled(sine)(x)
        result.sum().backward()
    assert_close(result, X.sin() * 3)
    assert_close(x.grad, X.cos() * gradient_scale)


def replace_every_node(graph):
    """Changes nothing that the graph computes, but makes all of it be checked and encoded again."""
    for node in [node for node in graph.nodes if node.op == "call_function"]:
        node.args = (*node.args,)
        node.meta["custom"] = {"touched": True}


@torch.library.custom_op("passes_test::bump", mutates_args=["x"])
def bump(x: torch.Tensor, by: float) -> None:
    x.add_(by)


def with_mutation(x):
    y = x * 2
    bump(y, 1.0)
    return y.sin()


PROGRAMS = {
    "views": lambda x: (x[1:, ::2].t().sin().reshape(-1), x.split(2, 1)[1] * 2),
    "norm": lambda x: torch.nn.functional.layer_norm(x, x.shape[-1:]).softmax(-1) @ x.t(),
    "constant": lambda x: x[:, :2] * torch.tensor([1.5, -2.0]),
    "sizes": lambda x: x.reshape(x.shape[0] * x.shape[1]).cumsum(0) / (x.shape[0] + 1),
    "checkpoint": lambda x: checkpoint(lambda y: y.sin().exp(), x, use_reentrant=False),
    "cond": lambda x: torch.cond(x.sum() > 1, lambda y: y.sin(), lambda y: y.cos(), (x,)),
    "data-dependent": lambda x: x[x > 0].sin().sum(),
    "mutating op": lambda x: with_mutation(x.detach()) * x,
    "effect": lambda x: torch.linalg.inv(x @ x.t() + torch.eye(x.shape[0])),
}


@every_stage
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_graph_survives_the_trip_through_a_pass(stage, name):
    def outcome(function):
        x = X.clone().requires_grad_()
        results = torch.utils._pytree.tree_leaves(function(x))
        sum(result.sum() for result in results).backward()
        return results, [result.stride() for result in results], x.grad

    with fxfarm.register_pass(stage, replace_every_node, uuid="1"):
        function = compiled(PROGRAMS[name], dynamic=True, fullgraph=True, cache_tag=fresh_tag())
        assert_close(outcome(function), outcome(PROGRAMS[name]))
    assert any(run.changed for run in last_report().passes if run.name == "replace_every_node")


@every_stage
def test_a_pass_may_use_torch_level_calls_and_constants(stage):
    def edit(graph):
        graph.owning_module.register_buffer("shift", torch.arange(4.0))
        with graph.inserting_before(next(node for node in graph.nodes if node.op != "placeholder")):
            shift = graph.get_attr("shift")
        after_sines(graph, torch.add, shift)

    for tracer in ("auto", "client"):
        with fxfarm.register_pass(stage, edit, uuid="1"):
            assert_close(compiled(sine, tracer=tracer)(X), X.sin() + torch.arange(4.0))


@every_stage
def test_a_torch_level_call_may_have_several_results(stage):
    def sort_first(graph):
        (node,) = [node for node in graph.nodes if is_call(node, "sin")]
        with graph.inserting_before(node):
            pair = graph.call_function(torch.sort, node.args, {"descending": True})
            node.args = (graph.call_function(operator.getitem, (pair, 0)),)

    with fxfarm.register_pass(stage, sort_first, uuid="1"):
        assert_close(compiled(sine)(X), X.flip(1).sin())


@pytest.mark.parametrize("stage", ["joint", "post_grad"])
def test_a_pass_need_not_keep_strides(stage):
    def transposed(graph):
        (node,) = [node for node in graph.nodes if is_call(node, "sin")]
        with graph.inserting_before(node):
            flipped = graph.call_function(aten.t.default, node.args)
            dense = graph.call_function(aten.clone.default, (flipped,), {"memory_format": torch.contiguous_format})
            node.args = (graph.call_function(aten.t.default, (dense,)),)

    def function(x):
        y = x.sin()
        return y, y.view(-1) + 1

    with fxfarm.register_pass(stage, transposed, uuid="1"):
        assert_close(compiled(function)(X), function(X), check_stride=True)


@pytest.mark.parametrize("stage", ["joint", "post_grad"])
@pytest.mark.parametrize("dynamic", [False, True])
def test_inductors_pattern_matcher_works(stage, dynamic):
    patterns = pattern_matcher.PatternMatcherPass()
    pattern_matcher.register_replacement(
        lambda a, b: a.sin() + b,
        lambda a, b: a.cos() - b,
        [torch.ones(2), torch.ones(2)],
        pattern_matcher.fwd_only,
        patterns,
    )
    with fxfarm.register_pass(stage, patterns.apply, uuid="1"):
        assert_close(compiled(lambda a, b: (a.sin() + b) * 2, dynamic)(X, X + 1), (X.cos() - X - 1) * 2)


@pytest.mark.parametrize("tracer", ["native", "client"])
def test_a_pattern_over_forward_and_backward_matches_with_either_tracer(tracer):
    patterns = pattern_matcher.PatternMatcherPass()
    pattern_matcher.register_replacement(
        lambda a, b: a.sigmoid() * b,
        lambda a, b: a.tanh() * b,
        [torch.ones(2, requires_grad=True) for _ in range(2)],
        pattern_matcher.joint_fwd_bwd,
        patterns,
        get_decomp_fn=lambda: {aten.detach.default: lambda x: x},
    )
    a, b = X.clone().requires_grad_(), (X + 1).requires_grad_()
    with fxfarm.register_pass("joint", patterns.apply, uuid="1"):
        result = compiled(lambda a, b: a.sigmoid() * b, tracer=tracer)(a, b)
    assert_close(result, a.tanh() * b)
    assert_close(torch.autograd.grad(result.sum(), (a, b)), torch.autograd.grad((a.tanh() * b).sum(), (a, b)))


def test_a_new_target_counts_even_if_it_has_the_old_ones_name():
    @functools.wraps(torch.nn.functional.silu)
    def triple(x):
        return x * 3

    def replace(graph):
        graph.find_nodes(op="call_function", target=torch.nn.functional.silu)[0].target = triple

    with fxfarm.register_pass("pre_grad", replace, uuid="1"):
        assert_close(compiled(lambda x: torch.nn.functional.silu(x))(X), X * 3)


def test_a_pass_can_ask_whether_the_graph_is_for_inference():
    class Aware(custom_graph_pass.CustomInferenceAwareGraphPass):
        def __call__(self, graph, is_inference):
            after_sines(graph, aten.mul.Tensor, 2 if is_inference else 3)

        def uuid(self):
            return b"bytes"

    with fxfarm.register_pass("post_grad", Aware()):
        assert_close(compiled(sine)(X), X.sin() * 2)
        assert_close(compiled(sine)(X.clone().requires_grad_()), X.sin() * 3)


@every_stage
def test_order(stage):
    def outcome(first=None, second=None):
        with (
            fxfarm.register_pass(stage, add_one, uuid="1", **first or {}),
            fxfarm.register_pass(stage, double, uuid="2", **second or {}),
        ):
            torch.compiler.reset()
            return compiled(sine)(X), last_report().key

    # Each pass edits right after the sine, so the later one's op comes first.
    in_order, key = outcome()
    reversed_order, reversed_key = outcome(second={"before": "add_one"})
    assert_close(in_order, X.sin() * 2 + 1)
    assert_close(reversed_order, (X.sin() + 1) * 2)
    assert key != reversed_key == outcome(first={"after": ["double"]})[1]
    with pytest.raises(RuntimeError, match=r"cycle: .*add_one.*"):
        outcome({"after": "double"}, {"after": "add_one"})
    with pytest.raises(RuntimeError, match="'absent', which is unknown"):
        outcome({"before": "absent"})


def test_a_pass_pulls_forward_the_one_that_it_follows():
    with (
        fxfarm.register_pass("joint", double, name="a", after="c"),
        fxfarm.register_pass("joint", double, name="b"),
        fxfarm.register_pass("joint", double, name="c"),
    ):
        assert [each.name for each in select({})] == ["c", "a", "b"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("postgrad", add_one), "unknown stage 'postgrad'"),
        (("joint", "add_one"), "must be a callable"),
        (("joint", add_one, "1", 7), "name of a pass"),
        (("joint", add_one, "1", "a", double), "names of passes"),
    ],
)
def test_bad_registrations(arguments, message):
    with pytest.raises(fxfarm.UsageError, match=message):
        fxfarm.register_pass(*arguments)


SLOTS = [
    "pre_grad_custom_pass",
    "joint_custom_pre_pass",
    "joint_custom_post_pass",
    "post_grad_custom_pre_pass",
    "post_grad_custom_post_pass",
]


@pytest.mark.parametrize("slot", SLOTS)
def test_inductors_settings(slot):
    function = compiled(sine)
    assert_close(function(X), X.sin())
    with inductor_config.patch({slot: Scale(2)}):
        assert_close(function(X), X.sin() * 2)
        assert_close(compiled(sine, **{slot: [Scale(3, "a"), Scale(5, "b")]})(X), X.sin() * 15)
    assert_close(function(X), X.sin())


def test_registered_passes_run_between_inductors():
    options = {"post_grad_custom_pre_pass": add_one, "post_grad_custom_post_pass": double}
    with fxfarm.register_pass("post_grad", Scale(3)):
        compiled(sine, **options)(X)
    names = [run.name for run in last_report().passes]
    assert [name for name in names if name in ("add_one", "Scale", "double")] == ["add_one", "Scale", "double"]


def test_inductors_timing_is_the_default():
    with inductor_config.patch(pre_grad_pass_timing="early", pre_grad_custom_pass=Scale(2)):
        compiled(sine)(X)
        assert last_report().pre_grad_timing == "early"
        compiled(sine, pre_grad_pass_timing="late")(X)
        assert last_report().pre_grad_timing == "late"


def test_disable_passes_skips_a_python_pass():
    with fxfarm.register_pass("joint", Scale(2), name="twice"), fxfarm.register_pass("joint", Scale(3), name="thrice"):
        assert_close(compiled(sine, disable_passes=["twice"])(X), X.sin() * 3)


@every_stage
def test_changes_reach_compiled_functions_and_going_back_reuses_code(stage):
    function = compiled(sine)
    assert_close(function(X), X.sin())
    scale = Scale(2)
    handle = fxfarm.register_pass(stage, scale)
    assert_close(function(X), X.sin() * 2)
    compiles = len(fxfarm.reports())
    handle.remove()
    handle.remove()
    assert_close(function(X), X.sin())
    with fxfarm.register_pass(stage, scale):
        assert_close(function(X), X.sin() * 2)
    assert len(fxfarm.reports()) == compiles
    scale.factor = 5
    with fxfarm.register_pass(stage, scale):
        assert_close(function(X), X.sin() * 5)


@torch._dynamo.config.patch(recompile_limit=2, accumulated_recompile_limit=4, fail_on_recompile_limit_hit=True)
def test_changes_do_not_use_up_the_recompile_limit():
    function = compiled(sine, dynamic=False)
    for factor in range(2, 9):
        with fxfarm.register_pass("post_grad", Scale(factor)):
            assert_close(function(X), X.sin() * factor)
    function(X)
    function(X[0])
    with pytest.raises(torch._dynamo.exc.FailOnRecompileLimitHit):
        function(X[0, 1:])


@torch._dynamo.config.patch(recompile_limit=2, fail_on_recompile_limit_hit=True)
def test_nor_do_other_passes_in_the_options():
    for factor in range(2, 6):
        function = compiled(sine, dynamic=False, post_grad_custom_post_pass=Scale(factor))
        assert_close(function(X), X.sin() * factor)
    function(X[0])
    with pytest.raises(torch._dynamo.exc.FailOnRecompileLimitHit):
        function(X[0, 1:])


def test_state_that_keeps_changing_causes_no_recompiles():
    scale = Scale(2)
    first, second = compiled(sine), compiled(lambda x: x.sin() + 1)
    with fxfarm.register_pass("joint", scale):
        first(X)
        scale.factor = 3
        assert_close(second(X), X.sin() * 3 + 1)
        compiles = len(fxfarm.reports())
        for scale.factor in (4, 5):
            first(X), second(X)
        assert len(fxfarm.reports()) == compiles
    scale.factor = 2
    with fxfarm.register_pass("joint", scale):
        assert_close((first(X), second(X)), (X.sin() * 2, X.sin() * 2 + 1))


def test_a_recompile_for_overlapping_inputs_runs_a_pass_once():
    function, data = compiled(lambda a, b: a.add_(1).sin() + b, cache_tag=fresh_tag()), torch.zeros(3)
    with fxfarm.register_pass("pre_grad", Scale(2)):
        function(torch.zeros(2), torch.zeros(2))
        assert_close(function(data[:2], data[1:]), torch.ones(2).sin() * 2 + torch.tensor([1, 0]))


def test_a_compile_keeps_the_passes_that_it_began_with():
    def remove_both(graph):
        for handle in handles:
            handle.remove()

    handles = [fxfarm.register_pass("pre_grad", remove_both), fxfarm.register_pass("post_grad", Scale(2))]
    function = compiled(sine)
    assert_close(function(X), X.sin() * 2)
    assert_close(function(X), X.sin())


def test_threads_with_different_passes_do_not_affect_each_other():
    results = {}

    def work(factor):
        function = compiled(sine, post_grad_custom_post_pass=Scale(factor))
        results[factor] = [function(X) for _ in range(3)]

    threads = [threading.Thread(target=work, args=(factor,)) for factor in (2, 3, 4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_close(results, {factor: [X.sin() * factor] * 3 for factor in (2, 3, 4)})


def raises(graph):
    raise KeyError("no such rule")


def uses_a_later_node(graph):
    first, second = (node for node in graph.nodes if node.op.startswith("call"))
    first.args = (second,)


def mismatches_shapes(graph):
    after_sines(graph, aten.mm.default, next(iter(graph.nodes)))


def drops_the_output(graph):
    graph.output_node().args = ((),)


def adds_an_input(graph):
    with graph.inserting_after(next(iter(graph.nodes))):
        graph.placeholder("extra")


@every_stage
@pytest.mark.parametrize(
    ("broken", "message"),
    [
        (raises, r"(?s)raised KeyError: 'no such rule'.*test_python_passes.py\", line \d+, in raises"),
        (uses_a_later_node, "left an invalid graph"),
        (mismatches_shapes, "left an invalid graph.*mm"),
        (drops_the_output, "had 1 outputs, and now has 0"),
        (adds_an_input, "added, removed or reordered inputs"),
        (lambda graph: torch.fx.Graph(), "returned a new graph"),
    ],
)
def test_a_broken_pass_is_always_an_error_and_nothing_is_stored(stage, broken, message):
    function = compiled(lambda x: x.sin().cos(), strict=False, cache_tag=fresh_tag())
    with (
        fxfarm.register_pass(stage, broken, uuid="1", name="mine", fingerprint=False),
        pytest.raises(RuntimeError, match=message) as caught,
    ):
        function(X)
    assert f"{stage} pass 'mine'" in str(caught.value)
    with fxfarm.register_pass(stage, double, uuid="1", name="mine", fingerprint=False):
        assert_close(function(X), (X.sin() * 2).cos())
    assert last_report().cache == "miss"


@pytest.mark.parametrize(
    ("op", "operand", "message"),
    [
        (aten.sum.dim_IntList, [0], r"output 0 was torch.float32\[3, 4\]"),
        (aten.add_.Tensor, 1, "writes to its argument"),
    ],
)
def test_what_a_pass_may_not_do_after_tracing(op, operand, message):
    with (
        fxfarm.register_pass("post_grad", lambda graph: after_sines(graph, op, operand)),
        pytest.raises(RuntimeError, match=message),
    ):
        compiled(sine)(X)
