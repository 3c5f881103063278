"""Generation with a pretrained model, and training along eager's curve."""

import copy
import os

import fxfarm
import pytest
import torch
import torch.nn.functional as F
import transformers
from torch import nn


@pytest.mark.skipif(os.environ.get("HF_HUB_OFFLINE") == "1", reason="it downloads a model")
def test_distilgpt2_generates_eagers_tokens():
    name = "distilbert/distilgpt2"
    model = transformers.AutoModelForCausalLM.from_pretrained(name).eval()
    prompt = transformers.AutoTokenizer.from_pretrained(name)("A compiler that is", return_tensors="pt")
    settings = {"max_new_tokens": 24, "min_new_tokens": 24, "do_sample": False, "use_cache": True}
    eager = model.generate(**prompt, **settings)

    known = len(fxfarm.reports())
    model.forward = torch.compile(model.forward, backend="fxfarm", fullgraph=True)
    assert model.generate(**prompt, **settings).tolist() == eager.tolist()
    assert 1 <= len(fxfarm.reports()) - known <= 3


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens = nn.Embedding(20, 32)
        self.positions = nn.Parameter(torch.randn(12, 32))
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(32, 4, 64, activation="gelu", batch_first=True) for _ in range(2)
        )
        self.head = nn.Linear(32, 20)

    def forward(self, ids):
        hidden = self.tokens(ids) + self.positions
        for layer in self.layers:
            hidden = layer(hidden)
        return self.head(hidden).flatten(0, 1)


def mlp_task():
    x = torch.randn(50, 32, 10)
    model = nn.Sequential(
        nn.Linear(10, 64), nn.BatchNorm1d(64), nn.ReLU(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 3)
    )
    return model, x, x[..., :3].argmax(-1)


def transformer_task():
    ids = torch.randint(20, (50, 8, 12))
    return Transformer(), ids, ((ids + 1) % 20).flatten(1)


@pytest.mark.parametrize("task", [mlp_task, transformer_task])
def test_fifty_steps_follow_eagers_loss_curve(task):
    def loss_of(model, x, target):
        return F.cross_entropy(model(x), target)

    def curve(model, loss_of):
        torch.manual_seed(1)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
        losses = []
        for x, target in zip(batches, targets, strict=True):
            optimizer.zero_grad()
            losses.append(loss_of(model, x, target))
            losses[-1].backward()
            optimizer.step()
        return torch.stack(losses).detach()

    model, batches, targets = task()
    eager, known = curve(copy.deepcopy(model), loss_of), len(fxfarm.reports())
    compiled = curve(model, torch.compile(loss_of, backend="fxfarm", fullgraph=True))
    assert len(fxfarm.reports()) == known + 1
    assert len(eager) == 50 and eager[-1] < eager[0] / 2
    torch.testing.assert_close(compiled, eager, rtol=1e-3, atol=1e-5)
