"""The executor, on plans written by hand and on real ones that were damaged."""

import gc
import resource
import threading
import weakref

import fxfarm
import msgpack
import pytest
import torch
from fxfarm import _runtime
from fxfarm.errors import Error
from support.eager import compile_afresh

S0 = ["symbol", 0]


def vector(size, **fields):
    return {"sizes": [size], "strides": [1], **fields}


def value(index):
    return {"value": index}


def call(op, args, result, **fields):
    return {"op": op, "args": args, "results": [result], **fields}


def load(types, steps, inputs=(0,), outputs=None, blocks=(), **fields):
    outputs = [value(len(types) - 1)] if outputs is None else outputs
    plan = {"types": types, "inputs": inputs, "blocks": blocks, "steps": steps, "outputs": outputs}
    artifact = {"symbols": [{}], "convention": {"outputs": [{}] * len(outputs)}, "forward": plan}
    return _runtime.load(msgpack.packb({"version": _runtime.ARTIFACT_VERSION} | artifact | fields))


def test_a_plan_binds_sizes_and_calls_aten():
    twice = ["mul", 2, S0]
    steps = [call("aten.mul.Tensor", [value(0), 2.5], 1), call("aten.cat.default", [[value(0), value(1)], 0], 2)]
    plan = load([vector(S0), vector(S0), vector(twice)], steps, outputs=[value(2), {"expr": twice}, None])
    for size in (2, 3):
        joined, length, nothing = plan(torch.ones(size))
        assert (joined.tolist(), length, nothing) == ([1] * size + [2.5] * size, 2 * size, None)
    assert plan.aten_calls == {"aten.mul.Tensor": 1, "aten.cat.default": 1}


def test_a_result_of_aten_gets_the_strides_of_its_type():
    rows, columns = {"sizes": [2, 3], "strides": [3, 1]}, {"sizes": [2, 3], "strides": [1, 2]}
    steps = [call("aten.neg.default", [value(0)], 1), {"kind": "view", "operands": [1], "results": [2]}]
    (memory,) = load([rows, columns, vector(6)], steps)(torch.arange(6.0).view(2, 3))
    assert memory.tolist() == [0, -3, -1, -4, -2, -5]


def test_a_result_of_the_wrong_size_is_not_read():
    steps = [call("aten.neg.default", [value(0)], 1), {"kind": "view", "operands": [1], "results": [2]}]
    with pytest.raises(Error, match=r"needs float32\[9\].*gave float32\[4\]"):
        load([vector(4), vector(9), vector(9)], steps)(torch.ones(4))


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ((torch.ones(5),), r"is float32\[5\] where the plan has float32\[4\]"),
        ((torch.ones(4).double(),), r"is float64\[4\]"),
        ((torch.ones(4, device="meta"),), "on meta"),
        ((3,), "no tensor"),
        ((), "takes 1 arguments, and got 0"),
    ],
)
def test_wrong_arguments_are_named(args, message):
    with pytest.raises(Error, match=message):
        load([vector(4)] * 2, [call("aten.neg.default", [value(0)], 1)])(*args)


VIEW = {"kind": "view", "operands": [0], "results": [1]}
IN_BLOCK = {"kind": "allocate", "results": [1], "block": 0}
COPY_OUT = call("aten.clone.default", [value(1), None], 2)


