"""Channels-last layout, depthwise convolution and pooling give eager's values, gradients and strides."""

import pytest
import torch
import torch.nn.functional as F
from support.eager import assert_like_eager, compile_afresh
from torch import nn


def left_to_aten(reports, word):
    return [op for report in reports for op in report.aten_calls if word in op]


def image(*shape, channels_last=False, dtype=torch.float32):
    x = torch.randn(shape, dtype=dtype)
    return (x.contiguous(memory_format=torch.channels_last) if channels_last else x).requires_grad_()


@pytest.mark.parametrize(
    ("shape", "taps", "settings", "dynamic"),
    [
        ((2, 20, 9, 8), (3, 3), {"padding": 1}, False),
        ((2, 20, 9, 8), (3, 3), {"padding": 1, "stride": 2}, False),
        ((1, 9, 11, 12), (5, 2), {"padding": (3, 0), "stride": (3, 4)}, False),
        ((2, 3, 9, 8), (2, 3), {"padding": 2, "dilation": (3, 2)}, False),
        ((2, 10, 21), (4,), {"padding": 3}, False),
        ((2, 20, 9, 8), (3, 3), {"padding": 1, "stride": 2}, True),
    ],
)
def test_depthwise_convolution(shape, taps, settings, dynamic):
    kind = nn.Conv2d if len(taps) == 2 else nn.Conv1d
    layer = kind(shape[1], shape[1], taps, groups=shape[1], **settings)
    reports = assert_like_eager(lambda layer, x: layer(x).tanh(), layer, image(*shape), dynamic=dynamic)
    assert not left_to_aten(reports, "convolution")


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(
    "pool",
    [
        lambda x: F.max_pool2d(x, 3, 2, 1, return_indices=True),
        lambda x: F.max_pool2d(x, (2, 3), (3, 1), dilation=2, ceil_mode=True, return_indices=True),
        lambda x: F.avg_pool2d(x, 2),
        lambda x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
        lambda x: F.avg_pool2d(x, (3, 2), (1, 3), 1, count_include_pad=False),
        lambda x: F.avg_pool2d(x, 3, divisor_override=2),
    ],
)
def test_pooling(pool, channels_last):
    reports = assert_like_eager(pool, image(2, 11, 10, 9, channels_last=channels_last))
    assert not left_to_aten(reports, "pool")


def test_max_pooling_picks_the_pixel_that_eager_picks():
    x = torch.randint(0, 3, (1, 9, 8, 8)).float()
    x[:, :3][torch.rand(1, 3, 8, 8) < 0.3] = torch.nan
    x[:, 3:5] = -torch.inf
    assert_like_eager(lambda x: F.max_pool2d(x, 3, 2, 1, return_indices=True), x.requires_grad_(), exact=True)


class Network(nn.Module):
    """Hands its images to readers that can follow a new layout, and to some that cannot."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2))
        self.block = nn.Sequential(nn.Conv2d(16, 16, 3, padding=1, groups=16), nn.GroupNorm(4, 16), nn.SiLU())
        self.grouped = nn.Conv2d(32, 8, 1, groups=2)
        self.up = nn.ConvTranspose2d(8, 8, 2, stride=2)
        self.mix = nn.Linear(8, 4)

    def forward(self, x):
        x = self.stem(x)
        y = self.grouped(torch.cat([x, x + self.block(x)], 1))
        z = self.up(y) + F.interpolate(y, scale_factor=2)
        raw = y.as_strided((4, 4), (7, 1))
        return z, z[:, 2:5], self.mix(z.permute(0, 2, 3, 1)), y.flatten(1).cumsum(1), raw * 2


@pytest.mark.parametrize(("training", "dynamic"), [(True, False), (False, False), (False, True)])
def test_a_program_cannot_tell_that_layouts_changed(training, dynamic):
    with torch.set_grad_enabled(training):
        assert_like_eager(lambda net, x: net(x), Network().train(training), image(2, 3, 12, 10), dynamic=dynamic)


def test_bfloat16_windows_accumulate_in_float32():
    layer = nn.Sequential(nn.Conv2d(16, 16, 3, groups=16), nn.AvgPool2d(2)).bfloat16()
    reports = assert_like_eager(lambda layer, x: layer(x), layer, image(2, 16, 8, 8, dtype=torch.bfloat16))
    assert not left_to_aten(reports, "convolution")


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
def test_aten_gets_planes_for_the_gradient_of_a_narrow_strided_pointwise_filter(dtype):
    """With channels-last images, oneDNN writes past a buffer. float64 is ATen's on any processor."""
    layer = nn.Conv2d(8, 8, 1, stride=2, bias=False, dtype=dtype)
    image = torch.randn(3, 8, 16, 16, dtype=dtype)
    got, want = (run(image).float().square().sum() for run in (compile_afresh(layer), layer))
    with torch.profiler.profile(record_shapes=True) as profile:
        got = torch.autograd.grad(got, layer.weight)
    calls = [event for event in profile.events() if event.name == "aten::convolution_backward"]
    assert calls or dtype is torch.bfloat16
    assert all(tuple(call.structured_input_strides[1]) == image.stride() for call in calls)
    torch.testing.assert_close(got, torch.autograd.grad(want, layer.weight), rtol=0.02, atol=0.5)
