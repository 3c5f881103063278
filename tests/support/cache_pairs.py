"""Pairs of programs that other caches have confused, or have failed to recognise as one.

A case takes `b`, which is false for its first variant and true for its second, and yields a function and the argument
lists of its calls. It is a generator so that it can hold ambient state around them.
"""

import contextlib
import os
import traceback
from dataclasses import dataclass
from unittest import mock

import fxfarm
import torch
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint


@dataclass(frozen=True)
class Case:
    setup: object
    #: Whether the second variant must hit the first one's entry.
    same: bool
    #: Whether a hit is at the second level, and so traces again.
    opaque: bool
    dynamic: bool | None
    graphs: int


CASES = {}


def case(name=None, same=False, opaque=False, dynamic=None, graphs=1):
    def add(setup):
        CASES[name or setup.__name__] = Case(contextlib.contextmanager(setup), same, opaque, dynamic, graphs)

    return add


def matrix(*sizes, grad=False):
    sizes = sizes or (4, 6)
    return torch.linspace(-1, 2, torch.Size(sizes).numel(), dtype=torch.float32).reshape(sizes).requires_grad_(grad)


def one_call(*sizes, grad=False):
    return lambda: [(matrix(*sizes, grad=grad),)]


# Constants


@case()
def last_of_a_few_constants(b):
    yield (lambda x: x + torch.tensor([1.0, 1.0, 1.0, 2.0 + b])), one_call(4)


@case(opaque=True)
def last_of_many_constants(b):
    # Dynamo would make an input of a tensor that it can see, but the tracer bakes this one into the graph.
    @torch.compiler.allow_in_graph
    def add_constant(x):
        return x + torch.tensor([1.0] * 9_999 + [2.0 + b])

    yield (lambda x: add_constant(x)), one_call(10_000)


for name, (first, second) in {"zero_sign": (0.0, -0.0), "int_float": (1, 1.0), "int_bool": (1, True)}.items():

    @case(name)
    def _(b, numbers=(first, second)):
        number = numbers[b]
        yield (lambda x, flag: (1 / (x * number), flag + number)), lambda: [(torch.ones(3), torch.ones(3).bool())]


# Ambient state


@contextlib.contextmanager
def setting(read, write, value):
    before = read()
    write(value)
    try:
        yield
    finally:
        write(before)


def default_dtype(b):
    return setting(torch.get_default_dtype, torch.set_default_dtype, torch.float64 if b else torch.float32)


@case()
def default_dtype_without_inputs(b):
    with default_dtype(b):
        yield (lambda: torch.ones(3)), lambda: [()]


@case()
def default_dtype_of_division(b):
    with default_dtype(b):
        yield (lambda x: x / 2), lambda: [(torch.arange(3),)]


@case()
def autocast_on(b):
    with torch.autocast("cpu", enabled=b):
        yield (lambda x: x @ x), one_call(4, 4)


@case()
def autocast_dtype(b):
    with torch.autocast("cpu", dtype=torch.float16 if b else torch.bfloat16):
        yield (lambda x: x @ x), one_call(4, 4)


@case()
def autocast_inside_the_graph(b):
    def function(x):
        with torch.autocast("cpu"):
            return x @ x

    read, write = (lambda: torch.get_autocast_dtype("cpu")), (lambda dtype: torch.set_autocast_dtype("cpu", dtype))
    with setting(read, write, torch.float16 if b else torch.bfloat16):
        yield function, one_call(4, 4)


@case()
def attention_backend(b):
    with setting(torch.backends.cuda.flash_sdp_enabled, torch.backends.cuda.enable_flash_sdp, not b):
        yield (lambda x: torch.nn.functional.scaled_dot_product_attention(x, x, x)), one_call(1, 2, 4, 8)


@case()
def grad_mode(b):
    with torch.set_grad_enabled(b):
        yield (lambda x: x.sin()), one_call(grad=True)


@case(same=True)
def thread_count(b):
    with setting(torch.get_num_threads, torch.set_num_threads, 1 + b):
        yield (lambda x: x.sum()), lambda: [(torch.ones(1 << 20),)]


# Behaviour that hides in Python


@case(opaque=True)
def custom_op_backward(b):
    @torch.library.custom_op("pairs::copy", mutates_args=())
    def copy(x: torch.Tensor) -> torch.Tensor:
        return x.clone()

    copy.register_fake(torch.empty_like)
    copy.register_autograd(lambda ctx, grad: grad * (5 if b else 3))
    yield (lambda x: torch.ops.pairs.copy(x)), one_call(grad=True)


@case(opaque=True)
def custom_op_starts_to_mutate(b):
    @torch.library.custom_op("pairs::increment", mutates_args=("x",) if b else ())
    def increment(x: torch.Tensor) -> None:
        if b:
            x.add_(1)

    increment.register_fake(lambda x: None)

    def function(x):
        torch.ops.pairs.increment(x)
        return x * 2

    yield function, one_call()


@case(opaque=True)
def custom_op_result_dtype(b):
    dtype = torch.float64 if b else torch.float32

    @torch.library.custom_op("pairs::convert", mutates_args=())
    def convert(x: torch.Tensor) -> torch.Tensor:
        return x.to(dtype, copy=True)

    convert.register_fake(lambda x: torch.empty_like(x, dtype=dtype))
    yield (lambda x: torch.ops.pairs.convert(x) + 1), one_call()


