"""Small kernels that threads share give eager's values, whatever they read and write of each other."""

import contextlib
import random

import pytest
import torch
from support.eager import assert_like_eager, compile_afresh

MEMBERS = 12


@contextlib.contextmanager
def running_batches():
    with torch.profiler.profile() as profile:
        yield
    assert any(event.name.startswith("fxfarm::batch_") for event in profile.events())


@pytest.fixture(autouse=True, params=[1, 3])
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)


def test_an_optimizer_step_over_small_and_large_tensors():
    def train(prepare):
        torch.manual_seed(0)
        shapes = [(64, 65 + k) for k in range(MEMBERS)] + [(300, 300), (7,), (), (33, 3)]
        weights = [torch.randn(shape, requires_grad=True) for shape in shapes]
        step = prepare(torch.optim.AdamW(weights, lr=0.1).step)
        for _ in range(3):
            for weight in weights:
                weight.grad = torch.randn_like(weight)
            step()
        return weights

    with running_batches():
        compiled = train(lambda step: torch.compile(step, backend="fxfarm"))
    torch.testing.assert_close(compiled, train(lambda step: step))


@pytest.mark.parametrize("seed", range(4))
def test_tensors_that_are_read_before_and_after_their_update(seed):
    choose = random.Random(seed)
    moves = [(choose.randrange(4), k % MEMBERS, choose.randrange(MEMBERS)) for k in range(4 * MEMBERS)]

    def shuffle(tensors, others):
        seen = [other.sin() for other in others]
        for kind, here, there in moves:
            if kind == 0:
                tensors[here].mul_(0.5).add_(tensors[there].flip(0))
            elif kind == 1:
                tensors[here].add_(1)
            elif kind == 2:
                seen.append(tensors[here].t().softmax(0))
            else:
                tensors[here][3:].sub_(seen[-1][:-3])
        return seen

    with running_batches():
        assert_like_eager(shuffle, *([torch.randn(64, 64) for _ in range(MEMBERS)] for _ in range(2)))


@pytest.mark.parametrize("culprit", [0, MEMBERS - 1])
def test_a_failure_in_a_batch_is_raised_and_forgotten(culprit):
    def look_up(tables, rows):
        return [table[row] for table, row in zip(tables, rows, strict=True)]

    tables = [torch.randn(10, 128) for _ in range(MEMBERS)]
    rows = [torch.randint(10, (64,)) for _ in range(MEMBERS)]
    compiled = compile_afresh(look_up)
    rows[culprit][5] = 10
    with pytest.raises(IndexError, match="out of range"):
        compiled(tables, rows)
    rows[culprit][5] = 9
    with running_batches():
        torch.testing.assert_close(compiled(tables, rows), look_up(tables, rows))


@pytest.mark.parametrize("risk", [lambda table, rows: table[rows], lambda table, rows: 7 // (rows - 10)])
def test_an_error_stops_the_updates_that_follow_it(risk):
    def count(table, rows, counters):
        found = risk(table, rows)
        for counter in counters:
            counter.add_(1)
        return found

    table, counters = torch.randn(10, 128), [torch.zeros(64, 64) for _ in range(MEMBERS)]
    compiled = compile_afresh(count)
    with pytest.raises((IndexError, RuntimeError), match=r"out of range|division by zero"):
        compiled(table, torch.full((64,), 10), counters)
    assert not torch.stack(counters).any()
    with running_batches():
        compiled(table, torch.full((64,), 9), counters)
    assert (torch.stack(counters) == 1).all()


def test_autograd_notices_an_update_that_came_before_an_error():
    def update_and_look_up(rows, table):
        return table[rows.add_(10).flip(0)]

    rows, weight = torch.zeros(4, dtype=torch.int64), torch.ones(4, requires_grad=True)
    loss = (weight * rows).sum()
    with pytest.raises(IndexError):
        compile_afresh(update_and_look_up)(rows, torch.randn(10))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