@pytest.mark.parametrize(
    ("types", "steps", "message"),
    [
        ([vector(4), vector(5)], [VIEW], "outside its buffers"),
        ([vector(4), vector(2, offset=3)], [VIEW], "outside its buffers"),
        ([vector(4), vector(2, offset=-1)], [VIEW], "outside its buffers"),
        ([vector(S0), vector(["add", S0, 1])], [VIEW], "outside its buffers"),
        ([vector(4), {"sizes": [2], "strides": [-1]}], [VIEW], "negative"),
        ([vector(4), {"sizes": [1 << 40], "strides": [1 << 40]}], [VIEW], "larger than any memory"),
        ([vector(4), {"sizes": [2, 2], "strides": [1]}], [VIEW], "2 sizes and 1 strides"),
        ([vector(4), vector(S0)], [VIEW], "s0 is used before"),
        ([vector(4), vector(["symbol", 7])], [VIEW], "s7 is used before"),
        ([vector(4), vector(4)], [VIEW | {"operands": [9]}], "%9 is used before it is defined"),
        ([vector(4), vector(4)], [VIEW | {"results": [-1]}], "%-1 has no type"),
        ([vector(4), vector(4)], [VIEW | {"release": [1]}], "%1 is used after its release"),
        ([vector(4), vector(17), vector(17)], [IN_BLOCK, COPY_OUT], "outside its buffers"),
        ([vector(4), vector(4), vector(4)], [IN_BLOCK | {"offset": 64}, COPY_OUT], "outside its buffers"),
        ([vector(4), vector(4), vector(4)], [IN_BLOCK | {"block": 1}, COPY_OUT], "no block 1"),
        ([vector(4), vector(4)], [IN_BLOCK], "the output %1 is in the arena"),
        ([vector(4), vector(4)], [{"kind": "constant", "args": [b"abc"], "results": [1]}], "outside its buffers"),
        ([vector(4)], [{"kind": "kernel", "kernel": 3}], "no kernel 3"),
        ([vector(4), vector(4)], [VIEW | {"joins_next": True}], "only kernels form a batch"),
        ([vector(4), vector(4)], [call("aten.no_such.default", [], 1)], "no op aten.no_such.default"),
        ([vector(4), vector(4)], [call("aten.neg.default", [], 1)], "takes 1 arguments"),
    ],
)
def test_a_bad_plan_is_a_clear_error(types, steps, message):
    with pytest.raises(Error, match=message):
        load(types, steps, blocks=[64])(torch.ones(4))


@pytest.mark.parametrize(
    "convention",
    [
        {"outputs": [{}, {}]},
        {"mutations": [{"input": 1}]},
        {"outputs": [{"alias": "view_of_result", "base": 4}]},
        {"outputs": [{}], "needs_autograd": True},
    ],
)
def test_a_bad_convention_is_a_clear_error(convention):
    with pytest.raises(Error, match="convention"):
        load([vector(4)], [], convention=convention)


@pytest.fixture
def artifact(monkeypatch):
    """A real one with one kernel, as plain data."""
    seen, real_load = [], _runtime.load
    monkeypatch.setattr(_runtime, "load", lambda data, *rest: seen.append(data) or real_load(data, *rest))
    compile_afresh(lambda x: x * 2 + 1)(torch.ones(100))
    return msgpack.unpackb(seen[0])


def test_a_kernel_never_runs_on_a_buffer_that_is_too_short(artifact):
    assert _runtime.load(msgpack.packb(artifact))(torch.ones(100))[0].tolist() == [3] * 100
    plan = artifact["forward"]
    plan["types"][plan["outputs"][0]["value"]]["sizes"] = [99]
    with pytest.raises(Error, match=r"outside its buffers: \w+ takes 400 bytes .* which has 396"):
        _runtime.load(msgpack.packb(artifact))(torch.ones(100))


def test_a_kernel_may_not_write_to_an_input(artifact):
    plan = artifact["forward"]
    plan["steps"][-1]["operands"] = plan["inputs"] * 2
    with pytest.raises(Error, match="which is in an input"):
        _runtime.load(msgpack.packb(artifact))


def test_a_kernel_that_waits_keeps_its_memory_and_runs_in_the_end(artifact):
    steps = artifact["forward"]["steps"]
    steps[-1]["joins_next"] = True
    with pytest.raises(Error, match="releases a value while kernels wait"):
        _runtime.load(msgpack.packb(artifact))
    steps[-1]["release"] = []
    with pytest.raises(Error, match="has no end"):
        _runtime.load(msgpack.packb(artifact))
    steps.append(call("aten.neg.default", [value(0)], 1))
    with pytest.raises(Error, match="only kernels form a batch"):
        _runtime.load(msgpack.packb(artifact))


