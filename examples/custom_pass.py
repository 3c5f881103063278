"""A pass that rewrites `silu(gate) * up` to a custom op, with Inductor's pattern matcher.

Run it twice: the second run is a cache hit, and the pass does not run. Edit this file, and the next one is a miss.
"""

import fxfarm
import torch
from torch._inductor.pattern_matcher import PatternMatcherPass, fwd_only, register_replacement
from torch.nn import functional


@torch.library.custom_op("example::swiglu", mutates_args=())
def swiglu(gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
    return functional.silu(gate).mul_(up)  # A hand-written kernel would go here.


@swiglu.register_fake
def _(gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
    return torch.empty_like(gate)


def use_swiglu(graph: torch.fx.Graph) -> None:
    def pattern(gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
        return functional.silu(gate) * up

    def replacement(gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
        return swiglu(gate, up)

    patterns, inputs = PatternMatcherPass(), [torch.empty(2, 2), torch.empty(2, 2)]
    # Passes see ops such as `silu` whole, so the pattern is traced without Inductor's decompositions.
    register_replacement(pattern, replacement, inputs, fwd_only, patterns, get_decomp_fn=dict)
    print("the pass ran, with", patterns.apply(graph), "match")


class FeedForward(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gate, self.up, self.down = torch.nn.Linear(64, 256), torch.nn.Linear(64, 256), torch.nn.Linear(256, 64)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.down(functional.silu(self.gate(x)) * self.up(x))


def main() -> None:
    fxfarm.register_pass("post_grad", use_swiglu, uuid=fxfarm.hash_files(__file__))
    model, x = FeedForward(), torch.randn(8, 64)
    with torch.no_grad():
        torch.testing.assert_close(torch.compile(model, backend="fxfarm")(x), model(x))
    report = fxfarm.reports()[-1]
    print("cache:", report.cache)
    print("calls of example.swiglu:", report.aten_calls["example.swiglu.default"])


if __name__ == "__main__":
    main()
