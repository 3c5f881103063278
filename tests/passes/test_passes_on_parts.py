"""Python passes that edit the backward graph of a function with several outputs."""

import fxfarm
import pytest
import torch
from support.eager import compile_afresh
from torch.testing import assert_close

aten = torch.ops.aten
pytestmark = [
    pytest.mark.parametrize("tracer", ["native", "client"]),
    pytest.mark.parametrize("stage", ["joint", "post_grad"]),
]


def heads(a, b):
    trunk = a * b
    return trunk, trunk.sin() + a, b.sqrt()


def gradients(run, used):
    a, b = torch.tensor([1.0, 2.0], requires_grad=True), torch.tensor([0.0, 3.0], requires_grad=True)
    return torch.autograd.grad(run(a, b)[used].sum(), [a, b], allow_unused=True)


def with_pass(edit, stage, tracer):
    def on_backward(graph):
        if tangents := [node for node in graph.find_nodes(op="placeholder") if node.name.startswith("tangents")]:
            edit(graph, tangents)

    fxfarm.register_pass(stage, on_backward, uuid=edit.__name__)
    return compile_afresh(heads, options={"tracer": tracer})


def test_a_pass_may_scale_the_tangents(stage, tracer):
    def double(graph, tangents):
        for tangent in tangents:
            users = [*tangent.users]
            with graph.inserting_after(tangents[-1]):
                doubled = graph.call_function(aten.mul.Tensor, (tangent, 2))
            for user in users:
                user.replace_input_with(tangent, doubled)

    run = with_pass(double, stage, tracer)
    for used in range(2):
        assert_close(gradients(run, used), [each * 2 for each in gradients(heads, used)])
    assert gradients(run, 2)[0] is None


def test_a_pass_may_combine_all_gradients(stage, tracer):
    def normalise(graph, _tangents):
        *others, a, b = graph.output_node().args[0]
        with graph.inserting_before(graph.output_node()):
            total = graph.call_function(aten.sum.default, (graph.call_function(aten.add.Tensor, (a, b)),))
            scaled = [graph.call_function(aten.div.Tensor, (each, total)) for each in (a, b)]
        graph.output_node().args = ((*others, *scaled),)

    run = with_pass(normalise, stage, tracer)
    for used in range(2):
        a, b = gradients(heads, used)
        assert_close(gradients(run, used), (a / (a + b).sum(), b / (a + b).sum()))
