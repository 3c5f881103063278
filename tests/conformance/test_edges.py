"""The corners of arithmetic, layout and aliasing, each as eager has it."""

import math

import fxfarm
import pytest
import torch
import torch.nn.functional as F
from support.eager import assert_like_eager, compare, compile_afresh

INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
#: Enough elements for a kernel to use every thread.
THREADED = 1 << 20


def assert_generated(function, *args, **settings):
    """As `assert_like_eager`, and all of it in our own kernels."""
    for report in assert_like_eager(function, *args, **settings):
        assert not report.aten_calls


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def test_nan_in_every_position():
    def f(x, y):
        reductions = x.amax(1), x.amin(1), x.argmax(1), x.argmin(1), x.sum(1)
        pairs = torch.maximum(x, y), torch.maximum(y, x), torch.minimum(x, y), torch.minimum(y, x)
        return *reductions, *pairs, x.clamp(-1, 1), x.relu(), x.sign(), x < y, x != x, torch.where(x > 0, x, y)

    compiled = compile_afresh(f, dynamic=True)
    for length in (1, 7, 17, 1025):
        x, y = torch.randint(-9, 9, (2, 4, length)).float()
        x[0, 0] = x[1, -1] = x[2, length // 2] = math.nan
        torch.testing.assert_close(compiled(x, y), f(x, y), rtol=0, atol=0, equal_nan=True)


def special_values(dtype):
    info = torch.finfo(dtype)
    positive = [0.0, info.tiny * info.eps, info.tiny / 2, info.tiny, 0.5, 1.0, 2.5, info.max, math.inf]
    return torch.tensor([*positive, *(-value for value in positive), math.nan], dtype=dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.float16], ids=str)
def test_arithmetic_on_infinities_signed_zeros_and_denormals_is_exact(dtype):
    def f(x, y):
        binary = x + y, x - y, x * y, x / y, torch.copysign(x, y.nan_to_num()), x == y, x <= y
        unary = -x, x.abs(), x.floor(), x.ceil(), x.round(), x.trunc(), x.isinf(), x.double()
        return *binary, *unary, x + 0, x * 1, x * 0, 0 - x, x - x, x / x

    values = special_values(dtype)
    assert_like_eager(f, values[:, None].clone(), values, exact=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.float16], ids=str)
def test_square_roots_are_correctly_rounded(dtype):
    """Eager's are no reference: on Intel's processors, its math library misses by one place now and then."""
    x = torch.cat([special_values(dtype), torch.rand(1000).to(dtype)])
    roots = [math.sqrt(value) if value >= 0 else math.nan for value in x.tolist()]
    expected, actual = torch.tensor(roots, dtype=torch.float64).to(dtype), compile_afresh(lambda x: x.sqrt())(x)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)
    assert torch.equal(actual[x == 0].signbit(), x[x == 0].signbit())


def test_functions_of_special_values():
    def f(x):
        wrapped = x.atan().sin(), x.sigmoid(), F.silu(x), F.softplus(x), x.expm1(), x.log1p(), x.rsqrt(), 1 / x, x**0.5
        return x.exp(), x.log(), x.tanh(), x.erf(), x.sin(), x.cos(), *wrapped

    assert_like_eager(f, special_values(torch.float32))


def test_softmax_of_masked_rows():
    x = torch.tensor([[0.0, -math.inf, 1.0], [-math.inf] * 3, [math.inf, 0.0, 1.0], [1e30, -1e30, 0.0]])
    assert_like_eager(lambda x: (x.softmax(1), x.log_softmax(1), x.logsumexp(1)), x)


