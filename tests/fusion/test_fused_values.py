"""Fused kernels give eager's values where loops must be matched across views, and leave nothing to ATen."""

import fxfarm
import pytest
import torch
import torch.nn.functional as F
from support.eager import assert_like_eager


def rotary(x, y):
    heads = x.view(x.shape[0], -1, 2, 6).transpose(1, 2)
    turned = torch.cat([-heads[..., 3:], heads[..., :3]], -1)
    return (heads * y[:, :6].cos() + turned * y[:, 6:].sin()).transpose(1, 2).reshape(x.shape)


def grouped_statistics(x, y):
    groups = (x + y).view(x.shape[0], -1, 4)
    return (groups - groups.amax(-1, keepdim=True)).view(x.shape) * y, groups.sum(-1)


def reshape_of_transpose(x, y):
    return (x.exp().transpose(1, 2).reshape(x.shape) + y).flatten()[1::3] * 2


def rows_and_columns(x, y):
    z = (x * y).tanh()
    return z / z.abs().sum(2, keepdim=True), z.sum((0, 1)), z.flatten(1).argmax(1), z.transpose(0, 2).argmin()


def reads_its_neighbours(x, y):
    z = (x + y).sin()
    return z[:, 1:] - z[:, :-1], z.flip(0, 2) + z, z.roll(5, 2)


def padded_and_cropped(x, y):
    return F.pad(x * 2, (2, -3, -1, 2), value=1.5).sum(1), F.pad(y, (0, 1)).repeat_interleave(2, 0).flip(0)


def pieces(x, y):
    first, second = x.sigmoid().chunk(2, -1)
    return torch.stack([second, first], -1).flatten(2) + torch.cat([y[:1].double(), y[1:]]).float()


def overwritten(x, y):
    z = x + 1
    z[:, :, 1::3] = y[:, :4]
    z[-1] = y
    return z.softmax(1)


CASES = [
    rotary,
    grouped_statistics,
    reshape_of_transpose,
    rows_and_columns,
    reads_its_neighbours,
    padded_and_cropped,
    pieces,
    overwritten,
]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("function", CASES)
def test_views_between_ops(function, dynamic):
    x, y = torch.randn(3, 5, 12), torch.randn(5, 12)
    torch._dynamo.mark_static(x, 2)
    torch._dynamo.mark_static(y, 1)
    (report,) = assert_like_eager(function, make_args=lambda: (x, y), dynamic=dynamic)
    assert not report.aten_calls


def test_gathers_wrap_and_broadcast_their_indices():
    def picked(x, rows, columns):
        doubled = x * 2
        return (
            doubled[rows[:, None], :, columns],
            doubled[:, rows, columns[:2]].sum(0),
            x.gather(2, columns.abs().expand(2, 3, 3)),
            x.index_select(1, rows.abs().int()) + F.embedding(rows.abs(), x[0]),
        )

    (report,) = assert_like_eager(picked, torch.randn(4, 5, 6), torch.tensor([-1, 2]), torch.tensor([0, -5, 3]))
    assert not report.aten_calls


