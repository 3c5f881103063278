"""What a late pass adds to a cache hit: the backend's time with and without one, in turns."""

import argparse
import contextlib
import statistics

import fxfarm
import torch

SCALE = 2


def scale_sines(graph: torch.fx.Graph) -> None:
    for node in graph.find_nodes(op="call_method", target="sin"):
        with graph.inserting_before(node):
            node.args = (graph.call_function(torch.mul, (node.args[0], SCALE)),)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=12)
    parser.add_argument("--rounds", type=int, default=15)
    args = parser.parse_args()
    layers = [torch.nn.TransformerEncoderLayer(64, 4, 128, batch_first=True) for _ in range(args.layers)]
    model, x = torch.nn.Sequential(*layers), torch.randn(2, 16, 64)

    seconds: dict[bool, list[float]] = {False: [], True: []}
    for with_pass in [False, True] * (args.rounds + 1):
        torch.compiler.reset()
        with fxfarm.register_pass("pre_grad", scale_sines, uuid="1") if with_pass else contextlib.nullcontext():
            torch.compile(lambda x: model(x.sin()), backend="fxfarm", options={"strict": True})(x)
        if (report := fxfarm.reports()[-1]).cache == "hit":
            seconds[with_pass].append(report.seconds["total"])
    for name, pick in (("median", statistics.median), ("best", min)):
        plain, late = pick(seconds[False]), pick(seconds[True])
        print(f"{name:6} hit: {plain * 1e3:.2f} ms, and {late * 1e3:.2f} ms with a late pass ({late / plain - 1:+.1%})")


if __name__ == "__main__":
    main()
