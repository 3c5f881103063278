"""Reports, `cache ls` and `explain` call models, functions and parameters by the user's names, which no key holds."""

import functools
import re

import fxfarm
import pytest
import torch
from fxfarm.backend import backend
from support.cache_stores import command_json, embedded_home
from support.custom_passes import compiled, fresh_tag, last_report
from support.farm import fxfarm as command
from support.protocol import chain_request
from torch import nn

X = torch.ones(2, 4)


class Net(nn.Module):
    def __init__(self, width=8, activation=torch.relu):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(4, width, bias=False))
        self.activation = activation

    def forward(self, tokens):
        return self.activation(self.encoder(tokens))


def logged(function):
    @functools.wraps(function)
    def wrapper(self, *args):
        return function(self, *args)

    return wrapper


class Decorated(Net):
    @logged
    def forward(self, tokens):
        return self.encoder(tokens).relu()


class Broken(Net):
    def forward(self, tokens):
        tokens = tokens.sin()
        torch._dynamo.graph_break()
        return self.encoder(tokens)


def train_step(model, batch):
    return model(batch).sum()


def compiled_in_place(model):
    model.compile(backend="fxfarm")
    return model


@pytest.mark.parametrize(
    ("make", "label"),
    [
        (lambda: compiled(Net()), "Net.forward (test_names.py"),
        (lambda: compiled(Decorated()), "Decorated.forward (test_names.py"),
        (lambda: compiled(Broken()), "Broken.forward, resumed (test_names.py"),
        (lambda: compiled(nn.Sequential(nn.Linear(4, 4))), "Sequential.forward (container.py"),
        (lambda: compiled_in_place(Net()), "Net.forward (test_names.py"),
        (lambda: functools.partial(compiled(train_step), Net()), "train_step with Net (test_names.py"),
        (lambda: compiled(functools.partial(train_step, Net())), "train_step with Net (test_names.py"),
        (lambda: compiled(torch.sin), "sin"),
    ],
)
def test_a_report_names_the_model_and_the_function(make, label):
    make()(X)
    assert re.sub(r"/.*/|:\d+\)$", "", last_report().function) == label


def test_the_name_that_pytorch_passes_is_the_graphs_and_in_no_key():
    for name in ("encoder", "decoder"):
        torch.compiler.reset()
        torch.compile(Net(), backend=functools.partial(backend, name=name))(X)
        assert last_report().function.startswith(f"{name}: Net.forward (")
    first, second = fxfarm.reports()[-2:]
    assert (second.cache, second.key) == ("hit", first.key)


def test_other_names_share_an_entry():
    class Renamed(nn.Module):
        def __init__(self):
            super().__init__()
            self.projection = nn.Linear(4, 8, bias=False)

        def forward(self, x):
            return torch.relu(self.projection(x))

    tag = fresh_tag()
    for model in (Net(), Renamed()):
        compiled(model, cache_tag=tag)(X)
    assert [report.cache for report in fxfarm.reports()[-2:]] == ["miss", "hit"]


def test_ls_show_and_explain(tmp_path, monkeypatch):
    monkeypatch.setenv("FXFARM_HOME", str(tmp_path))

    def compile_anew(model):
        torch.compiler.reset()
        compiled(model)(X)
        return last_report()

    with embedded_home(tmp_path):
        first, wider, other = map(compile_anew, (Net(), Net(16), Net(16, torch.tanh)))
        sequence = compile_anew(nn.Sequential(nn.Linear(4, 16, bias=False), nn.Tanh()).requires_grad_(False))
    line = Net.forward.__code__.co_firstlineno
    label = f"Net.forward (test_names.py:{line})"
    assert wider.reason == "encoder.0.weight, input 0: size [8, 4] -> [16, 4]"
    assert other.reason == f"test_names.py:{line + 1}, op 1: torch.relu -> torch.tanh"
    assert sequence.reason == "0.weight, input 0: requires_grad on -> off"

    assert f"{label}: 2 inputs, 2 ops: linear, relu" in command("cache", "ls").stdout
    assert f"function {label}\nreason   {wider.reason}\nnearest  {first.key}\n" in command("explain", wider.key).stdout
    explained = command_json("explain")
    assert (explained["function"].partition(":")[0], explained["nearest_function"]) == (
        "Sequential.forward (container.py",
        label,
    )
    shown = command("cache", "show", first.key).stdout
    assert ("encoder.0.weight, input 0: size [8, 4]" in shown, "tokens, input 1: size [2, 4]" in shown) == (True, True)


def test_any_name_stays_short_text_without_a_directory(farm):
    coordinator = farm.serve()
    client = farm.client(coordinator)
    names = {"label": "team/\x1b[2J (/home/me (copy)/net.py:3)", "input_names": ["a" + "é" * 5000, "one too many"]}
    client.compile(chain_request(8) | names)
    assert client.compile(chain_request(16) | names)["reason"] == f"a{'é' * 99}..., input 0: size [8] -> [16]"
    assert "team/\\x1b[2J (net.py:3): 1 inputs" in command("cache", "ls", "--url", coordinator.url).stdout
