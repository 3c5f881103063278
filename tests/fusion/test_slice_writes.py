"""Chains of writes to slices give eager's values, and happen in place: their traffic is linear in their length."""

import pytest
import torch
from support.eager import Mismatch, assert_like_eager, compare, compile_afresh
from support.traffic import compiled_traffic, eager_traffic, moving_like_eager
from support.write_chains import SHAPE, random_chain
from torch.utils.checkpoint import checkpoint

STEPS = 16
#: One copy of the whole in each step would add twice `STEPS` to either.
MOST_FORWARD_PASSES, MOST_BACKWARD_PASSES = 14, 31


def rows(x):
    out = torch.zeros_like(x)
    for i in range(1, STEPS):
        out[i] = (out[i - 1] + x[i]).tanh()
    return out


def innermost_dimension(x):
    x = x.permute(1, 2, 0)
    out = torch.zeros(x.shape)
    for i in range(1, STEPS):
        out[..., i] = (out[..., i - 1] + x[..., i]).tanh()
    return out


def overlapping_slices(x):
    out = x * 2
    for i in range(1, STEPS - 1):
        out[i : i + 2, ::2] = out[i - 1 : i + 1, ::2] * 0.5
    return out


def narrowed(x):
    out = x + 1
    for i in range(1, STEPS):
        out.narrow(0, i, 1).add_(out.narrow(0, i - 1, 1), alpha=0.5)
    return out


def added_through_nested_views(x):
    out = torch.stack([x, x])
    for i in range(1, STEPS):
        out[1][i][1:] += out[1][i - 1][:-1].clone().sin()
    return out


def through_a_view_that_is_kept(x):
    out = torch.stack([x, x])
    half = out[1].transpose(0, 1)
    for i in range(1, STEPS):
        half[:, i] = (half[:, i - 1] + x[i]).tanh()
    return out


def transposed(x):
    out = x * 2
    for i in range(1, STEPS):
        out.transpose(0, 1)[:, i] += out[i - 1] * 0.5
    return out[2:]


def by_index(x):
    out, ids = x * 2, torch.arange(STEPS)
    for i in range(1, STEPS):
        out[ids[i : i + 1]] = (out[ids[i - 1 : i]] + x[i]).tanh()
    return out


def by_index_in_a_view(x):
    out, ids = torch.stack([x, x]), torch.arange(STEPS)
    for i in range(1, STEPS):
        out[1].index_copy_(0, ids[i : i + 1], (out[1, i - 1 : i] + x[i]).tanh())
    return out


def saved_rows(x):
    out = x * 2
    for i in range(1, STEPS):
        out[i] = (out[i - 1].clone() * x[i]).sin()
    return out


def checkpointed(x):
    return checkpoint(saved_rows, x, use_reentrant=False)


def old_rows_are_read_later(x):
    out, old = x * 2, []
    for i in range(1, STEPS):
        old.append(out[i].clone())
        out[i] = out[i - 1] * 0.5
    return out, torch.stack(old)


def products(x):
    out, weight = torch.zeros_like(x), x[0].t() @ x[1] / 9
    for i in range(1, STEPS):
        out[i] = (out[i - 1].clone() @ weight + x[i]).tanh()
    return out


def only_reads(x):
    state = x[0]
    for i in range(1, STEPS):
        state = (state + x[i]).tanh()
    return state


def returns_its_state(x):
    out, state = torch.zeros_like(x), x[0]
    for i in range(1, STEPS):
        out[i] = state = (state + x[i]).tanh()
    return out, state


def complex_numbers(x):
    out = torch.complex(x, x)
    for i in range(1, STEPS):
        out[i, 0] = out[i - 1, 0] * 0.5
    return out


CHAINS = [rows, innermost_dimension, overlapping_slices, narrowed, added_through_nested_views, transposed, by_index]
CHAINS += [through_a_view_that_is_kept, by_index_in_a_view, saved_rows, checkpointed, old_rows_are_read_later]
CHAINS += [products, only_reads, returns_its_state]


