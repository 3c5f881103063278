"""Graphs that go to Inductor. Most need no C++, which takes seconds a kernel."""

import functools
import gc
import itertools
import warnings
import weakref

import fxfarm
import pytest
import torch
from fxfarm.inductor.traced import _TracedGraph
from fxfarm.inductor.whole import WholeGraph
from fxfarm.wrapped.placement import Placement
from support import custom_passes
from support.conformance.programs import Reverse
from support.conformance.verdicts import FAULTS, judge
from support.custom_passes import FIRST_LEVEL, STAGES, Spy, fresh_tag, is_call, last_report
from support.eager import compare, compile_afresh
from support.farm import fxfarm as command
from torch._inductor.codegen.wrapper import PythonWrapperCodegen
from torch._inductor.runtime.cache_dir_utils import cache_dir
from torch.testing import assert_close

X = torch.randn(4, 4)


def product(x):
    return x @ x


def by_inductor(function, dynamic=False, **options):
    """As in a new process."""
    torch.compiler.reset()
    return torch.compile(function, backend="fxfarm", dynamic=dynamic, options={"compiler": "inductor", **options})


def outcome(function=product, *args, **options):
    args = args or (X,)
    assert_close(by_inductor(function, **options)(*args), function(*args))
    assert last_report().compiled_by == "inductor"
    return last_report().cache, last_report().level


def test_a_setting_is_passed_on_and_named_by_explain():
    tag = fresh_tag()
    assert [outcome(cache_tag=tag), outcome(cache_tag=tag)] == [("miss", None), ("hit", 0)]
    seen = []
    with fxfarm.register_pass("post_grad", lambda _: seen.append(torch._inductor.config.unroll_reductions_threshold)):
        assert outcome(cache_tag=tag, **{"unroll-reductions-threshold": 3}) == ("bypass", None)
    assert seen == [3]

    assert outcome(cache_tag=tag, size_asserts=False) == ("miss", None)
    assert last_report().traced_because == "Inductor's setting size_asserts changed"
    assert "Inductor: size_asserts True -> False" in command("explain", last_report().key).stdout
    with torch._inductor.config.patch(size_asserts=False, compile_threads=3):
        assert outcome(cache_tag=tag) == ("hit", 0)

    shown = command("cache", "show", last_report().key).stdout
    for field in ("mode", "Triton", "C++ compiler", "CPU level", "CPU features", "num_threads"):
        assert field in shown
    assert " /" not in shown
    with pytest.raises(RuntimeError, match="'size_asserts' takes a bool"):
        outcome(size_asserts="no")


def test_a_mode_is_in_the_key(monkeypatch):
    monkeypatch.setenv("FXFARM_COMPILER", "inductor")
    monkeypatch.setenv("FXFARM_CACHE_TAG", fresh_tag())
    for mode in ("default", "reduce-overhead"):
        torch.compile(product, backend="fxfarm", mode=mode)(X)
    assert "mode default -> reduce-overhead" in command("explain", last_report().key).stdout


class Swap:
    """Turns `x @ y` into `y @ x`, and counts its runs."""

    fingerprint = False

    def __init__(self):
        self.runs = 0

    def __call__(self, graph):
        self.runs += 1
        for node in graph.nodes:
            if is_call(node, "mm"):
                node.args = node.args[::-1]


@pytest.mark.parametrize(
    ("stage", "timing", "uuid", "runs", "caches"),
    [
        ("pre_grad", "late", "1", 1, ["miss", "hit"]),
        ("pre_grad", "early", None, 2, ["miss", "hit"]),
        ("joint", "default", "1", 1, ["miss", "hit"]),
        ("post_grad", "default", "1", 1, ["miss", "hit"]),
        ("post_grad", "default", None, 2, ["bypass", "bypass"]),
    ],
)
def test_passes_run_once_for_an_entry(stage, timing, uuid, runs, caches):
    swap, y, tag, found = Swap(), torch.randn(4, 4), fresh_tag(), []
    with fxfarm.register_pass(stage, swap, uuid=uuid, name="swap"):
        for _ in range(2):
            assert_close(by_inductor(torch.mm, cache_tag=tag, pre_grad_pass_timing=timing)(X, y), y @ X)
            found.append(last_report())
    assert (swap.runs, [report.cache for report in found]) == (runs, caches)
    assert [(run.stage, run.name, run.changed) for run in found[0].passes] == [(stage, "swap", True)]


