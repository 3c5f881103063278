"""The programs of golden/requests."""

import contextlib

import torch


def inference(x, weight):
    return torch.nn.functional.gelu(x @ weight + torch.tensor([1.0, 2.0, 3.0, 4.0])).softmax(-1)


def two_results(x, weight):
    hidden = (x @ weight).tanh()
    return hidden.sum(0), hidden * x


def writes_and_views(x, weight):
    x.mul_(2)
    return x[1:], (x @ weight).sin()


def sine(x, weight):
    return (x * weight[0]).sin()


def unsupported(x):
    torch._higher_order_ops.print("text")
    return x.sin()


def plain():
    return torch.linspace(-1, 1, 12).reshape(3, 4).clone(), torch.linspace(0, 1, 16).reshape(4, 4).clone()


def trained():
    x, weight = plain()
    return x, weight.requires_grad_()


def dynamic():
    x, weight = trained()
    torch._dynamo.mark_dynamic(x, 0)
    return x, weight


def double_sines(graph):
    for node in [node for node in graph.nodes if node.op.startswith("call") and "sin" in str(node.target)]:
        users = list(node.users)
        with graph.inserting_after(node):
            doubled = graph.call_function(torch.ops.aten.mul.Tensor, (node, 2))
        for user in users:
            user.replace_input_with(node, doubled)


@contextlib.contextmanager
def passes_for(case, fxfarm):
    with contextlib.ExitStack() as stack:
        for stage in ("pre_grad", "joint", "post_grad") if case.startswith("passes") else ():
            stack.enter_context(fxfarm.register_pass(stage, double_sines, name=stage, uuid="1"))
        yield


CASES = {
    "inference": (inference, plain, {"cache_tag": "golden", "disable_passes": ["cse"]}),
    "training": (two_results, trained, {"tracer": "native"}),
    "traced": (two_results, trained, {"tracer": "client"}),
    "dynamic": (writes_and_views, dynamic, {"tracer": "client"}),
    "passes": (sine, plain, {}),
    "passes_in_training": (sine, trained, {}),
}
