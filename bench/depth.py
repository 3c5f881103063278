"""Shows how a cold compile grows with the graph: a Llama of 30 layers against one of 300.

Each depth compiles in a fresh process on a fresh embedded farm. Times and memory cover the backend alone, not Dynamo.
Memory is the rise in the peaks of the client and of the farm's processes together.
"""

import argparse
import json
import multiprocessing
import os
import re
import subprocess
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from support.farm import own_embedded_farm


def cpu_seconds(pid: int) -> float:
    return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def peak_megabytes(pid: int) -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def usage(farm: Sequence[int]) -> dict[str, float]:
    return {
        "backend s": time.perf_counter(),
        "client CPU s": cpu_seconds(os.getpid()),
        "farm CPU s": sum(map(cpu_seconds, farm)),
        "memory MB": sum(map(peak_megabytes, (os.getpid(), *farm))),
    }


def compile_llama(layers: int, train: bool) -> dict[str, float]:
    import fxfarm
    import torch
    import transformers
    from fxfarm.backend import backend
    from fxfarm.farms import PROGRAM

    torch.compile(lambda x: x.cos() + 1, backend="fxfarm")(torch.ones(40))  # starts the farm
    status = json.loads(subprocess.run([PROGRAM, "status", "--json"], check=True, capture_output=True).stdout)
    farm = [status["pid"], *(worker["pid"] for worker in status["workers"])]
    figures: dict[str, float] = {}

    def measured(gm: Any, inputs: Any) -> Any:
        for pid in (os.getpid(), *farm):
            Path(f"/proc/{pid}/clear_refs").write_text("5")  # resets the peak
        before = usage(farm)
        compiled = backend(gm, inputs)
        figures.update({name: value - before[name] for name, value in usage(farm).items()})
        figures["Dynamo nodes"] = len(gm.graph.nodes)
        return compiled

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
    report = fxfarm.reports()[-1]
    stages = {f"  {stage} s": seconds for stage, seconds in report.seconds.items() if stage != "total"}
    return {"kernels": report.kernels_built + report.kernels_reused} | figures | stages


def measure(layers: int, train: bool) -> dict[str, float]:
    with (
        own_embedded_farm(FXFARM_TRACER="native"),
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
    ):
        return process.submit(compile_llama, layers, train).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--layers", type=int, nargs=2, default=(30, 300), metavar=("FEW", "MANY"))
    parser.add_argument("--train", action="store_true", help="compile the backward graph too")
    args = parser.parse_args()
    few, many = (measure(layers, args.train) for layers in args.layers)
    print(f"{'layers':<20}{args.layers[0]:>10}{args.layers[1]:>10}{'ratio':>8}")
    for name, small in few.items():
        large = many.get(name, 0)
        print(f"{name:<20}{round(small, 3):>10g}{round(large, 3):>10g}" + (f"{large / small:>8.1f}" if small else ""))


if __name__ == "__main__":
    main()
