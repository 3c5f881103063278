"""Streams, memory, errors and CUDA graphs."""

import copy
import threading

import pytest
import torch
import torch.nn.functional as F
from fxfarm.errors import FxfarmWarning
from support import gpu
from support.eager import assert_like_eager, compile_afresh


def block(x):
    return (x @ x.t()).softmax(0) + x.sum()


def randn(*sizes):
    return torch.randn(sizes, device="cuda")


def test_a_call_launches_on_the_current_stream_and_waits_for_nothing():
    compiled, x, side = compile_afresh(block), randn(8, 8), torch.cuda.Stream()
    compiled(x)
    gpu.clear_activity()
    with torch.cuda.stream(side):
        compiled(x)
    assert {launch.stream for launch in gpu.launches()} == {side.cuda_stream}
    assert not any(gpu.counts())


def test_a_new_thread_gets_a_context():
    compiled, x, results = compile_afresh(lambda x: x.cos() * 5), randn(8), []
    compiled(x)
    thread = threading.Thread(target=lambda: results.append(compiled(x)))
    thread.start()
    thread.join()
    torch.testing.assert_close(results, [x.cos() * 5])


def test_memory_comes_from_pytorchs_allocator_and_goes_back():
    compiled, x = compile_afresh(lambda x: (x.exp().t() + x.exp()).sum(0)), randn(256, 256)
    compiled(x)
    before = torch.cuda.memory_allocated()
    result = compiled(x)
    result.record_stream(torch.cuda.Stream())
    assert torch.cuda.memory_allocated() == before + result.nbytes
    del result
    assert torch.cuda.memory_allocated() == before


def test_an_input_that_is_not_aligned_takes_another_form():
    compiled, memory = compile_afresh(lambda x: x.exp() + x.sum()), randn(70)
    for offset in (0, 1):
        x = memory[offset : offset + 64]
        torch.testing.assert_close(compiled(x), x.exp() + x.sum())
    assert len({launch.entry for launch in gpu.launches()}) == 2


def test_inputs_are_updated_and_control_flow_runs():
    def step(cache, rows, x):
        cache[2:4] = x.sin()
        rows.mul_(2)
        return torch.cond(x.sum() > 0, lambda x: x + 1, lambda x: x - 1, (x,))

    assert_like_eager(step, randn(6, 8), randn(3, 8).t(), randn(2, 8))


def test_a_bad_index_is_an_error_as_in_eager():
    compiled = compile_afresh(lambda table, index: F.embedding(index, table) * 2)
    with pytest.raises(RuntimeError, match="device-side assert"):
        compiled(randn(4, 8), torch.tensor([1, 4], device="cuda")).cpu()
    assert "index out of bounds" in gpu.take_fault()


