"""A server's start: seconds from after its imports to its first result, with `aot_compile` and with a warm cache."""

import argparse
import os
import subprocess
import sys
import tempfile
import time

import torch


def stack(x: torch.Tensor, weights: list[torch.Tensor]) -> torch.Tensor:
    for weight in weights:
        x = x + torch.nn.functional.gelu(torch.nn.functional.layer_norm(x, x.shape[-1:]) @ weight)
    return x


def step(action: str, backend: str, file: str, layers: int) -> None:
    import torch._dynamo  # Every way needs it, so it is not timed.

    arguments = (torch.randn(32, 256), [torch.randn(256, 256) / 16 for _ in range(layers)])
    start = time.perf_counter()
    if action == "load":
        with open(file, "rb") as saved:
            function = torch.compiler.load_compiled_function(saved)
    else:
        function = torch.compile(stack, backend=backend, fullgraph=True)
    if action == "save":
        function.aot_compile((arguments, {})).save_compiled_function(file)
    result = function(*arguments)
    print(time.perf_counter() - start)
    torch.testing.assert_close(result, stack(*arguments), atol=1e-3, rtol=1e-3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backends", default="fxfarm,inductor")
    parser.add_argument("--layers", type=int, default=48)
    parser.add_argument("--step", nargs=3, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.step:
        step(*args.step, args.layers)
        return
    for backend in args.backends.split(","):
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            homes = {"FXFARM_HOME": f"{folder}/fxfarm", "TORCHINDUCTOR_CACHE_DIR": f"{folder}/inductor"}
            seconds = {}
            for action in ("save", "compile", "load"):
                command = [__file__, "--layers", str(args.layers), "--step", action, backend, f"{folder}/saved"]
                seconds[action] = float(subprocess.check_output([sys.executable, *command], env=os.environ | homes))
        print(f"{backend:9} warm torch.compile {seconds['compile']:6.3f} s    aot_compile {seconds['load']:6.3f} s")


if __name__ == "__main__":
    main()
