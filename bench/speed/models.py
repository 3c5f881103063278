"""Whole models: speed, compile time and memory of each peer."""

import functools
import warnings
from dataclasses import dataclass

import meters
import peers
import torch
from workloads import WORKLOADS, OneToken

SECONDS_A_PEER = 1.0
#: Of the largest element. This guards the benchmark against timing a wrong result; accuracy is the tests' business.
MOST_ERROR = 1e-3


@dataclass
class Result:
    step_seconds: float
    compile_seconds: float
    #: The same again, with what the first compile left in the cache.
    hit_seconds: float
    megabytes: float


def measure(name: str, train: bool, compilers: list[str]) -> dict[str, Result]:
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    workload = WORKLOADS[name]()
    model, inputs = workload.model.train(train), workload.inputs
    torch.set_grad_enabled(train)
    expected = model(*inputs).detach()
    tangent = torch.randn_like(expected)

    def step(peer: peers.Peer) -> torch.Tensor:
        result = peer.run(*inputs)
        if train:
            result.backward(tangent)
            model.zero_grad()
        return result

    def compile_all() -> dict[str, peers.Peer]:
        torch.compiler.reset()
        made = {compiler: peers.compiled(compiler, model) for compiler in compilers}
        for peer in made.values():
            step(peer)
        return made

    for compiler in compilers:  # Imports, the farm's start and precompiled headers are paid once for each process.
        peers.compiled(compiler, torch.nn.Softsign()).run(torch.ones(50))
    cold = compile_all()
    runners = {"eager": peers.Peer(model)} | compile_all()
    if not train and not isinstance(model, OneToken):
        runners |= peers.onnx_runners(model, inputs)
    steps = {label: functools.partial(step, peer) for label, peer in runners.items()}
    for label, each in steps.items():
        if not (error := (each() - expected).abs().max() / expected.abs().max()) <= MOST_ERROR:
            raise RuntimeError(f"{label} is off by {error:.1e} on {name}")
    seconds = meters.median_seconds(steps, SECONDS_A_PEER)
    return {
        label: Result(
            seconds[label],
            cold.get(label, peer).compile_seconds,
            peer.compile_seconds,
            meters.peak_megabytes(steps[label]),
        )
        for label, peer in runners.items()
    }
