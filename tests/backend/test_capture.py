"""What a request holds, without a farm: equal for programs that compile alike, and different for all others."""

import contextlib
import functools

import msgpack
import pytest
import torch
from fxfarm import _runtime
from fxfarm.capture.dynamo_graph import DynamoGraph
from fxfarm.ir import pack
from fxfarm.passes.running.decoding import decode_dynamo_graph
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

X = torch.ones(4, 6)


def capture(function, *args, dynamic=False, context=contextlib.nullcontext):
    """The program, state and `opaque` of the function's one graph."""
    captured = []

    def backend(gm, inputs):
        dynamo_graph = DynamoGraph.of(gm, inputs)
        captured.append((*dynamo_graph.encode(), dynamo_graph.capture.opaque))
        return lambda *args: dynamo_graph.gm(*args, *dynamo_graph.weights)

    torch.compiler.reset()
    with context():
        torch.compile(function, backend=backend, dynamic=dynamic, fullgraph=True)(*args)
    _runtime.verify(pack(captured[0][0]))
    return captured[0]


def keyed(*args, **kwargs):
    """What is in the key: all but source lines and samples."""

    def strip(value):
        if isinstance(value, dict):
            return {name: strip(item) for name, item in value.items() if name not in ("source", "sample")}
        return [*map(strip, value)] if isinstance(value, list | tuple) else value

    return pack(strip(capture(*args, **kwargs)))


@pytest.mark.parametrize("dynamic", [False, True])
def test_names_and_lines_do_not_count(dynamic):
    def first(a, b):
        return (a - b.sum()).view(a.shape[0] * a.shape[1] + 0 * b.shape[0]) if a.shape[0] + b.shape[0] > 3 else a

    def second(zebra, apple):
        if zebra.shape[0] + apple.shape[0] > 3:
            difference = zebra - apple.sum()
            return difference.view(zebra.shape[0] * zebra.shape[1] + 0 * apple.shape[0])

    assert keyed(first, X, torch.ones(5), dynamic=dynamic) == keyed(second, X, torch.ones(5), dynamic=dynamic)


def test_sizes_are_expressions_and_sample_sizes_do_not_count():
    def function(x):
        return x.reshape(x.shape[0] * x.shape[1])

    program, _, _ = capture(function, X, dynamic=True)
    (node,) = program["graph"]["nodes"]
    assert node["args"][1] == {"expr": ["mul", ["symbol", 0], ["symbol", 1]]}
    assert node["origin"]["source"].startswith(__file__)
    assert [symbol["sample"] for symbol in program["symbols"]] == [4, 6]
    assert keyed(function, X, dynamic=True) == keyed(function, torch.ones(9, 3), dynamic=True)


def test_what_dynamo_assumed_counts():
    def branches(x):
        return x.sin() if x.shape[0] > x.shape[1] - 3 else x

    assert keyed(branches, X, dynamic=True) != keyed(lambda x: x.sin(), X, dynamic=True)


@pytest.mark.parametrize("dynamic", [False, True])
def test_the_graph_is_rebuilt_from_the_program_for_a_plug_in_that_changed_it(dynamic):
    def function(x):
        with torch.no_grad(), torch.autocast("cpu"):
            product = x @ x.t()
        y = torch.nn.functional.pad(x[..., 1::2, None], (0, 1), value=2.0).flatten()
        y[0] = 3
        return product, torch.max(x, dim=0).indices, torch.cat(x.split(2)[::-1]), y.view(x.shape[0], -1).sin()

    def backend(gm, inputs):
        dynamo_graph = DynamoGraph.of(gm, inputs)
        program = msgpack.unpackb(pack(dynamo_graph.encode()[0]).replace(b"method.sin", b"method.cos"))
        return decode_dynamo_graph(program, dynamo_graph).forward

    x = torch.rand(4, 6)
    *same, cosines = torch.compile(function, backend=backend, dynamic=dynamic, fullgraph=True)(x)
    *expected, sines = function(x)
    torch.testing.assert_close((same, cosines**2), (expected, 1 - sines**2))


def test_a_bound_beyond_64_bits_is_no_guard():
    convolve = functools.partial(torch.nn.functional.conv2d, padding="same")
    program, _, _ = capture(lambda x, w: convolve(x, w), torch.ones(2, 3, 8, 9), torch.ones(4, 3, 5, 5), dynamic=True)
    assert program["guards"]
    assert str(2**63 - 1) not in str(program["guards"])


def test_numbers_count_by_type_and_bits():
    numbers = (0.0, -0.0, 0, False, 1, 1.0, True, float("nan"), 1j)
    assert len({keyed(functools.partial(lambda c, x: x * c, number), X) for number in numbers}) == len(numbers)


