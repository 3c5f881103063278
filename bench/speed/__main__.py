"""Models and kernels beside eager, Inductor, and ONNX Runtime, OpenVINO and llama.cpp where installed.

Use a quiet machine.
"""

import argparse
import multiprocessing
import os
import subprocess
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import models
import optimizers
import single_kernels
import tokens
from display import Figures, draw_chart, print_table, with_mean
from peers import COMPILERS
from workloads import TRAINABLE, WORKLOADS

PARTS = ("inference", "training", "kernels", "tokens")


def use_caches(folder: Path) -> None:
    os.environ.update(FXFARM_HOME=str(folder / "fxfarm"), TORCHINDUCTOR_CACHE_DIR=str(folder / "inductor"))


def stop_farm() -> None:
    subprocess.run(["fxfarm", "stop"], capture_output=True, check=False)


def measure_apart(caches: Path, measure: Callable[..., Any], *args: Any) -> Any:
    """In a process and on caches of its own."""
    use_caches(caches / f"{args[0]} {args[1]}".replace(" ", "-"))
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            return process.submit(measure, *args).result()
    finally:
        stop_farm()


def run_models(part: str, args: argparse.Namespace, caches: Path) -> Figures:
    train = part == "training"
    compilers = [name for name in args.compilers if not (train and "frozen" in name)]
    results = {
        name: measure_apart(caches, models.measure, name, train, compilers)
        for name in args.models
        if not train or name in TRAINABLE
    }

    def figures(read: Callable[[models.Result], float], peers: list[str]) -> Figures:
        return {name: {peer: read(row[peer]) for peer in peers} for name, row in results.items()}

    speed_ups = {
        name: {peer: row["eager"].step_seconds / each.step_seconds for peer, each in row.items() if peer != "eager"}
        for name, row in results.items()
    }
    plain = [name for name in compilers if "frozen" not in name]
    print_table(f"{part}, eager's step", figures(lambda each: 1e3 * each.step_seconds, ["eager"]), "{:.3g} ms")
    print_table(f"{part}, speed-up", with_mean(speed_ups), "{:.2f}")
    print_table(f"{part}, cold compile", with_mean(figures(lambda each: each.compile_seconds, plain)), "{:.3f} s")
    print_table(f"{part}, cache hit", with_mean(figures(lambda each: each.hit_seconds, plain)), "{:.3f} s")
    print_table(f"{part}, peak memory", figures(lambda each: each.megabytes, ["eager", *plain]), "{:.0f} MB")
    return with_mean(speed_ups)


def run_kernels(caches: Path) -> None:
    use_caches(caches / "kernels")
    try:
        print_table("share of the peak", dict(single_kernels.products()), "{:.0%}")
        print_table("share of a copy's bandwidth", dict(single_kernels.memory_bound()), "{:.0%}")
        print_table("AdamW, speed-up", dict(optimizers.speed_ups()), "{:.2f}")
    finally:
        stop_farm()


def run_tokens(args: argparse.Namespace, caches: Path) -> None:
    for size in args.sizes:
        results = {form: measure_apart(caches, tokens.measure, size, form) for form in args.formats}
        for job in ("decode", "prompt"):
            print_table(f"{size} {job}, tokens/s", {form: each[job] for form, each in results.items()}, "{:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/speed", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--models", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--compilers", nargs="+", choices=COMPILERS, default=list(COMPILERS))
    parser.add_argument("--sizes", nargs="+", choices=tokens.SIZES, default=["135m"], help="of the part tokens")
    parser.add_argument("--formats", nargs="+", choices=tokens.FORMATS, default=list(tokens.FORMATS))
    parser.add_argument("--chart", type=Path, default=Path("build/speed.svg"), help="default: %(default)s")
    parser.add_argument("--caches", type=Path, help="keep the caches here, so that no later compile is cold")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
        caches = (args.caches or Path(temporary)).absolute()
        speed_ups = {part: run_models(part, args, caches) for part in args.parts if part in PARTS[:2]}
        if "kernels" in args.parts:
            run_kernels(caches)
        if "tokens" in args.parts:
            run_tokens(args, caches)
    if speed_ups:
        args.chart.parent.mkdir(parents=True, exist_ok=True)
        draw_chart(speed_ups, args.chart)
        print(f"The chart is {args.chart}.")


if __name__ == "__main__":
    main()
