"""Kernels that differ only in sizes are built once, and the shared kernel is right for each of its sizes."""

import pytest
import torch
import torch.nn.functional as F
import transformers
from support.eager import assert_like_eager
from torch import nn

# Few rows and many, whole vectors and parts of one, either side longest.
MATRICES = [(5000, 32), (700, 48), (65, 64), (19, 80), (37, 1040), (2100, 17), (300, 41), (18, 23), (21, 2500)]
# Channels and pixels.
IMAGES = [(32, 30, 23), (48, 18, 17), (80, 7, 9), (144, 5, 3), (20, 9, 11), (35, 12, 6)]


def kernels_of(reports):
    return sum(report.kernels_built + report.kernels_reused for report in reports)


def for_each(function):
    return lambda *tensors: [function(x) for x in tensors]


FUNCTIONS = {
    "rows": lambda x: x.softmax(1),
    "columns": lambda x: (x - x.mean(0)) * x.var(0).rsqrt(),
    "costly columns": lambda x: x * x[0].exp().sin(),
    "total": lambda x: x.square().sum() / x.numel(),
    "positions": lambda x: (x.argmax(0), x.flatten().argmin()),
    "transposed": lambda x: x.t().contiguous() + 1,
    "padded": lambda x: F.pad(x, (2, 3, 1, 0), value=x.shape[1] / 7).tanh(),
    "flipped": lambda x: x.flip(0, 1)[1:] * 2,
    "counted": lambda x: x + torch.arange(x.numel()).view(x.shape) / x.numel(),
    "gathered": lambda x: x[(x[:, 0] * 50).long().abs() % 17],
    "halves": lambda x: x.bfloat16() * (x.shape[0] / 3),
}


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_matrices_of_many_sizes(function):
    matrices = [torch.randn(shape) for shape in MATRICES]
    together = kernels_of(assert_like_eager(for_each(function), *matrices))
    alone = kernels_of(assert_like_eager(for_each(function), matrices[1]))
    assert together < alone * len(matrices)


@pytest.mark.parametrize("stride", [1, 2])
def test_depthwise_blocks_of_many_sizes_in_training(stride):
    def block(channels):
        convolution = nn.Conv2d(channels, channels, 3, stride, 1, groups=channels, bias=False)
        return nn.Sequential(convolution, nn.BatchNorm2d(channels), nn.SiLU())

    def apply(blocks, *images):
        return [each(x) for each, x in zip(blocks, images, strict=True)]

    blocks = nn.ModuleList(block(shape[0]) for shape in IMAGES)
    images = [torch.randn(2, *shape).contiguous(memory_format=torch.channels_last).requires_grad_() for shape in IMAGES]
    together = kernels_of(assert_like_eager(apply, blocks, *images))
    alone = kernels_of(assert_like_eager(apply, blocks[1:2], images[1]))
    assert together <= alone * len(images) * 2 / 3


def test_more_layers_need_no_more_kernels():
    def kernels_for(layers):
        config = transformers.LlamaConfig(
            num_hidden_layers=layers, vocab_size=99, hidden_size=32, intermediate_size=48, num_attention_heads=2
        )
        model, tokens = transformers.LlamaModel(config), torch.randint(99, (1, 16))
        return kernels_of(assert_like_eager(lambda model: model(tokens, use_cache=False)[0], model))

    assert kernels_for(6) == kernels_for(2)


def test_each_size_checks_indices_against_its_own_table():
    compiled = torch.compile(lambda tables, rows: [table[rows] for table in tables], backend="fxfarm")
    tables = [torch.randn(length, 32) for length in (100, 50, 200)]
    torch.testing.assert_close(compiled(tables, torch.tensor([3, 49])), [table[[3, 49]] for table in tables])
    with pytest.raises(IndexError):
        compiled(tables, torch.tensor([3, 50]))