def test_integers_wrap_around_before_they_widen():
    def f(tensors):
        return [((x + x).long(), (x * x).long(), (-x).long(), x.abs().long(), (-x.abs()).sum()) for x in tensors]

    limits = [(dtype, torch.iinfo(dtype)) for dtype in INTEGERS]
    assert_generated(f, [torch.tensor([i.min, i.min + 1, 0, i.max // 2 + 1, i.max] * 7, dtype=t) for t, i in limits])


def test_a_symbolic_number_that_overflows_its_dtype_is_an_error():
    compiled, x = compile_afresh(lambda x, n: x.clamp(max=n), dynamic=True), torch.arange(9, dtype=torch.int32)
    assert compiled(x, 3).max() == 3
    with pytest.raises(RuntimeError, match="overflow"):
        compiled(x, 1 << 33)


def test_integers_are_compared_with_a_float_in_the_default_dtype():
    torch.set_default_dtype(torch.bfloat16)
    try:
        assert_like_eager(lambda i: (i == 257.0, i > 250.7, i < 2.5), torch.arange(245, 262))
    finally:
        torch.set_default_dtype(torch.float32)


def divisions(x, y):
    return x // y, torch.div(x, y, rounding_mode="trunc"), x % y, torch.fmod(x, y)


@pytest.mark.parametrize("dtype", [torch.int8, torch.int64, torch.float32, torch.float64], ids=str)
def test_division_and_remainder_for_all_signs(dtype):
    x = torch.tensor([7, -7, 6, -6, 0, 1, 1, 6], dtype=dtype)[:, None]
    y = torch.tensor([2, -2, 1, -1, *([0.1, 0.2, 0.0, math.inf] if dtype.is_floating_point else [])], dtype=dtype)
    assert_like_eager(divisions, x, y)


def test_the_lowest_integer_over_minus_one_wraps():
    """Eager may die of SIGFPE on this, so the values are spelled out."""
    lowest = torch.iinfo(torch.int64).min
    results = compile_afresh(divisions)(torch.full((9,), lowest), torch.full((9,), -1))
    assert [result.unique().item() for result in results] == [lowest, lowest, 0, 0]


@pytest.mark.parametrize("length", [3, THREADED])
@pytest.mark.usefixtures("two_threads")
def test_division_by_zero_is_an_error(length):
    compiled = compile_afresh(lambda x, y: x // y + 1)
    x, y = torch.full((2, length), 6)
    y[-1] = 0
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        compiled(x, y)
    assert not fxfarm.reports()[-1].aten_calls
    assert compiled(x, y + 1)[-1] == 7


@pytest.mark.parametrize("length", [3, THREADED])
@pytest.mark.parametrize(
    "look_up", [lambda x, i: x[i] + 1, lambda x, i: x.gather(0, i) + 1, lambda x, i: F.embedding(i, x[:, None]) + 1]
)
@pytest.mark.usefixtures("two_threads")
def test_an_index_out_of_range_is_the_error_that_eager_raises(look_up, length):
    compiled = compile_afresh(look_up)
    x, index = torch.arange(5.0), torch.zeros(length, dtype=torch.long)
    for bad in (5, -6, 1 << 40):
        index[-1] = bad
        with pytest.raises((IndexError, RuntimeError)) as eager:
            look_up(x, index)
        with pytest.raises(eager.type, match="out of"):
            compiled(x, index)
    index[-1] = 4
    assert torch.equal(compiled(x, index), look_up(x, index))


def test_an_empty_tensor_cannot_be_indexed():
    with pytest.raises((IndexError, RuntimeError)):
        compile_afresh(lambda x, i: x[i] + 1)(torch.empty(0), torch.zeros(2, dtype=torch.long))


def test_negative_indices_and_index_arithmetic():
    def f(x):
        return x[:, [-1]] + 1, x.t().flatten().repeat_interleave(2).flip(0) + 1, x.roll(-1, 1) + 1

    assert_like_eager(f, torch.randn(3, 3), dynamic=True, exact=True)


def test_values_and_offsets_past_32_bits():
    assert_generated(lambda x: torch.arange(8) * 3_000_000_000 + x, torch.tensor(1))
    stride = (1 << 32) + 5
    ends = torch.empty(stride + 1, dtype=torch.uint8)[::stride]  # Untouched pages cost no memory.
    ends.copy_(torch.tensor([3, 4]))
    compiled = compile_afresh(lambda x, i: (x + 1, x.sum(), x[i]))
    assert [result.tolist() for result in compiled(ends, torch.tensor([1]))] == [[4, 5], 7, [4]]


@pytest.mark.usefixtures("two_threads")
def test_long_sums_and_variances_are_accurate():
    def f(x):
        columns = x.view(-1, 4)
        return x.sum(), x.mean(), x.var(), columns.sum(0), columns.var(0), x.bfloat16().sum()

    x = torch.rand(1 << 23) + 1000
    results = compile_afresh(f)(x)
    torch.testing.assert_close([result.double() for result in results[:-1]], f(x.double())[:-1], rtol=2e-6, atol=0)
    torch.testing.assert_close(results[-1], f(x)[-1])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_an_explicit_cast_rounds(dtype):
    x = torch.cat([torch.tensor([1 + 2**-12, 1 + 2**-8, 1 + 3 * 2**-8, 1e38, 1e-40]), torch.randn(60)])
    assert_generated(lambda x: (x.to(dtype).float() * 2, (x * 2).to(dtype).double()), x, exact=True)


@pytest.mark.usefixtures("two_threads")
def test_the_first_of_tied_extremes_wins():
    def f(x, long):
        return x.argmax(), x.t().argmax(), x.t().argmin(), x.argmax(0), x.argmin(1), x.max(1).indices, long.argmax()

    assert_like_eager(f, torch.randint(0, 3, (35, 37)).float(), torch.randint(0, 9, (THREADED,)).float(), exact=True)


@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (0, 3), (1, 1)], ids=str)
def test_empty_and_zero_dimensional_tensors(shape):
    def f(x):
        flat = x.reshape(x.numel(), 1)
        return x * 2 + 1, x.sum(), x.mean(), x.sum(0), x.cumsum(0), x.softmax(0), (x > 0).all(), flat.t() @ flat

    assert_like_eager(f, torch.randn(shape, requires_grad=True))


def test_sizes_that_are_zero_only_at_run_time():
    def f(x, mask):
        rows = x[mask]
        return rows.softmax(0), rows.log_softmax(0), rows.sum(0) * x, torch.cat([rows.t().flatten() * 2, x[0]])

    compiled = compile_afresh(f)
    for count in (3, 0, 1):
        compare(compiled, f, lambda n=count: (torch.eye(5, 4, requires_grad=True), torch.arange(5) < n))


def test_a_gradient_without_storage():
    """The gradient of `sgn` is a ZeroTensor, whose data pointer is null."""
    x = torch.randn(9, requires_grad=True)
    compile_afresh(lambda x: x.sin() * 2)(x).backward(torch._efficientzerotensor(9))
    assert torch.equal(x.grad, torch.zeros(9))
    assert_like_eager(lambda x: x.sin().sgn() * x, x)


@pytest.mark.parametrize(
    "lay_out",
    [
        lambda x: x.transpose(1, 3),
        lambda x: x[:, ::2, 1:],
        lambda x: x[:1].expand(3, -1, -1, -1),
        lambda x: x.contiguous(memory_format=torch.channels_last),
    ],
    ids=["transposed", "sliced", "expanded", "channels_last"],
)
@pytest.mark.parametrize("tracer", ["auto", "client"])
def test_outputs_have_eagers_strides(lay_out, tracer):
    def f(x):
        y = x * 2
        return (
            y,
            x.clone(),
            x.half(),
            x.sum(2),
            torch.cat([x, y], 1),
            F.avg_pool2d(y, 2),
            x.roll(1, 2),
            torch.roll(y, (1, -2), (1, 3)) + 1,
            y.as_strided((5, 3), (2, 7), 1),
        )

    x = torch.randn(2, 6, 5, 4)
    assert_like_eager(f, make_args=lambda: (lay_out(x.clone()),), options={"tracer": tracer})


def test_a_copy_stays_a_copy_and_a_view_a_view():
    def f(x):
        y = x.sin()
        copies = x + 0, x * 1, x.clone(), x.double().float(), x.flip(0).flip(0), torch.cat([x]), x.sin(), y.clone()
        return *copies, y, y[1:], y.t(), x.t(), x[1], x.detach(), x.view(torch.int32), x.to(torch.float32)

    for requires_grad in (False, True):
        assert_like_eager(f, torch.randn(4, 5, requires_grad=requires_grad))


def test_the_gradient_of_a_view_of_an_expanded_input():
    assert_like_eager(lambda x: (x[1], x.t()), make_args=lambda: (torch.ones(3).expand(2, 3).requires_grad_(),))


def test_a_constant_output_is_fresh_each_time():
    compiled = compile_afresh(lambda x: (x + 1, torch.tensor([1.0, 2.0]), torch.ones(2)))
    for output in compiled(torch.ones(2))[1:]:
        output.add_(5)
    assert [output.tolist() for output in compiled(torch.ones(2))[1:]] == [[1, 2], [1, 1]]


def test_a_write_through_unfold_never_loses_the_elements_between_windows():
    def doubling(step):
        return lambda x: x.unfold(0, 2, step).mul_(2).sum()

    assert_like_eager(doubling(2), torch.randn(8))
    x = torch.ones(6)
    with pytest.warns(fxfarm.errors.FxfarmWarning, match="unfold"):
        compile_afresh(doubling(3), options={"strict": False})(x)
    assert x.tolist() == [2, 2, 1, 2, 2, 1]


def test_an_op_that_undoes_unfold_itself_compiles():
    spectrum = torch.stft(torch.randn(40), 8, hop_length=4, window=torch.ones(8), return_complex=True)
    assert_like_eager(lambda x: torch.istft(x, 8, hop_length=4, window=torch.ones(8)), spectrum, dynamic=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.as_strided((2,), (1,), 6).add_(100) + 1,
        lambda x: x.add_(100).as_strided((2,), (1,), storage_offset=6) + 1,
        lambda x: torch.as_strided_scatter(x, x[:2] * 3, (2,), (1,), 6).as_strided((2,), (1,), 6) + 1,
    ],
)
def test_an_offset_into_a_written_tensor_that_has_its_own_is_never_lost(function):
    assert_like_eager(function, torch.arange(16.0))
    with pytest.raises(RuntimeError, match="gives as_strided an offset"):
        compile_afresh(function)(torch.arange(16.0)[5:15])


def test_writes_to_inputs_keep_their_order():
    def f(a, b):
        before = a.clone()
        a.copy_(b)
        b.add_(1)
        b[0] = before[1]
        return before, a, b[1:]

    assert_like_eager(f, torch.randn(4, 3), torch.randn(3, 8)[:, ::2].t(), exact=True)


def test_overlap_of_mutated_inputs_is_checked_on_every_call():
    def f(a, b):
        a.add_(1)
        return a * b

    compiled = compile_afresh(f)
    for start in (8, 2, 8, 1, 0, 2):
        ours, eagers = torch.arange(16.0), torch.arange(16.0)
        assert torch.equal(compiled(ours[:4], ours[start : start + 4]), f(eagers[:4], eagers[start : start + 4]))
        assert torch.equal(ours, eagers)


@pytest.mark.parametrize("requires_grad", [False, True])
def test_a_graph_traced_on_overlapping_inputs(requires_grad):
    def f(_leaf, a, b):
        a.mul_(2)
        b.add_(a.sum())
        return a * b, a

    def make_args(start=2):
        leaf = torch.arange(12.0, requires_grad=requires_grad)
        memory = leaf * 1
        return leaf, memory[1:5], memory[start : start + 4]

    assert_like_eager(f, make_args=make_args, exact=True)
    compiled = compile_afresh(f)
    for start in (2, 8):
        assert torch.equal(compiled(*make_args(start))[0], f(*make_args(start))[0])


@pytest.mark.parametrize("dynamic", [False, True])
def test_views_of_overlapping_inputs_are_returned_as_views(dynamic):
    def f(read, written):
        before = read * 2
        written.sub_(3)
        return before, written[::2], read[1:3]

    def make_args():
        memory = torch.arange(12.0)
        return memory[4:9], memory[2:9]

    assert_like_eager(f, make_args=make_args, exact=True, dynamic=dynamic)


def test_a_write_through_a_detached_alias_falls_back_and_keeps_the_gradient():
    def f(x, alias):
        alias.mul_(2)
        return (x * 3).sum()

    x = torch.ones(4, requires_grad=True)
    hidden = x * 1
    with pytest.warns(fxfarm.errors.FxfarmWarning, match="gradients of its own"):
        loss = compile_afresh(f, options={"strict": False})(hidden, hidden.detach())
    assert (loss.item(), torch.autograd.grad(loss, x)[0].tolist()) == (24, [3] * 4)


def test_a_written_input_may_overlap_an_expanded_one():
    def make_args():
        x = torch.arange(4.0)
        return x, x[:1].expand(4)

    assert_like_eager(lambda a, b: a.add_(1) * b, make_args=make_args, exact=True)


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.alpha_dropout(x, 0.4, training=True),
        lambda x: torch.dropout_(x * 2, 0.3, True),
        lambda x: (x * 2).bernoulli_(0.3),
    ],
)
def test_noise_is_drawn_in_the_order_of_memory(function, order):
    assert_like_eager(function, torch.randn(5, 33, 17).permute(order))


