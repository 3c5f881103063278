"""A transformer's training step in bfloat16, beside Inductor: its gradients, its cold compile and its steady time.

The goals are a compile that is 30 times shorter, and a step that is no slower.
"""

import copy
import sys
import time
from collections.abc import Callable
from typing import Any

import parts
import torch
import transformers as hf
from torch._dynamo.backends.registry import lookup_backend


def model_of(name: str, tiny: bool) -> torch.nn.Module:
    layers = {"num_hidden_layers": 1, "vocab_size": 1000} if tiny else {}
    if name == "bert":
        return hf.BertModel(hf.BertConfig(hidden_dropout_prob=0, attention_probs_dropout_prob=0, **layers))
    if name == "gpt2":
        return hf.GPT2Model(hf.GPT2Config(resid_pdrop=0, embd_pdrop=0, attn_pdrop=0, use_cache=False, **layers))
    sizes = {"hidden_size": 576, "intermediate_size": 1536, "num_attention_heads": 9, "num_key_value_heads": 3}
    return hf.LlamaModel(
        hf.LlamaConfig(use_cache=False, **sizes, **{"num_hidden_layers": 30, "vocab_size": 49152} | layers)
    )


def step(forward: Callable[..., Any], model: torch.nn.Module, tokens: torch.Tensor) -> Any:
    model.zero_grad()
    hidden = forward(tokens)[0]
    hidden.backward(
        torch.linspace(-1, 1, hidden.size(-1), device=hidden.device).to(hidden.dtype).expand_as(hidden).contiguous()
    )
    return hidden.detach(), [each.grad for each in model.parameters() if each.grad is not None]


def cold_seconds(name: str, model: torch.nn.Module, tokens: torch.Tensor) -> tuple[Any, float, float]:
    """The compiled model, its first step less Dynamo's tracing, and the whole first step.

    The first figure so has all that a backend puts off: Inductor's backward pass, and the driver's compile of PTX.
    """
    backend, tracing = lookup_backend(name), 0.0
    settings = {"options": parts.NATIVE} if name == "fxfarm" else {}

    def timed(gm: Any, inputs: Any) -> Any:
        nonlocal tracing
        tracing = time.perf_counter() - begin
        return backend(gm, inputs, **settings)

    compiled = torch.compile(model, backend=timed, fullgraph=True)
    begin = time.perf_counter()
    whole = parts.seconds_of(lambda: step(compiled, model, tokens), tokens.device.type)
    return compiled, whole - tracing, whole


def main() -> int:
    args = parts.start("model")
    precise = model_of(args.model, args.tiny).to(args.device, torch.bfloat16).float()
    model = copy.deepcopy(precise).bfloat16()
    tokens = torch.randint(5, 1000, (2, 16) if args.tiny else (8, 512), device=args.device)
    eager, truth = step(model, model, tokens), step(precise, precise, tokens)
    compiles: dict[str, float] = {}

    def time_and_check(name: str, forward: Any) -> None:
        seconds = parts.steady_seconds(lambda: step(forward, model, tokens), args.device, 1 if args.tiny else 10)
        print(f"{name}: a step of {tuple(tokens.shape)} tokens takes {1000 * seconds:.2f} ms")
        if name.startswith("fxfarm"):
            parts.check_close(step(forward, model, tokens), eager, truth)
            print(f"{name}: the output and {len(eager[1])} gradients agree with eager's")

    def from_cold(name: str) -> None:
        compiled, compiles[name], whole = cold_seconds(name, model, tokens)
        print(f"{name}: a cold compile takes {compiles[name]:.2f} s, of a first step of {whole:.1f} s")
        time_and_check(name, compiled)

    # Inductor comes last, since it may run out of time.
    time_and_check("eager", model)
    runs: dict[str, Callable[[], None]] = {"fxfarm": lambda: from_cold("fxfarm")}
    if args.device == "cuda":
        graphed = "fxfarm with CUDA graphs"
        runs[graphed] = lambda: time_and_check(graphed, parts.by_fxfarm(model, cuda_graphs=True, fullgraph=True))
    failures = parts.run_each(runs | {"inductor": lambda: from_cold("inductor")})
    if not failures:
        print(f"fxfarm's compile is {compiles['inductor'] / compiles['fxfarm']:.0f} times shorter")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