def test_constants_count_by_their_last_element():
    def with_constant(last):
        @torch.compiler.assume_constant_result
        def constant():
            return torch.tensor([0.0] * 9999 + [last])

        return keyed(lambda x: x + constant(), torch.ones(10_000))

    assert with_constant(1.0) == with_constant(1.0) != with_constant(2.0)


def test_tensor_properties_count():
    inputs = [
        torch.ones(4, 4),
        torch.ones(4, 4).t(),
        torch.ones(4).expand(4, 4),
        torch.ones(4, 4)._neg_view(),
        torch.ones(4, 4, requires_grad=True),
        torch.ones(4, 4, requires_grad=True) * 1,
        torch.nn.Parameter(torch.ones(4, 4)),
        torch.ones(4, 4, dtype=torch.complex64),
        torch.ones(4, 4, dtype=torch.complex64).conj(),
    ]
    assert len({keyed(lambda x: x * 2, x) for x in inputs}) == len(inputs)


def test_a_storage_offset_counts_only_where_the_graph_can_see_it():
    data = torch.arange(12.0)
    assert keyed(lambda x: x[1:] * 2, data[:4]) == keyed(lambda x: x[1:] * 2, data[5:9])
    strided = lambda x: x.as_strided((2,), (1,), 3) * 2  # noqa: E731
    assert keyed(strided, data[1:5]) != keyed(strided, data[2:6])


def test_overlap_counts():
    data = torch.ones(8)
    pairs = [(data[:4], torch.ones(4)), (data[:4], data[1:5]), (data[:4], data[2:6])]
    assert len({keyed(lambda a, b: a.add_(1) * b, *pair) for pair in pairs}) == len(pairs)


@contextlib.contextmanager
def setting(write, value, default):
    write(value)
    try:
        yield
    finally:
        write(default)


def test_ambient_state_counts_but_for_threads():
    partial = functools.partial
    contexts = [
        contextlib.nullcontext,
        torch.no_grad,
        partial(torch.autocast, "cpu", torch.bfloat16),
        partial(torch.autocast, "cpu", torch.float16),
        partial(sdpa_kernel, SDPBackend.MATH),
        partial(sdpa_kernel, SDPBackend.FLASH_ATTENTION),
        partial(setting, torch.set_default_dtype, torch.float64, torch.float32),
        partial(setting, torch.use_deterministic_algorithms, True, False),
        partial(setting, partial(torch.set_autocast_dtype, "cpu"), torch.float16, torch.bfloat16),
        partial(torch._functorch.config.patch, backward_pass_autocast="off"),
    ]
    keys = [keyed(lambda x: x.sin(), X, context=context) for context in contexts]
    assert len(set(keys)) == len(keys)
    threads = partial(setting, torch.set_num_threads, 3, torch.get_num_threads())
    assert keyed(lambda x: x.sin(), X, context=threads) == keys[0]


@torch.compiler.allow_in_graph
def hidden(x):
    return x * 2


@torch.library.custom_op("capture_test::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return x * 2


twice.register_fake(torch.empty_like)
SELECTIVE = functools.partial(create_selective_checkpoint_contexts, [torch.ops.aten.mm.default])


@pytest.mark.parametrize(
    ("function", "named"),
    [
        (lambda x: hidden(x), "hidden"),
        (lambda x: twice(x), "capture_test.twice"),
        (lambda x: checkpoint(lambda y: hidden(y), x, use_reentrant=False), "hidden"),
        (lambda x: checkpoint(torch.sin, x, use_reentrant=False, context_fn=SELECTIVE), "context_fn"),
    ],
)
def test_behaviour_that_hides_in_python_is_named(function, named):
    assert named in capture(function, X)[2]


SLOPES = {"doubling": 2}


class Doubling(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        return gradient * SLOPES["doubling"]


def test_nested_graphs_count_and_hide_nothing(monkeypatch):
    def function(x):
        with torch.autocast("cpu"):
            return checkpoint(lambda y: Doubling.apply(y), x @ x.t(), use_reentrant=False)

    x = X.clone().requires_grad_()
    assert capture(function, x)[2] is None
    before = keyed(function, x)
    monkeypatch.setitem(SLOPES, "doubling", 3)
    assert keyed(function, x) != before


@torch._dynamo.config.patch(install_free_tensors=True)
def test_weights_are_never_in_a_request():
    models = [torch.nn.Linear(6, 2) for _ in range(2)]
    first, second = (keyed(lambda x, model=model: model(x), X) for model in models)
    assert first == second
    assert b"fxfarm.constant" not in first