def test_a_changed_fingerprint_misses():
    def swap_if(graph):
        for node in graph.nodes:
            if swaps and is_call(node, "mm"):
                node.args = node.args[::-1]

    y, tag, found = torch.randn(4, 4), fresh_tag(), []
    for swaps in (True, False, True):
        with fxfarm.register_pass("post_grad", swap_if, uuid="1"):
            assert_close(by_inductor(torch.mm, cache_tag=tag)(X, y), y @ X if swaps else X @ y)
        found.append(last_report())
    assert [report.cache for report in found] == ["miss", "miss", "hit"]
    assert "swaps changed" in found[1].reason


def ops_run_by(call):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        call()
    return [event.name.removeprefix("aten::") for event in profile.events()]


@pytest.mark.parametrize("hint", [{"fuse": False}, {"exact": True}], ids=["fuse", "exact"])
def test_a_hint_leaves_ops_to_aten(hint):
    def hinted(x):
        with fxfarm.hints(**hint):
            return x.sin().exp()

    tag, x = fresh_tag(), X.clone().requires_grad_()
    for cache in ("miss", "hit"):
        compiled = by_inductor(hinted, cache_tag=tag)
        compare(compiled, hinted, lambda: (X.clone().requires_grad_(),), exact=True)
        assert (last_report().cache, [*last_report().honoured_hints]) == (
            cache,
            [f"{k}={v}".lower() for k, v in hint.items()],
        )
    assert {"sin", "exp", "cos", "mul"} <= {*ops_run_by(lambda: compiled(x).backward(X))}


def test_recompute_steers_the_partitioner():
    def hinted(x):
        with fxfarm.hints(recompute=wanted, exact=True):
            hidden = (x @ X).sin()
        return hidden @ x

    for wanted in (True, False):
        result = by_inductor(hinted)(X.clone().requires_grad_())
        ops = ops_run_by(functools.partial(result.backward, X))
        assert (ops.count("mm") + ops.count("addmm"), ops.count("sin")) == ((4, 1) if wanted else (3, 0))
        assert f"recompute={wanted}".lower() in last_report().honoured_hints


def test_code_that_names_a_file_of_its_builder_is_not_stored(monkeypatch):
    """As a C++ wrapper does for a GPU's kernels."""

    def write_header(wrapper, usual=PythonWrapperCodegen.write_header):
        usual(wrapper)
        wrapper.header.writeline(f'binary = "{cache_dir()}/kernel.cubin"')

    monkeypatch.setattr(PythonWrapperCodegen, "write_header", write_header)
    tag = fresh_tag()
    assert [outcome(cache_tag=tag)[1] for _ in range(3)] == [None] * 3
    assert "names a file" in last_report().reason


@pytest.mark.parametrize("how", ["automatic", "marked", "dynamic=True"])
def test_a_frame_with_dynamic_sizes_serves_other_sizes(how):
    def first_of(rows):
        return rows["x"] @ X

    tag = fresh_tag()
    for size in (5, 7):
        compiled = by_inductor(first_of, dynamic=how == "dynamic=True" or None, cache_tag=tag)
        if how == "automatic":
            compiled({"x": X})
        x = torch.randn(size, 4)
        if how == "marked":
            torch._dynamo.mark_dynamic(x, 0)
        assert_close(compiled({"x": x}), x @ X)
    assert last_report().level == FIRST_LEVEL


def test_hints_reach_passes_and_the_key():
    def hinted(x, w):
        with fxfarm.hints(tile=tile, backward={"tile": 0}):
            return x @ w

    tag, w = fresh_tag(), torch.randn(4, 4, requires_grad=True)
    for tile, cache in ((1, "miss"), (2, "miss"), (1, "hit")):
        spy = Spy()
        with fxfarm.register_pass("post_grad", spy, uuid="1"):
            assert outcome(hinted, X, w, cache_tag=tag)[0] == cache
        assert spy.hints("mm") == ([{"tile": tile}, {"tile": 0}] if cache == "miss" else [])