@case(opaque=True)
def op_that_a_user_adds_to_aten(b):
    with torch.library._scoped_library("aten", "FRAGMENT") as library:
        library.define("pairs_scale(Tensor x) -> Tensor")
        library.impl("pairs_scale", lambda x: x * (5 if b else 3), "CompositeImplicitAutograd")
        yield (lambda x: torch.ops.aten.pairs_scale(x)), one_call()


FACTOR = 2


@torch.compiler.allow_in_graph
def scaled(x):
    return x.sin() * FACTOR


@case(opaque=True)
def opaque_callable(b):
    with mock.patch.dict(globals(), FACTOR=7 if b else 2):
        yield (lambda x: scaled(x)), one_call(grad=True)


@case(opaque=True)
def opaque_callable_in_a_nested_graph(b):
    with mock.patch.dict(globals(), FACTOR=7 if b else 2):
        yield (lambda x: checkpoint(lambda y: scaled(y), x, use_reentrant=False)), one_call(grad=True)


@case()
def autograd_function_backward(b):
    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.clone()

        @staticmethod
        def backward(ctx, grad):
            return grad * (5 if b else 3)

    yield (lambda x: Scale.apply(x)), one_call(grad=True)


# Dynamic shapes


@case()
def guards_of_another_program(b):
    def with_idle_branch(x):
        if x.size(0) < 8:
            pass
        return x.sin()

    def calls():
        tensors = [matrix(size) for size in ((4, 32) if b else (4,))]
        for tensor in tensors:
            torch._dynamo.mark_dynamic(tensor, 0, **({"min": 2, "max": 64} if b else {}))
        return [(tensor,) for tensor in tensors]

    yield (lambda x: x.sin()) if b else with_idle_branch, calls


@case(same=True, dynamic=True)
def other_sample_sizes(b):
    yield (lambda x: x.exp().sum(0)), lambda: [(matrix(n, 3),) for n in ((13, 5) if b else (16, 64))]


@case(dynamic=True)
def guard_that_tracing_adds(b):
    # Its gradient formula branches on which side is longer.
    yield (
        (lambda x: torch.linalg.qr(x)[1].abs().sum()),
        lambda: [(torch.randn((3, 5) if b else (5, 3)).requires_grad_(),)],
    )


# Inputs


def overlapping():
    buffer = matrix(8)
    return buffer[:6], buffer[2:]


def one_tensor_twice():
    return (matrix(6),) * 2


for arguments in (overlapping, one_tensor_twice):

    @case(arguments.__name__)
    def _(b, arguments=arguments):
        yield (lambda x, y: x.add_(1) * y), lambda: [arguments() if b else (matrix(6), matrix(6))]


LAYOUTS = {
    "transposed": lambda: matrix().t().contiguous().t(),
    "expanded": lambda: matrix(1, 6).expand(4, 6),
    "negative_bit": lambda: matrix()._neg_view(),
    "requires_grad": lambda: matrix(grad=True),
}
for name, layout in LAYOUTS.items():

    @case(name)
    def _(b, layout=layout):
        yield (lambda x: x.sin() + 1), lambda: [(layout() if b else matrix(),)]


@case(same=True)
def offset_that_nothing_sees(b):
    yield (lambda x: x.sin() + 1), lambda: [(matrix(25)[b : 24 + b],)]


@case()
def offset_that_as_strided_sees(b):
    yield (lambda x: x.as_strided((3,), (1,), 2) + 1), lambda: [(matrix(25)[b : 24 + b],)]


# Names and places


@case(graphs=2)
def second_graph_after_a_break(b):
    def function(x):
        x = x + 1
        torch._dynamo.graph_break()
        return x.cos() if b else x.sin()

    yield function, one_call()


@case()
def operand_order(b):
    def function(x, y):
        x, y = x + 1, y + 2
        return y - x if b else x - y

    yield function, lambda: [(matrix(), matrix().exp())]


@case(same=True)
def names_files_and_lines(b):
    sources = (
        "def f(a, b):\n c = a - b\n return c.relu()",
        "\n\ndef f(left, right):\n gap = left - right\n return gap.relu()",
    )
    scope = {"__name__": __name__}
    exec(compile(sources[b], f"/{'elsewhere' if b else 'here'}/model.py", "exec"), scope)
    yield scope["f"], lambda: [(matrix(), matrix().exp())]


@case(same=True)
def rank_and_host(b):
    with mock.patch.dict(os.environ, RANK=str(int(b)), LOCAL_RANK=str(int(b)), HOSTNAME=f"node{b:d}"):
        yield (lambda x: x.tanh() * 2), one_call()


def observe(function, arguments):
    """All that a caller can see of a call."""
    results = tree_leaves(function(*arguments))
    if losses := [result.sum() for result in results if result.requires_grad]:
        sum(losses).backward()
    return results, [argument.grad for argument in arguments], arguments


def check(case, b, options):
    torch.compiler.reset()
    with case.setup(b) as (function, calls):
        compiled = torch.compile(function, backend="fxfarm", dynamic=case.dynamic, options=options)
        seen = []
        for each in (compiled, function):
            torch.manual_seed(0)
            seen.append([observe(each, arguments) for arguments in calls()])
    torch.testing.assert_close(*seen, check_stride=True)


def run_all(b, *places):
    """For each place, which is a dict of options: each case's reports, or the traceback of its failure."""
    outcomes = [{} for _ in places]
    for name, each in CASES.items():
        for outcome, options in zip(outcomes, places, strict=True):
            known = len(fxfarm.reports())
            try:
                check(each, b, {"cache_tag": name, **options})
                outcome[name] = fxfarm.reports()[known:]
            except Exception:
                outcome[name] = traceback.format_exc()
    return outcomes
