"""Any optional pass of the fusion stage can be switched off to find a fault, and the results stay right."""

import json

import pytest
import torch
from support.eager import assert_like_eager
from support.farm import fxfarm
from torch import nn

REQUIRED = {"separate_parts", "expand_flex_attention", "group_nodes", "place_writes"}


def network():
    layers = nn.Conv2d(3, 64, 3), nn.BatchNorm2d(64), nn.Conv2d(64, 64, 3), nn.Conv2d(64, 64, 3, groups=64)
    return nn.Sequential(*layers, nn.MaxPool2d(2), nn.Flatten(), nn.Linear(1024, 12), nn.ReLU())


def step(model, image, total):
    features = model(image)
    rows = features.new_zeros(6, 2, 2)
    for index, part in enumerate(features.split(2, 1)):
        rows[index] = rows[index - 1] + part
    total.add_(features.detach().sum())
    return rows, features


@pytest.mark.parametrize("frozen", [False, True])
def test_each_pass_can_be_disabled(frozen):
    names = {each["name"] for each in json.loads(fxfarm("passes", "--json").stdout) if each["stage"] == "fusion"}
    args = network().train(not frozen), torch.randn(2, 3, 14, 14), torch.zeros(())
    with torch.set_grad_enabled(not frozen):
        for name in sorted(names - REQUIRED):
            (report,) = assert_like_eager(step, *args, options={"disable_passes": [name], "frozen": frozen})
            assert {run.name for run in report.passes if run.stage == "fusion"} == names - {name}


def test_the_report_says_why_a_product_stays_with_aten():
    (report,) = assert_like_eager(lambda x: x @ x, torch.randn(8, 8, dtype=torch.float64), options={"cache": "off"})
    assert [run.declined for run in report.passes if run.declined] == [
        {"aten.mm.default: it is not in float32 or a half type": 1}
    ]