@pytest.mark.parametrize(
    ("chain", "tracer", "dynamic"),
    [(chain, "native", index % 3 == 0) for index, chain in enumerate(CHAINS)]
    + [(chain, "client", False) for chain in (added_through_nested_views, by_index_in_a_view, complex_numbers)]
    + [(rows, "client", True)],
)
def test_a_chain_makes_a_few_passes_over_its_tensor(chain, tracer, dynamic):
    x = torch.randn(STEPS, 6, 20, requires_grad=True)
    with compiled_traffic() as count:
        assert_like_eager(chain, x, dynamic=dynamic, options={"tracer": tracer})
    assert count().forward < MOST_FORWARD_PASSES * x.nbytes
    assert count().backward < MOST_BACKWARD_PASSES * x.nbytes


def test_the_steps_share_their_kernels_at_any_size():
    def arguments(*sizes):
        return lambda: (torch.linspace(-1, 1, STEPS * sizes[0] * sizes[1]).view(STEPS, *sizes).requires_grad_(),)

    (report,) = assert_like_eager(products, make_args=arguments(6, 20), dynamic=True)
    assert report.kernels_built + report.kernels_reused < STEPS
    compiled = compile_afresh(innermost_dimension, dynamic=True)
    for sizes in (3, 5), (70, 33):
        compare(compiled, innermost_dimension, arguments(*sizes))


@pytest.mark.parametrize("tracer", ["native", "client"])
@pytest.mark.parametrize("dynamic", [False, True])
def test_writes_to_an_input_touch_only_their_places(tracer, dynamic):
    def update(cache, position, ids):
        cache[0, position] = cache[0, position - 1] * 2
        cache[1, :, position] += 1
        cache[2].index_copy_(0, ids, cache[3, :1])
        return cache[0, :position]

    cache = torch.randn(4, 30, 40)
    with compiled_traffic() as count:
        assert_like_eager(update, cache, 7, torch.tensor([5]), exact=True, dynamic=dynamic, options={"tracer": tracer})
    assert count().forward < cache.nbytes / 10


@pytest.mark.parametrize("used", [0, 1])
def test_an_output_that_reads_between_the_writes_may_be_the_only_one_used(used):
    def gradient(function):
        return torch.autograd.grad(function(x)[used].square().sum(), x)

    x = torch.randn(STEPS, 6, 20, requires_grad=True)
    torch.testing.assert_close(gradient(compile_afresh(old_rows_are_read_later)), gradient(old_rows_are_read_later))


def test_the_gradients_of_rows_that_come_from_many_inputs():
    def gather(*rows):
        out = torch.zeros(STEPS, 100)
        for i, row in enumerate(rows):
            out[i] = row
        return out

    with compiled_traffic() as count:
        assert_like_eager(gather, *(torch.randn(100, requires_grad=True) for _ in range(STEPS)), exact=True)
    assert count().backward < 10 * STEPS * 400


def test_a_copy_of_an_input_stays_apart_from_it():
    def both(x):
        y = x.clone()
        for i in range(6):
            x[i] = i
        for i in range(6):
            y[:, i] = x[0]
        return y

    assert_like_eager(both, torch.randn(8, 8), exact=True)


def test_a_write_that_ends_a_forward_sum_keeps_the_sign_of_zero():
    def sums(x):
        for i in range(6):
            term = torch.zeros(8, 8)
            term[i] = -0.0
            x = x + term
        return x

    assert_like_eager(sums, torch.full((8, 8), -0.0), exact=True)


@pytest.mark.parametrize("seed", range(6, 17))
def test_random_chains(seed):
    gradients = seed % 2 == 1
    scope = {"torch": torch, "__name__": __name__}
    exec(random_chain(seed, 14, writes_input=not gradients), scope)
    chain, (x, y) = scope["chain"], torch.randn(2, *SHAPE)

    def arguments():
        return x.clone().requires_grad_(gradients), y.clone()

    with moving_like_eager(chain, arguments):
        assert_like_eager(chain, make_args=arguments)


def test_the_count_of_eager():
    x = torch.randn(10, 100, requires_grad=True)
    traffic = eager_traffic(lambda x: x[0].exp(), (x,))
    assert (traffic.forward, traffic.backward) == (2 * 400, 3 * 400 + 400 + 4000)


def test_a_plan_that_copies_in_each_step_is_found_out():
    def wasteful(x):
        for _ in range(20):
            x = x.cumsum(0)
        return x

    with (
        pytest.raises(Mismatch, match="the forward plan moves 160,000 bytes, and eager 8,000"),
        moving_like_eager(torch.sin, lambda: (torch.ones(1000),)),
    ):
        compile_afresh(wasteful)(torch.ones(1000))
