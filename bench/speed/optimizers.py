"""A step of AdamW beside eager's, PyTorch's hand-fused one and Inductor's."""

from collections.abc import Callable, Iterator

import meters
import torch

SECONDS_A_PEER = 0.4
LAYERS = 8
WIDTHS = (48, 384)


def _optimizer(width: int, fused: bool = False) -> torch.optim.AdamW:
    """Over the weights of a transformer, with gradients that stay."""
    torch.manual_seed(0)
    layers = torch.nn.Sequential(*(torch.nn.TransformerEncoderLayer(width, 4, 4 * width) for _ in range(LAYERS)))
    for weight in layers.parameters():
        weight.grad = torch.randn_like(weight)
    return torch.optim.AdamW(layers.parameters(), fused=fused)


def speed_ups() -> Iterator[tuple[str, dict[str, float]]]:
    for width in WIDTHS:
        torch.compiler.reset()
        optimizers = {name: _optimizer(width, name == "fused") for name in ("eager", "fused", "inductor", "fxfarm")}
        steps: dict[str, Callable[[], object]] = {name: each.step for name, each in optimizers.items()}
        steps["inductor"] = torch.compile(steps["inductor"])
        steps["fxfarm"] = torch.compile(steps["fxfarm"], backend="fxfarm", options={"strict": True})
        weights = {name: each.param_groups[0]["params"] for name, each in optimizers.items()}
        for name, step in steps.items():
            step()
            torch.testing.assert_close(weights[name], weights["eager"])
        seconds = meters.median_seconds(steps, SECONDS_A_PEER)
        eager = seconds.pop("eager")
        label = f"{len(weights['eager'])} tensors, width {width}, {1e3 * eager:.3g} ms"
        yield label, {name: eager / each for name, each in seconds.items()}
