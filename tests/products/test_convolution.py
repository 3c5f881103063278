"""Generated convolutions against eager."""

import pytest
import torch
from support.accuracy import assert_as_accurate_as_eager as check
from torch import nn

LAYERS = {
    "pointwise": (lambda: nn.Conv2d(19, 37, 1), (2, 19, 7, 9)),
    "3 by 3": (lambda: nn.Conv2d(19, 37, 3, padding=1, bias=False), (2, 19, 7, 9)),
    "crowded pixels": (lambda: nn.Conv2d(256, 20, 3, padding=1), (1, 256, 5, 5)),
    "dilated and oblong": (lambda: nn.Conv2d(6, 8, (2, 5), padding=(0, 3), dilation=(3, 2)), (3, 6, 11, 12)),
    "one pixel": (lambda: nn.Conv2d(24, 40, 3), (1, 24, 3, 3)),
    "strided": (lambda: nn.Conv2d(17, 33, 3, stride=2, padding=1), (2, 17, 12, 9)),
    "strided pointwise": (lambda: nn.Conv2d(17, 33, 1, stride=2), (2, 17, 12, 9)),
    "uneven strides": (lambda: nn.Conv2d(9, 20, (4, 2), stride=(2, 3), padding=(3, 0)), (2, 9, 11, 13)),
    "stem": (lambda: nn.Conv2d(3, 16, 7, stride=2, padding=3), (1, 3, 30, 30)),
    "patches": (lambda: nn.Conv2d(3, 48, 8, stride=8), (2, 3, 32, 24)),
    "wide border": (lambda: nn.Conv2d(5, 9, 1, padding=2), (1, 5, 6, 6)),
}


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=["planes", "channels last"])
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_and_its_backward(name, layout):
    make, sizes = LAYERS[name]
    image = torch.randn(sizes).contiguous(memory_format=layout).requires_grad_()
    left_to_aten = check(make().to(memory_format=layout), image)
    assert "convolution.default" not in left_to_aten
    assert ("convolution_backward" in left_to_aten) == (name in {"patches", "wide border"})


def test_sequences():
    layers = nn.Sequential(nn.Conv1d(10, 35, 5, stride=2, padding=2), nn.Tanh(), nn.Conv1d(35, 20, 3, dilation=2))
    assert "convolution" not in check(layers, torch.randn(3, 10, 50, requires_grad=True))


def test_symbolic_image_sizes():
    layers = nn.Sequential(nn.Conv2d(3, 20, 3, stride=2, padding=1), nn.Tanh(), nn.Conv2d(20, 18, 3, padding=1))
    compiled = torch.compile(layers, backend="fxfarm", dynamic=True)
    for sizes in [(2, 3, 9, 14), (4, 3, 31, 6)]:
        assert "convolution.default" not in check(layers, torch.randn(sizes, requires_grad=True), compiled=compiled)


def test_aten_keeps_groups_and_transposed_convolutions():
    layers = nn.Sequential(nn.Conv2d(8, 16, 3, groups=2), nn.ConvTranspose2d(16, 4, 3))
    assert "convolution.default" in check(layers, torch.randn(1, 8, 9, 9))