def test_a_pass_that_raises_is_the_users_error():
    for stage in STAGES:
        with fxfarm.register_pass(stage, lambda _: 1 / 0), pytest.raises(RuntimeError, match=r"PassError.*division"):
            by_inductor(product, strict=False)(X)


def test_guards_that_inductor_adds_select_the_variant():
    def assume_tall(graph):
        for node in graph.nodes:
            if is_call(node, "mm") and node.args[0].meta["val"].shape[0] <= 8:
                node.args = node.args[0], node.args[0].graph.find_nodes(op="placeholder")[-1]

    def function(x, one, other):
        return x @ one, other @ other

    tag, one, other, found = fresh_tag(), torch.randn(4, 4), torch.randn(4, 4), []
    with fxfarm.register_pass("post_grad", assume_tall, uuid="1"):
        for sizes in ((9, 5), (6, 12)):
            compiled = by_inductor(function, dynamic=None, cache_tag=tag, skip_dynamo=False)
            for rows in sizes:
                x = torch.randn(rows, 4)
                torch._dynamo.mark_dynamic(x, 0)
                assert_close(compiled(x, one, other)[0], x @ (one if rows > 8 else other))
                found.append(last_report().cache)
    assert found == ["miss", "miss", "hit", "hit"]


def test_a_custom_op_is_looked_up_by_its_traced_graphs():
    tag, found = fresh_tag(), []
    for transposes in (False, False, True):
        with torch.library._scoped_library("inductor_test", "FRAGMENT") as library:
            library.define("twice(Tensor x) -> Tensor")
            library.impl("twice", lambda x: x + x, "CPU")
            torch.library.register_fake("inductor_test::twice", torch.empty_like, lib=library)
            op = torch.ops.inductor_test.twice.default
            backward = functools.partial(lambda _, g, op, t: op(g.t()).t() @ g if t else op(g), op=op, t=transposes)
            torch.library.register_autograd(op, backward, lib=library)

            def function(x, op=op):
                return op(x)

            compare(by_inductor(function, cache_tag=tag), function, lambda: (X.clone().requires_grad_(),))
            found.append((last_report().cache, last_report().level))
    assert found == [("miss", None), ("hit", 2), ("miss", None)]


@torch.library.custom_op("inductor_test_sizes::double", mutates_args=())
def double(x: torch.Tensor) -> torch.Tensor:
    return x + x


double.register_fake(torch.empty_like)
double.register_autograd(lambda _, gradient: double(gradient))


def test_guards_of_a_traced_forward_graph_do_not_make_its_backward_graph_miss(monkeypatch):
    """A load leaves out the guards that others imply, and a build has them all."""
    build, tag, found = _TracedGraph.build, fresh_tag(), []

    def build_with_guards(graph):
        size = next(each for each in graph._inputs if isinstance(each, torch.SymInt))
        bool(size < 100 and size < 10)
        return build(graph)

    def function(x):
        return double(x @ x)

    monkeypatch.setattr(_TracedGraph, "build", build_with_guards)
    for size in (7, 9, 12, 14):
        x = torch.randn(size, size)
        compare(by_inductor(function, dynamic=True, cache_tag=tag), function, lambda x=x: (x.clone().requires_grad_(),))
        found.append(last_report().cache)
    assert found == ["miss", "hit", "miss", "hit"]


def widening_product(x):
    return torch.ops.higher_order.out_dtype(torch.ops.aten.mm.default, torch.int32, x, x)


def test_what_the_farm_does_not_compile_goes_to_inductor():
    def run(**options):
        torch.compiler.reset()
        x = torch.randint(-99, 99, (32, 32), dtype=torch.int8)
        assert_close(custom_passes.compiled(widening_product, cache_tag=tag, **options)(x), x.int() @ x.int())
        return last_report().compiled_by, last_report().cache

    tag = fresh_tag()
    with pytest.warns(fxfarm.FxfarmWarning, match="goes to Inductor: the graph has the higher-order op out_dtype"):
        assert [run(strict=False), run(strict=False)] == [("inductor", "miss"), ("inductor", "hit")]
    assert "out_dtype" in last_report().reason
    assert run(compiler="inductor") == ("inductor", "hit")
    assert run(compiler="native", strict=False) == ("eager", "bypass")
    with pytest.raises(RuntimeError, match="UnsupportedError"):
        run()


