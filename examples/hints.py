"""Hints that the compiler acts on, and one that only a custom pass reads."""

import fxfarm
import torch


def block(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    with fxfarm.hints(layer={"name": "block"}):
        with fxfarm.hints(recompute=True, layer={"part": "activation"}):  # Backward repeats these, and saves no result.
            hidden = torch.tanh(x @ weight)
        with fxfarm.hints(exact=True, backward={"exact": False}):  # ATen's own kernel, in the forward pass only.
            return torch.log_softmax(hidden, dim=-1)


def print_layers(graph: torch.fx.Graph) -> None:
    for node in graph.nodes:
        if layer := node.meta.get("custom", {}).get("layer"):
            print(f"{node.target!s:45}{layer}")


def main() -> None:
    x, weight = torch.randn(8, 16), torch.randn(16, 16, requires_grad=True)
    with fxfarm.register_pass("joint", print_layers, uuid="1"):
        compiled = torch.compile(block, backend="fxfarm", options={"cache": "off"})
        (gradient,) = torch.autograd.grad(compiled(x, weight)[:, 0].sum(), weight)
    torch.testing.assert_close(gradient, torch.autograd.grad(block(x, weight)[:, 0].sum(), weight)[0])
    print("honoured:", fxfarm.reports()[-1].honoured_hints)


if __name__ == "__main__":
    main()