def test_code_that_cannot_run_here_is_refused(artifact):
    other = "x86_64_v2" if _runtime.host_target() == "aarch64" else "aarch64"
    for change, message in (({"target": other}, f"built for {other}"), ({"library": b"no ELF"}, "cannot load")):
        with pytest.raises(Error, match=message):
            _runtime.load(msgpack.packb(artifact | change))
    with pytest.raises(Error, match="Artifact"):
        _runtime.load(msgpack.packb(artifact)[:-9])


def test_libraries_use_up_no_descriptors(artifact):
    data, limits = msgpack.packb(artifact), resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        plans = [_runtime.load(data) for _ in range(300)]
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert plans[0](torch.ones(100))[0].sum() == plans[-1](torch.ones(100))[0].sum() == 300


def test_prepared_values_follow_their_weights():
    prepare = {
        "types": [vector(2)] * 2,
        "inputs": [0],
        "steps": [call("aten.neg.default", [value(0)], 1)],
        "outputs": [value(1)],
    }
    plan = load([vector(2)] * 2, [], inputs=[0, 1], prepare=prepare, prepare_inputs=[0])
    first, second = torch.ones(2), torch.full((2,), 2.0)
    (kept,) = plan(first)
    assert (kept.tolist(), plan(second)[0].tolist()) == ([-1, -1], [-2, -2])
    assert plan(first)[0].data_ptr() == kept.data_ptr()
    first.add_(4)
    assert plan(first)[0].tolist() == [-5, -5]


def test_a_steady_call_touches_no_fresh_page():
    compiled, x = compile_afresh(lambda x: (x.sin() - x.sum()).softmax(0)), torch.ones(10 << 20)
    compiled(x)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(5):
        compiled(x)
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before < x.nbytes // resource.getpagesize() // 10


def test_outputs_are_ordinary_tensors_that_outlive_their_graph():
    compiled, x = compile_afresh(lambda x: x + 1), torch.zeros(1 << 16)
    first, second = compiled(x), compiled(x + 1)
    del compiled
    torch.compiler.reset()
    gc.collect()
    _runtime.release_idle_memory()
    assert (first.resize_(1 << 17)[: 1 << 16] == 1).all()
    assert (second._lazy_clone().add_(1) == 3).all() and (second.share_memory_() == 2).all()


def test_an_output_that_is_saved_for_backward_is_freed():
    output = compile_afresh(lambda x: (x @ x).exp())(torch.ones(4, 4, requires_grad=True))
    storage = weakref.ref(output.untyped_storage())
    del output
    assert storage() is None


def test_python_runs_while_a_plan_does():
    """The plan loops until Python, on another thread, clears the flag."""
    flag_type = {"dtype": "bool"}
    echo = {"types": [flag_type], "inputs": [0]}
    regions = [echo | {"outputs": [value(0)]}, echo]
    plan = load([flag_type], [{"kind": "loop", "args": [[], [value(0)]], "regions": regions}], outputs=[])
    flag = torch.tensor(True)
    clearer = threading.Timer(0.05, flag.fill_, [False])
    clearer.start()
    assert plan(flag) == ()
    assert not flag
    clearer.join()


def test_kernels_have_names_in_the_profiler():
    compiled, x = compile_afresh(lambda x: (x * 2).tanh()), torch.ones(8)
    compiled(x)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        compiled(x)
    assert [event for event in profile.events() if event.name.startswith("fxfarm::") and "tanh" in event.name]


def test_ops_that_share_a_kernel_keep_their_own_names():
    compiled = compile_afresh(lambda a, b: ((a[0] @ b[0]).tanh(), (a @ b).tanh()))
    a, b = torch.randn(3, 40, 40), torch.randn(3, 40, 40)
    compiled(a, b)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        compiled(a, b)
    report = fxfarm.reports()[-1]
    assert report.kernels_built + report.kernels_reused == 1
    assert {"fxfarm::mm_tanh", "fxfarm::bmm_tanh"} <= {event.name for event in profile.events()}