def test_an_index_is_checked_only_where_it_is_used():
    def joined(table, ids, divisors):
        return torch.cat([table[ids - 1], 12 // divisors, table[ids - 1]]).view(3, -1).sum(1)

    assert_like_eager(joined, torch.arange(4), torch.tensor([4, 4, 1]), torch.tensor([1, 2, 3]), exact=True)
    with pytest.raises(IndexError):
        torch.compile(lambda x, ids: x[ids], backend="fxfarm")(torch.ones(1, 3), torch.tensor([1]))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_types_are_rounded_where_eager_rounds(dtype):
    def chain(x, y, scale):
        return (x * 0.123 + 0.123) * y / 0.7, x * scale, scale * x, x.div(y, rounding_mode="trunc"), x // 0.3, x == 0.1

    x, y = torch.randn(2, 100).to(dtype)
    (report,) = assert_like_eager(chain, x.clone(), y.clone(), torch.tensor(0.123), exact=True)
    assert not report.aten_calls


@pytest.mark.parametrize(
    "norm",
    [
        lambda x, w: x.softmax(-1) * w,
        lambda x, w: F.layer_norm(x, w.shape, w, w),
        lambda x, w: F.rms_norm(x, w.shape, w),
    ],
    ids=["softmax", "layer_norm", "rms_norm"],
)
def test_a_norm_is_one_kernel_and_its_gradients_at_most_two(norm):
    x, w = torch.randn(4, 33, 200), torch.randn(200)
    (inference,) = assert_like_eager(norm, x, w)
    (training,) = assert_like_eager(norm, x.requires_grad_(), w.requires_grad_())
    assert inference.kernels_built + inference.kernels_reused == 1
    assert training.kernels_built + training.kernels_reused <= 3
    assert not training.aten_calls


def test_updates_in_place_read_the_old_values():
    def step(weight, momentum, gradient, square, cache, position):
        before = weight * 2
        momentum.mul_(0.9).add_(gradient)
        weight.sub_(momentum, alpha=0.1)
        square.copy_(square.t() + 1)
        cache[:, 1:3] = gradient[:, :2]
        gradient.index_copy_(1, position, weight[:, :1])
        return before, cache.sum(1)

    tensors = [torch.randn(9, 9) for _ in range(5)]
    (report,) = assert_like_eager(step, *tensors, torch.tensor([4]))
    assert not report.aten_calls


ONE_SLICE = {
    "index_copy": lambda cache, at, new: cache.index_copy_(2, at, new),
    "a subscript": lambda cache, at, new: cache.__setitem__((slice(None), slice(None), at), new),
    "two subscripts": lambda cache, at, new: cache.__setitem__((slice(None), at % 3, at), new[:, 0]),
    "from the end": lambda cache, at, new: cache.__setitem__((slice(None), slice(None), -at), new),
}


@pytest.mark.parametrize("write", ONE_SLICE.values(), ids=ONE_SLICE)
def test_a_kernel_writes_one_slice_and_nothing_for_a_bad_index(write):
    def step(cache, at, x):
        write(cache, at, x * 2)
        return cache.sum(2)

    cache, x = torch.randn(2, 3, 7, 37).bfloat16(), torch.randn(2, 3, 1, 37).bfloat16()
    (report,) = assert_like_eager(step, cache, torch.tensor([4]), x)
    assert not report.aten_calls
    before = cache.clone()
    with pytest.raises(IndexError):
        torch.compile(step, backend="fxfarm")(cache, torch.tensor([8]), x)
    assert torch.equal(cache, before)


def test_foreach_ops_fuse_into_one_kernel_for_tensors_of_all_sizes():
    def step(weights, averages, gradients):
        torch._foreach_mul_(averages, 0.9)
        torch._foreach_addcmul_(averages, gradients, gradients, 0.1)
        roots = torch._foreach_add(torch._foreach_sqrt(torch._foreach_abs(averages)), [1e-3] * len(weights))
        torch._foreach_sub_(weights, torch._foreach_div(gradients, roots), alpha=0.01)

    lists = [[torch.randn(shape) for shape in [(3, 5), (100,), (7, 2, 9)]] for _ in range(3)]
    (report,) = assert_like_eager(step, *lists)
    assert not report.aten_calls
    assert report.kernels_built + report.kernels_reused == 1


@pytest.mark.parametrize("foreach", [False, True])
def test_an_adam_step_is_all_kernels(foreach):
    def train(prepare):
        torch.manual_seed(0)
        weights = [torch.randn(shape, requires_grad=True) for shape in [(9, 5), (33,)]]
        optimizer = torch.optim.AdamW(weights, lr=0.1, foreach=foreach)
        step = prepare(optimizer.step)
        for _ in range(3):
            for weight in weights:
                weight.grad = torch.randn_like(weight)
            step()
        return weights

    torch.testing.assert_close(train(lambda step: torch.compile(step, backend="fxfarm")), train(lambda step: step))
    assert not fxfarm.reports()[-1].aten_calls


def test_powers_of_a_number_keep_their_exact_cases():
    exponents = torch.tensor([0, 1, 3, -2, 100, 200, -200, torch.inf, -torch.inf, torch.nan])
    (report,) = assert_like_eager(lambda x: (2**x, 0.25**x), exponents, exact=True)
    assert not report.aten_calls


@pytest.mark.parametrize("dynamic", [False, True])
def test_large_nests_that_interleave_vectors_and_prefetch_rows(dynamic):
    def function(x, y, bias):
        return F.gelu(x), (y + bias.exp()).tanh(), (x * bias).softmax(-1), F.layer_norm(y, (1003,))

    x, y, bias = torch.randn(601, 1003), torch.randn(700, 1010)[:, 7:], torch.randn(1003)
    if dynamic:
        torch._dynamo.mark_dynamic(x, 0)
    (report,) = assert_like_eager(function, make_args=lambda: (x, y, bias), dynamic=None)
    assert not report.aten_calls


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.uint8], ids=str)
def test_large_nests_that_transpose_in_blocks_and_sum_down_columns(dtype, dynamic):
    def function(x, y, images):
        turned = images.contiguous(memory_format=torch.channels_last)
        return x.t().contiguous(), x + y.t(), turned, x.sum(0), y[:, :77].amax(0), images.sum(2), images.sum((0, 1))

    shapes = [(131, 4099), (4099, 131), (3, 70, 45, 67)]
    x, y, images = (torch.randint(0, 9, shape).to(dtype) for shape in shapes)
    if dynamic:
        for tensor, dim in ((x, 0), (y, 1), (images, 0)):
            torch._dynamo.mark_dynamic(tensor, dim)
    (report,) = assert_like_eager(function, make_args=lambda: (x, y, images), dynamic=None)
    assert not report.aten_calls


def test_reductions_down_a_matrix_that_streams_from_memory():
    x = torch.randint(-9, 10, (6151, 701)).float()  # Sums of small integers are exact in any order.
    assert_like_eager(lambda x: (x.sum(0), x.argmax(0), (x - x.amax(0)).sum(0)), x)