@pytest.mark.filterwarnings("ignore::fxfarm.FxfarmWarning")
def test_the_sweeps_find_a_graph_that_runs_eagerly_although_inductor_compiles_it(monkeypatch):
    def check(backend):
        if backend == "inductor":
            assert is_right
        else:
            compile_afresh(widening_product, backend)(torch.ones(33, 33, dtype=torch.int8))

    monkeypatch.setattr("fxfarm.inductor.levels.compile_with_inductor", lambda *_, **__: 1 / 0)
    for is_right in (True, False):
        status = judge(check, "").status
        assert (status, status in FAULTS) == ("uncompiled" if is_right else "falls back", is_right)


def test_what_tracing_gets_wrong_does_not_go_to_inductor():
    def function(x):
        return Reverse.apply(x)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", fxfarm.FxfarmWarning)
        compare(by_inductor(function, strict=False), function, lambda: (X.clone().requires_grad_(),))
    assert (last_report().compiled_by, "custom function" in last_report().reason) == ("eager", True)


def test_a_stored_verdict_keeps_a_mistraced_graph_from_inductor():
    def function(a, b):
        a.copy_(b.t() @ b)
        return a @ a

    tag, found = fresh_tag(), []
    for _ in range(2):
        torch.compiler.reset()
        whole = torch.randn(6, 4, requires_grad=True).clone()
        with warnings.catch_warnings(action="ignore"):
            custom_passes.compiled(function, strict=False, cache_tag=tag)(whole[:4], whole.detach()[2:])
        found.append((last_report().compiled_by, last_report().reason))
    assert found == [("eager", "the graph writes to an input that overlaps another with gradients of its own")] * 2


@pytest.mark.parametrize("options", [{}, {"cache": "read-only"}, {"audit": True}], ids=["writer", "reader", "audit"])
def test_a_client_that_can_neither_load_nor_build_spoils_nothing(options, monkeypatch):
    def run(**options):
        with warnings.catch_warnings(action="ignore"):
            assert_close(by_inductor(product, cache_tag=tag, skip_dynamo=False, strict=False, **options)(X), X @ X)
        return last_report().compiled_by, last_report().cache

    def run_broken():
        with monkeypatch.context() as patch:
            for name in ("load", "build"):
                patch.setattr(WholeGraph, name, lambda *_: 1 / 0)
            assert run(**options) == ("eager", "bypass")
            assert "ZeroDivisionError" in last_report().reason

    tag = fresh_tag()
    with fxfarm.register_pass("post_grad", Spy(), uuid="1"):
        run_broken()
        assert [run(cache="read-only"), run()] == [("inductor", "miss")] * 2
        run_broken()
        assert run(cache="read-only") == ("inductor", "hit")


def test_a_call_whose_inputs_overlap_runs_eagerly():
    def function(a, b):
        a.copy_(b @ b)
        return b @ b

    def check(compiled, cut):
        compare(lambda whole: compiled(*cut(whole)), lambda whole: function(*cut(whole)), lambda: (whole.clone(),))

    tag, whole = fresh_tag(), torch.randn(2, 4, 4)
    for level in (None, FIRST_LEVEL):
        compiled = by_inductor(function, cache_tag=tag)
        with warnings.catch_warnings():
            warnings.simplefilter("error", fxfarm.FxfarmWarning)
            check(compiled, lambda whole: (whole[0], whole[1]))
        assert last_report().level == level
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", fxfarm.FxfarmWarning)
            check(compiled, lambda whole: (whole[0], whole.view(8, 4)[2:6]))


