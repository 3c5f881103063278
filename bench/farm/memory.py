"""The peak memory of a worker and of the coordinator, for one block of ops repeated into a very large graph."""

import contextlib
import re
import subprocess
import sys
import time
from pathlib import Path

import msgpack

BLOCKS = ("pointwise", "inference", "training")


def add_arguments(parser):
    parser.add_argument("--nodes", type=int, nargs="+", default=[10_000, 50_000, 250_000], help="in Dynamo's graph")
    parser.add_argument("--blocks", nargs="+", choices=BLOCKS, default=BLOCKS, help="the kinds of graph")


def peak_mib(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) >> 10


def renamed(item, names):
    if isinstance(item, list):
        return [renamed(each, names) for each in item]
    if not isinstance(item, dict):
        return item
    return {
        key: names[each] if key == "value" and len(item) == 1 else renamed(each, names) for key, each in item.items()
    }


def repeated(block, nodes):
    """Each copy takes the result of the one before as its first input."""
    graph = block | {"types": list(block["types"]), "nodes": []}
    names = list(range(len(block["types"])))
    for _ in range(nodes // len(block["nodes"])):
        for node in block["nodes"]:
            for result in node["results"]:
                names[result] = len(graph["types"])
                graph["types"].append(block["types"][result])
            graph["nodes"].append(renamed(node, names) | {"results": [names[each] for each in node["results"]]})
        graph["outputs"] = renamed(block["outputs"], names)
        names[block["inputs"][0]] = graph["outputs"][0]["value"]
    return graph


def run(farm, arguments):
    coordinator = farm.serve()
    subprocess.run([sys.executable, __file__, coordinator.url, farm.directory], check=True)
    coordinator.stop()
    for name in arguments.blocks:
        [file] = (farm.directory / name).iterdir()
        request = msgpack.unpackb(file.read_bytes())["request"] | {"options": {"cache": "off"}}
        block = request["program"]["graph"]
        for nodes in arguments.nodes:
            request["program"]["graph"] = repeated(block, nodes)
            coordinator = farm.serve("--max-task-seconds", 900)
            coordinator.await_workers(1)
            client = farm.client(coordinator)
            client.start(request)
            start, worker, peak = time.monotonic(), coordinator.status()["workers"][0]["pid"], 0
            answer = None
            while answer is None:
                # A worker that has grown large makes way for a fresh one.
                with contextlib.suppress(OSError, TypeError):
                    peak = peak_mib(worker)
                with contextlib.suppress(TimeoutError):
                    answer = client.receive(timeout=0.02)
            assert answer[0] == "Compiled", answer
            print(
                f"{name}, {nodes:,} nodes: worker {peak} MiB, coordinator {peak_mib(coordinator.process.pid)} MiB, "
                f"{time.monotonic() - start:.1f} s"
            )
            coordinator.stop()


def _capture(url, directory):
    import torch
    import torch.nn.functional as functional

    def pointwise(x, w):
        return (x * w).sin()

    def layer(x, w):
        hidden = functional.gelu(functional.linear(functional.layer_norm(x, (64,)), w))
        return x + hidden.softmax(-1)

    for name, function in zip(BLOCKS, (pointwise, layer, layer), strict=True):
        options = {"url": url, "request_dir": Path(directory, name), "strict": True}
        inputs = [torch.ones(64, 64, requires_grad=name == "training") for _ in range(2)]
        torch.compiler.reset()
        torch.compile(function, backend="fxfarm", options=options)(*inputs)


if __name__ == "__main__":
    _capture(*sys.argv[1:])