@pytest.mark.parametrize("mode", [None, "reduce-overhead"])
def test_a_call_can_be_captured_in_the_users_graph(mode):
    compiled, x = compile_afresh(block, mode=mode), randn(8, 8)
    for _ in range(4):
        compiled(x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = compiled(x)
    del compiled
    torch.compiler.reset()
    x.normal_()
    graph.replay()
    torch.testing.assert_close(result, block(x))


def replays_in(call):
    gpu.clear_activity()
    call()
    return gpu.counts().graph_launches, len(gpu.launches())


def test_reduce_overhead_never_overwrites_a_result_that_is_held():
    compiled, inputs = compile_afresh(block, mode="reduce-overhead"), [randn(8, 8) for _ in range(12)]
    for x in inputs[:4]:
        compiled(x)
    assert replays_in(lambda: compiled(inputs[0])) == (1, 0)
    results = [compiled(x) for x in inputs]
    assert replays_in(lambda: compiled(inputs[0])) == (1, 0)
    torch.testing.assert_close(results, [block(x) for x in inputs])


@pytest.mark.parametrize("moves", [False, True])
def test_reduce_overhead_writes_to_inputs_and_keeps_views(moves):
    def update(state, x):
        state.mul_(0.5).add_(x)
        doubled = state * 2
        return state[1:], doubled, doubled[2:]

    compiled, x, states = compile_afresh(update, mode="reduce-overhead"), randn(8), [randn(8) for _ in range(2)]
    expected = copy.deepcopy(states)
    for turn in range(8):
        state = states[turn % 2 * moves]
        tail, doubled, part = compiled(state, x)
        torch.testing.assert_close((tail, doubled, part), update(expected[turn % 2 * moves], x))
        assert (tail.data_ptr(), part.data_ptr()) == (state.data_ptr() + 4, doubled.data_ptr() + 8)
    torch.testing.assert_close(states, expected)
    assert replays_in(lambda: compiled(states[0], x)) == (1, 0)


@pytest.mark.parametrize(("calls", "accumulates"), [(1, False), (1, True), (2, False)])
def test_reduce_overhead_trains_as_eager(calls, accumulates):
    start = torch.nn.Sequential(
        torch.nn.Linear(8, 8), torch.nn.LayerNorm(8), torch.nn.GELU(), torch.nn.Linear(8, 8)
    ).cuda()
    batches = [randn(4, 8) for _ in range(10)]

    def train(compiler):
        model = copy.deepcopy(start)
        forward, optimizer, losses = compiler(model), torch.optim.SGD(model.parameters(), lr=0.1), []
        for turn, x in enumerate(batches):
            gpu.clear_activity()
            losses.append(sum(forward(x + call).square().mean() for call in range(calls)))
            losses[-1].backward()
            if not accumulates or turn % 2:
                optimizer.step()
                optimizer.zero_grad()
        return losses, model.state_dict()

    eager = train(lambda model: model)
    torch.testing.assert_close(train(torch.compile(backend="fxfarm", mode="reduce-overhead")), eager)
    assert (gpu.counts().graph_launches, gpu.launches()) == (2 * calls, [])


def test_reduce_overhead_waits_for_a_stream_that_was_recorded():
    compiled, x, side = compile_afresh(block, mode="reduce-overhead"), randn(8, 8), torch.cuda.Stream()
    for _ in range(4):
        compiled(x)
    compiled(x).record_stream(side)
    for waits in (1, 0):
        assert replays_in(lambda: compiled(x)) == (1, 0)
        assert gpu.counts().stream_waits == waits


@pytest.mark.parametrize("spare_mib", [30, 6], ids=["fits", "does not fit"])
def test_reduce_overhead_needs_no_more_memory_than_a_usual_run(spare_mib):
    x = randn(8)
    compiled = compile_afresh(lambda x: torch.mm(x.expand(5 << 17, 8), x.expand(8, 8)), mode="reduce-overhead")
    torch.cuda.empty_cache()
    # What is left of a segment that stays in use serves a usual run, but no capture.
    pinned = torch.empty(42 << 20, dtype=torch.uint8, device="cuda")
    del pinned
    pinned = torch.empty(20 << 20, dtype=torch.uint8, device="cuda")
    limit = torch.cuda.memory_reserved() + (spare_mib << 20)
    torch.cuda.set_per_process_memory_fraction(limit / torch.cuda.mem_get_info()[1])
    try:
        for _ in range(5):
            torch.testing.assert_close(compiled(x)[-1], x * x.sum())
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    del pinned
    assert (gpu.counts().graph_launches > 0) == (spare_mib == 30)


def test_reduce_overhead_has_a_graph_for_each_size():
    compiled = compile_afresh(block, mode="reduce-overhead", dynamic=True)
    inputs = [randn(5, 8), randn(7, 8)]
    for x in inputs * 4:
        torch.testing.assert_close(compiled(x), block(x))
    assert replays_in(lambda: [compiled(x) for x in inputs]) == (2, 0)


def test_reduce_overhead_says_what_it_cannot_capture():
    x = randn(9)
    with (
        torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True),
        pytest.warns(FxfarmWarning, match="nonzero"),
    ):
        compiled = compile_afresh(lambda x: (x > 0).nonzero() + 1, mode="reduce-overhead")
        for _ in range(4):
            torch.testing.assert_close(compiled(x), (x > 0).nonzero() + 1)
    assert gpu.counts().graph_launches == 0