def test_outputs_that_the_loss_does_not_use():
    def function(x, w, idle):
        hidden = x @ w
        return hidden, hidden @ torch.tensor([[torch.inf] * 4] * 4), x @ idle

    def args():
        return X, X.clone().requires_grad_(), X.clone().requires_grad_()

    tag = fresh_tag()
    for _ in range(2):
        x, w, idle = args()
        by_inductor(function, cache_tag=tag)(x, w, idle)[0].sum().backward()
        assert idle.grad is None
        assert_close(w.grad, X.t() @ torch.ones(4, 4))
    assert [(report.compiled_by, report.cache) for report in fxfarm.reports()[-2:]] == [("inductor", "hit")] * 2


def test_a_part_of_the_backward_graph_is_no_recompile_of_the_program():
    def function(x, w):
        hidden = x @ w
        return hidden @ w, hidden @ w.t()

    compiled, known = by_inductor(function, dynamic=True, strict=True), len(fxfarm.reports())
    with torch._dynamo.config.patch(recompile_limit=1, automatic_dynamic_shapes=False):
        for rows in range(5, 9):
            x, w = torch.randn(rows, 4), X.clone().requires_grad_()
            with torch.compiler.set_stance("default" if rows == 5 else "fail_on_recompile"):
                assert_close(*(torch.autograd.grad(run(x, w)[0].sum(), w) for run in (compiled, function)))
    parts = [report for report in fxfarm.reports()[known:] if report.function.startswith("a part of the backward")]
    assert [report.compiled_by for report in parts] == ["inductor"] * 2


def test_an_unused_output_beside_a_branch():
    def function(x, w):
        hidden = torch.cond(flag, lambda w: w @ x, lambda w: x @ w, (w,))
        return hidden, hidden @ infinite

    tag, flag, infinite = fresh_tag(), torch.tensor(False), torch.full_like(X, torch.inf)
    for _ in range(2):
        w = X.clone().requires_grad_()
        by_inductor(function, cache_tag=tag, strict=True)(X, w)[0].sum().backward()
        assert_close(w.grad, X.t() @ torch.ones(4, 4))


def test_another_device():
    """What a GPU's key and trace need, as far as "meta" shows it."""
    flat, tag = torch.empty(40, device="meta"), fresh_tag()
    overlapping = flat[:16].view(4, 4), flat[8:24].view(4, 4)
    assert by_inductor(torch.mm)(*overlapping).is_meta
    assert last_report().compiled_by == "inductor"
    for start, cache in ((0, "miss"), (4, "hit"), (1, "miss")):
        by_inductor(product, cache_tag=tag)(flat[start : start + 16].view(4, 4))
        assert last_report().cache == cache


def test_a_compile_keeps_no_tensor_alive():
    x = X.clone().requires_grad_()
    with fxfarm.register_pass("post_grad", Spy(), uuid="1"):
        compiled, alive = by_inductor(product, cache_tag=fresh_tag()), weakref.ref(x)
        compiled(x)
        del x
        gc.collect()
        assert alive() is None


def test_views_overlap_exactly_if_they_share_an_element():
    whole = torch.arange(120).view(4, 5, 6)
    cuts = [
        whole[a : a + 2, b : b + n, c : c + m]
        for a, b, n, c, m in itertools.product((0, 1), (0, 3), (1, 2), (0, 2, 4), (1, 2))
    ]
    for pair in itertools.product(cuts, repeat=2):
        assert bool(Placement.of(pair, [0], []).misfit(pair)) == torch.isin(*map(torch.flatten, pair)).any()


def test_double_backward_raises_and_drops_no_term():
    x = X.clone().requires_grad_()
    (gradient,) = torch.autograd.grad(by_inductor(lambda x: (x @ x) @ x)(x).sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="double backward"):
        torch.autograd.grad((gradient * x).sum(), x)


def test_the_graph_may_be_retained():
    w = X.clone().requires_grad_()
    loss = compile_afresh(lambda w: (X @ w) @ w, options={"compiler": "inductor"})(w).sum()
    assert_close(torch.autograd.grad(loss, w, retain_graph=True), torch.autograd.grad(loss, w))


@pytest.mark.parametrize(
    ("setting", "words"), [("freezing", "weights"), ("aten_distributed_optimizations.spmd_check", "ranks")]
)
def test_what_must_not_be_shared(setting, words):
    with torch.no_grad():
        assert outcome(**{setting: True}) == ("bypass", None)
    assert words in last_report().reason