@pytest.mark.parametrize("tracer", ["auto", "client"])
def test_seeded_random_ops_give_eagers_stream(tracer):
    def f(x):
        F.dropout(x, 0.5)  # Unused, but it advances the generator.
        noise = torch.rand_like(x), torch.rand_like(x)
        return (
            F.dropout(x.sin(), 0.4) + F.dropout(x.sin(), 0.4),
            F.dropout(x.t() * 2, 0.4, inplace=True),
            noise[0] - noise[1],
            torch.randn(3),
            torch.randint(9, (4,)),
        )

    assert_like_eager(f, torch.randn(33, 17, requires_grad=True), options={"tracer": tracer})


@pytest.mark.usefixtures("two_threads")
def test_deterministic_mode_gives_the_same_bits_on_each_run():
    def run():
        table.grad = None
        loss = compiled(table, index)
        loss.backward()
        return torch.cat([loss.detach().view(1), table.grad.flatten()])

    table, index = torch.randn(50, 64, requires_grad=True), torch.randint(50, (8192,))
    compiled = compile_afresh(lambda table, index: table[index].tanh().sum(0).square().sum())
    torch.use_deterministic_algorithms(True)
    try:
        first = run()
        assert all(torch.equal(run(), first) for _ in range(10))
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("tracer, dynamic", [("auto", False), ("client", False), ("client", True)])
def test_an_image_of_bytes_is_resized_with_eagers_rounding(mode, tracer, dynamic):
    def resize(image):
        return F.interpolate(image, (7, 11), mode=mode, align_corners=True)

    image = torch.randint(256, (2, 3, 5, 4), dtype=torch.uint8)
    assert_like_eager(resize, image, exact=True, dynamic=dynamic, options={"tracer": tracer})
