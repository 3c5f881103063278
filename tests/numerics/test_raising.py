"""A bad index or a zero divisor raises as in eager, though the program does not read that part of the result."""

import contextlib

import fxfarm
import pytest
import torch
import torch.nn.functional as F
from support.eager import compare, compile_afresh

# Each takes a matrix of [6, 6] and six indices, and gives something with six rows.
OPS = {
    "index": lambda x, i: x[i],
    "index of columns": lambda x, i: x[:, i].t(),
    "two indices": lambda x, i: x[i, i.flip(0)],
    "index of an index": lambda x, i: x[torch.arange(6)[i]],
    "gather": lambda x, i: x.gather(1, i[:, None]),
    "index_select": lambda x, i: x.index_select(0, i),
    "embedding": lambda x, i: F.embedding(i, x),
    "embedding_bag": lambda x, i: F.embedding_bag(i[:, None], x),
    "scatter": lambda x, i: x.scatter(1, i[:, None], 2.0),
    "scatter_add": lambda x, i: x.scatter_add(1, i[:, None], x[:, :1]),
    "scatter_reduce": lambda x, i: x.scatter_reduce(1, i[:, None], x[:, :1], "amax"),
    "index_put": lambda x, i: x.index_put((i,), x),
    "index_add": lambda x, i: x.index_add(0, i, x),
    "index_copy": lambda x, i: x.index_copy(0, i, x),
    "index_fill": lambda x, i: x.index_fill(0, i, 2.0),
    "nll_loss": lambda x, i: F.nll_loss(x, i, reduction="none"),
    "cross_entropy": lambda x, i: F.cross_entropy(x, i, x[0].detach(), reduction="none"),
    "multi_margin_loss": lambda x, i: F.multi_margin_loss(x, i, reduction="none"),
    "one_hot": lambda x, i: F.one_hot(i, 6),
    "binary_cross_entropy": lambda x, i: F.binary_cross_entropy(i / 6, x[0].detach().sigmoid(), reduction="none"),
    "floor_divide": lambda x, i: 7 // (9 - i),
    "trunc": lambda x, i: torch.div(i, 9 - i, rounding_mode="trunc"),
    "remainder": lambda x, i: i % (9 - i),
    "fmod": lambda x, i: i.fmod(9 - i),
}
OF_THE_CLIENT = {
    "take": lambda x, i: x.take(i * 6),
    "put": lambda x, i: x.put(i * 6, x[0]),
    "max_unpool": lambda x, i: F.max_unpool1d(x[:1], i[None], 1)[0],
    "multilabel_margin_loss": lambda x, i: F.multilabel_margin_loss(x, i.expand(6, 6), reduction="none"),
    "cond": lambda x, i: torch.cond(x.sum() > -99, lambda x: x[i], lambda x: x + 1, (x.detach(),)),
    "cholesky": lambda x, i: torch.linalg.cholesky(torch.diag(8.0 - i)),
}
# The bad element is the third.
USES = {
    # Dynamo itself drops a subscript that nothing at all reads.
    "unused": lambda y: (y + 1, None)[1],
    "last": lambda y: y[-1] * 2,
    "sliced": lambda y: (y * 2)[3:].sum(),
    "split": lambda y: y.split(2)[0] + 1,
    "strided": lambda y: y[1::2].clone(),
    "cropped": lambda y: F.pad(y.transpose(0, -1), (-3, 3)),
    "picked": lambda y: y[torch.arange(2)],
    "masked": lambda y: torch.where(torch.zeros((), dtype=torch.bool), y, 0),
    "overwritten": lambda y: y.clone().index_fill_(0, torch.arange(6), 0).zero_(),
    "partly overwritten": lambda y: torch.cat([y[:2], y[:1], y[3:]]),
    "times nothing": lambda y: y.unsqueeze(-1) * y.new_ones(0),
    "shape only": torch.ones_like,
}


def check(cases, tracer, dynamic=False):
    """One graph holds all the pairs of an op and a use. Each has indices of its own, which are made bad in turn."""

    def function(x, indices):
        return x * 2, [use(op(x, i)) for (op, use), i in zip(cases.values(), indices, strict=True)]

    def with_bad(place):
        return x, [torch.tensor([1, 0, 9 if k == place else 2, 5, 4, 3]) for k in range(len(cases))]

    x = torch.randn(6, 6, requires_grad=True)
    compiled = compile_afresh(function, options={"tracer": tracer}, dynamic=dynamic)
    compare(compiled, function, lambda: with_bad(None))
    unnoticed = []
    for place, name in enumerate(cases):
        with pytest.raises((IndexError, RuntimeError)) as in_eager:
            function(*with_bad(place))
        with contextlib.suppress(in_eager.type):
            compiled(*with_bad(place))
            unnoticed.append(name)
    assert unnoticed == []


@pytest.mark.parametrize("use", ["unused", "last"])
@pytest.mark.parametrize("tracer", ["native", "client"])
def test_each_op_raises(tracer, use):
    ops = OPS | OF_THE_CLIENT if tracer == "client" else OPS
    check({name: (op, USES[use]) for name, op in ops.items()}, tracer)


@pytest.mark.parametrize("dynamic", [False, True])
def test_no_use_of_the_result_hides_the_error(dynamic):
    ops = ["index", "nll_loss", "floor_divide"]
    check({f"{op}, {name}": (OPS[op], use) for op in ops for name, use in USES.items()}, "native", dynamic)


def test_a_divisor_that_wraps_to_zero_raises():
    compiled = compile_afresh(lambda i: (i % 256)[:0].sum())
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        compiled(torch.ones(4, dtype=torch.uint8))


def test_a_lookup_that_is_read_whole_shares_its_readers_kernel():
    def function(table, i, x):
        return (F.embedding(i, table).unsqueeze(0) + x).transpose(1, 2).sum(1)

    compile_afresh(function)(torch.randn(9, 8), torch.arange(5), torch.randn(3, 5, 8))
    report = fxfarm.reports()[-1]
    assert report.kernels_built + report.kernels_reused == 1
