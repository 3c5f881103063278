"""Programs from `torch.export`: traced natively, once for their dynamic sizes, and equal to the model."""

import copy

import fxfarm
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim, export

NATIVE = {"tracer": "native"}
WIDTH = 8


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.norm, self.qkv = nn.Embedding(WIDTH, WIDTH), nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH)

    def forward(self, tokens):
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            positions = torch.arange(tokens.shape[1]).float().sin()[:, None]
        x = self.norm(self.table(tokens) + positions)
        heads = (each.unflatten(2, (2, -1)).transpose(1, 2) for each in self.qkv(x).split(WIDTH, 2))
        return x + F.scaled_dot_product_attention(*heads, is_causal=True).transpose(1, 2).flatten(2)


def perceptron():
    return nn.Sequential(nn.Linear(WIDTH, 6), nn.GELU(), nn.Dropout(0.25), nn.Linear(6, 3), nn.LogSoftmax(-1))


def convolutional():
    return nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.MaxPool2d(2))


# With the dynamic dimensions, and the shapes to run. Sizes are equal at first, and eager picks another kernel for a
# convolution at a batch of 16.
MODELS = {
    perceptron: ([0], [(WIDTH, WIDTH), (3, WIDTH)]),
    convolutional: ([0], [(3, 3, 4, 4), (20, 3, 4, 4)]),
    Transformer: ([0, 1], [(4, 4), (3, 9)]),
}


def observed(model, x):
    torch.manual_seed(0)
    y = model(x)
    gradients = torch.autograd.grad(y.sin().sum(), [*model.parameters()]) if y.requires_grad else ()
    return y, gradients, [*model.buffers()]


@pytest.mark.parametrize(
    ("make", "decomposed", "training"),
    [
        (perceptron, False, False),
        (perceptron, True, True),
        (convolutional, False, False),
        (convolutional, True, True),
        (Transformer, False, True),
        (Transformer, True, False),
    ],
)
def test_one_compile_serves_all_sizes(make, decomposed, training):
    dims, shapes = MODELS[make]
    inputs = [torch.randint(WIDTH, shape) if make is Transformer else torch.randn(shape) for shape in shapes]
    model = make().train(training)
    program = export(copy.deepcopy(model), (inputs[-1],), dynamic_shapes=[dict.fromkeys(dims, Dim.DYNAMIC)])
    run = fxfarm.compile_exported(program.run_decompositions() if decomposed else program, NATIVE)
    known = len(fxfarm.reports())
    with torch.set_grad_enabled(training):
        for x in inputs:
            torch.testing.assert_close(observed(run, x), observed(model, x), rtol=1e-4, atol=1e-4)
    assert [each.tracer for each in fxfarm.reports()[known:]] == ["native"]


def test_the_module_of_a_program_is_cached():
    model, tokens = Transformer(), torch.randint(WIDTH, (2, 3))
    program = export(copy.deepcopy(model), (tokens,))
    known = len(fxfarm.reports())
    for _ in range(2):
        run = torch.compile(program.module(), backend="fxfarm", options=NATIVE, fullgraph=True)
        torch.testing.assert_close(observed(run, tokens), observed(model, tokens))
    assert [each.cache for each in fxfarm.reports()[known:]] == ["miss", "hit"]


def test_the_module_of_a_program_compiles_once_for_its_dynamic_sizes():
    class Scaled(nn.Conv2d):
        def forward(self, x, *, factors):
            return super().forward(x) * factors["each"]

    def arguments(batch, height):
        return (torch.randn(batch, 2, height, 4),), {"factors": {"each": torch.randn(batch, 1, 1, 1)}}

    model, sizes = Scaled(2, 2, 1), {"x": {0: Dim.DYNAMIC, 2: Dim.DYNAMIC}, "factors": {"each": {0: Dim.DYNAMIC}}}
    module = export(model, *arguments(3, 5), dynamic_shapes=sizes).module()
    run, known = torch.compile(module, backend="fxfarm", options=NATIVE, fullgraph=True), len(fxfarm.reports())
    for args, keywords in (arguments(4, 4), arguments(20, 3)):
        torch.testing.assert_close(run(*args, **keywords), model(*args, **keywords))
        assert not vars(args[0])
    assert len(fxfarm.reports()) == known + 1


def test_sizes_outside_the_program_are_refused():
    model = nn.Linear(4, 2)
    run = fxfarm.compile_exported(export(model, (torch.randn(3, 4),), dynamic_shapes=[{0: Dim("rows", max=8)}]), NATIVE)
    for rows in (1, 8):
        x = torch.randn(rows, 4)
        torch.testing.assert_close(run(x), model(x))
    with pytest.raises(Exception, match=r"Guard failed: input.size\(\)\[0\] <= 8"):
        run(torch.randn(9, 4))
