"""Passes and helpers for the tests of custom passes and hints."""

import itertools
import os

import fxfarm
import torch
from fxfarm.frames.current import why_unchecked

aten = torch.ops.aten
STAGES = ("pre_grad", "joint", "post_grad")
#: The level of the cache that serves a second compile.
FIRST_LEVEL = 1 if why_unchecked() else 0
_tags = itertools.count()


def fresh_tag():
    """A `cache_tag` under which nothing is stored yet."""
    return f"{os.getpid()}-{next(_tags)}"


def compiled(function, dynamic=None, fullgraph=False, **options):
    return torch.compile(function, backend="fxfarm", options=options, dynamic=dynamic, fullgraph=fullgraph)


def last_report():
    return fxfarm.reports()[-1]


def is_call(node, name):
    """Whether the node calls an op of this name, at Dynamo's level or at ATen's."""
    target = node.target if isinstance(node.target, str) else node.target.__name__
    return node.op.startswith("call") and target.partition(".")[0] == name


def after_sines(graph, op, operand):
    """Replaces each `sin(x)` by `op(sin(x), operand)`, and gives the new node no metadata."""
    for node in [node for node in graph.nodes if is_call(node, "sin")]:
        users = list(node.users)
        with graph.inserting_after(node):
            added = graph.call_function(op, (node, operand))
        for user in users:
            user.replace_input_with(node, added)


def add_one(graph):
    after_sines(graph, aten.add.Tensor, 1)


def double(graph):
    after_sines(graph, aten.mul.Tensor, 2)


class Scale:
    """Multiplies each sine by `factor`, and counts its runs."""

    def __init__(self, factor, uuid="scale"):
        self.factor = factor
        self.runs = 0
        self._uuid = uuid

    def __call__(self, graph):
        self.runs += 1
        after_sines(graph, aten.mul.Tensor, self.factor)

    def uuid(self):
        return self._uuid


class Spy:
    """Changes nothing, has no UUID, and keeps the graphs that it sees."""

    fingerprint = False

    def __init__(self):
        self.graphs = []

    def __call__(self, graph):
        self.graphs.append(graph)

    def calls(self, name):
        return [node for graph in self.graphs for node in graph.nodes if is_call(node, name)]

    def hints(self, name):
        return [node.meta.get("custom", {}) for node in self.calls(name)]
