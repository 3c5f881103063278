"""Shows how a cold compile grows with the graph: a Llama of 30 layers against one of 300.

Each depth has a process of its own, in which Dynamo traces once. The two then take turns to compile, each time on a new
farm with an empty cache, so that a change in the machine's speed meets both. Times cover the backend alone, and are
medians. Memory is the largest rise in the peaks of the client and of the farm's processes together.
"""

import argparse
import multiprocessing
import os
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from support.farm import Farm, own_embedded_farm
from support.protocol import chain_request

Figures = dict[str, float]
TIME, MEMORY = "backend s", "memory MB"


def cpu_seconds(pid: int) -> float:
    return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def peak_megabytes(pid: int) -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def usage(farm: Sequence[int]) -> Figures:
    return {
        TIME: time.perf_counter(),
        "client CPU s": cpu_seconds(os.getpid()),
        "farm CPU s": sum(map(cpu_seconds, farm)),
        MEMORY: sum(map(peak_megabytes, (os.getpid(), *farm))),
    }


def compile_on_new_farm(gm: Any, inputs: Any) -> Figures:
    import fxfarm
    from fxfarm.backend import backend

    workers = len(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as directory, Farm(directory) as farm:
        coordinator = farm.serve(workers=workers)
        coordinator.await_workers(workers)
        farm.client(coordinator).compile(chain_request())
        status = coordinator.status()
        pids = [status["pid"], *(worker["pid"] for worker in status["workers"])]
        for pid in (os.getpid(), *pids):
            Path(f"/proc/{pid}/clear_refs").write_text("5")  # resets the peak
        before = usage(pids)
        backend(gm, inputs, options={"url": coordinator.url, "tracer": "native"})
        spent = {name: value - before[name] for name, value in usage(pids).items()}
    report = fxfarm.reports()[-1]
    stages = {f"  {stage} s": seconds for stage, seconds in report.seconds.items() if stage != "total"}
    return {"Dynamo nodes": len(gm.graph.nodes), "kernels": report.kernels_built} | spent | stages


def serve_turns(layers: int, train: bool, parent: Connection) -> None:
    import torch
    import transformers

    with own_embedded_farm():
        torch.compile(lambda x: x.cos() + 1, backend="fxfarm")(torch.ones(40))  # for the imports

    def measured(gm: Any, inputs: Any) -> Any:
        parent.send("traced")
        while parent.recv():
            parent.send(compile_on_new_farm(gm, inputs))
        return lambda *_: sys.exit()

    # Narrow layers give the same graph as wide ones, without gigabytes of weights.
    sizes: dict[str, Any] = {
        "hidden_size": 96,
        "intermediate_size": 256,
        "num_attention_heads": 6,
        "num_key_value_heads": 2,
    }
    config = transformers.LlamaConfig(num_hidden_layers=layers, vocab_size=1000, use_cache=False, **sizes)
    model = transformers.LlamaModel(config).train(train)
    with torch.set_grad_enabled(train):
        torch.compile(model, backend=measured, fullgraph=True)(torch.randint(1000, (1, 16)))


def measure(depths: Sequence[int], train: bool, turns: int) -> list[list[Figures]]:
    """For each depth, the figures of each turn."""
    children = []
    for layers in depths:
        ours, theirs = multiprocessing.Pipe()
        multiprocessing.Process(target=serve_turns, args=(layers, train, theirs), daemon=True).start()
        theirs.close()
        children.append(ours)
    for child in children:
        child.recv()
    runs: list[list[Figures]] = [[] for _ in depths]
    for _ in range(turns):
        for child, figures in zip(children, runs, strict=True):
            child.send(True)
            figures.append(child.recv())
    for child in children:
        child.send(False)
    return runs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--layers", type=int, nargs=2, default=(30, 300), metavar=("FEW", "MANY"))
    parser.add_argument("--train", action="store_true", help="compile the backward graph too")
    parser.add_argument("--turns", type=int, default=7)
    args = parser.parse_args()
    few, many = measure(args.layers, args.train, args.turns)
    print(f"{'layers':<20}{args.layers[0]:>10}{args.layers[1]:>10}{'ratio':>8}")
    for name in few[0]:
        summary = max if name == MEMORY else statistics.median
        small, large = (summary([figures[name] for figures in runs]) for runs in (few, many))
        print(f"{name:<20}{round(small, 3):>10g}{round(large, 3):>10g}" + (f"{large / small:>8.1f}" if small else ""))
    print("ratio of the times in each turn:", *(f"{b[TIME] / a[TIME]:.1f}" for a, b in zip(few, many, strict=True)))


if __name__ == "__main__":
    main()
