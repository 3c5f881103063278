"""Compiles a real model in separate processes, and prints how long each waits for its first result."""

import argparse
import contextlib
import multiprocessing
import os
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

TOKENS = 64
FARM_CLIENTS = 4
HEADER = (
    f"{'':8} {'cache':7} {'by':9} {'Dynamo':8} {'first result s':>14} {'eager ms':>9} {'fxfarm ms':>10} {'error':>8}"
)


def median_ms(step: Callable[[], object]) -> float:
    times = []
    for _ in range(7):
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3


def run_client(name: str | None, start_together, time_alone) -> str:
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    if name:
        model = transformers.AutoModel.from_pretrained(name, dtype=torch.float32).eval()
    else:
        model = transformers.GPT2Model(transformers.GPT2Config(n_layer=4, vocab_size=8192)).eval()
    inputs = example_inputs(model)

    expected = model(**inputs)[0]
    start_together.wait()
    start = time.perf_counter()
    compiled = torch.compile(model, backend="fxfarm", options={"strict": True})
    result = compiled(**inputs)[0]
    waited = time.perf_counter() - start
    error = (result - expected).abs().max() / expected.abs().max()
    start_together.wait()
    with time_alone:
        eager_ms, compiled_ms = median_ms(lambda: model(**inputs)), median_ms(lambda: compiled(**inputs))

    import fxfarm  # Only now, so that the wait includes its import.

    report = fxfarm.reports()[0]
    return (
        f"{report.cache:7} {report.compiled_by:9} {'skipped' if report.level == 0 else 'ran':8} {waited:14.2f}"
        f" {eager_ms:9.1f} {compiled_ms:10.1f} {error:8.1e}"
    )


def example_inputs(model) -> dict:
    import torch

    if model.main_input_name == "pixel_values":
        size = getattr(model.config, "image_size", 224)
        return {"pixel_values": torch.randn(1, 3, size, size)}
    if model.main_input_name != "input_ids":
        raise ValueError(f"the demo feeds text and images, but this model takes {model.main_input_name}")
    ids = torch.randint(5, 1000, (1, TOKENS))
    return {"input_ids": ids} | ({"decoder_input_ids": ids} if model.config.is_encoder_decoder else {})


def run_clients(label: str, count: int, model: str | None) -> None:
    """Each client is a new process, so that only the farm's cache can help it."""
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(count, mp_context=context) as pool:
        start_together, time_alone = manager.Barrier(count, timeout=600), manager.Lock()
        for client in [pool.submit(run_client, model, start_together, time_alone) for _ in range(count)]:
            print(f"{label:8} {client.result()}", flush=True)


@contextlib.contextmanager
def running(log: Path, *command: str) -> Iterator[None]:
    with log.open("a") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            yield
        finally:
            process.terminate()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def cluster(home: Path) -> Iterator[None]:
    """Redis, a coordinator and two workers on loopback."""
    redis_port, url, log = free_port(), f"tcp://127.0.0.1:{free_port()}", home / "farm.log"
    with (
        running(log, "redis-server", "--bind", "127.0.0.1", "--port", str(redis_port), "--save", ""),
        running(
            log, "fxfarm", "serve", "--listen", url, "--redis", f"redis://127.0.0.1:{redis_port}", "--workers", "0"
        ),
        running(log, "fxfarm", "worker", "--connect", url),
        running(log, "fxfarm", "worker", "--connect", url),
    ):
        os.environ["FXFARM_URL"] = url
        yield
        print(flush=True)
        subprocess.run(["fxfarm", "status", "--url", url], check=True)


@contextlib.contextmanager
def embedded() -> Iterator[None]:
    os.environ.pop("FXFARM_URL", None)
    try:
        yield
    finally:
        subprocess.run(["fxfarm", "stop"], check=False, capture_output=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev demo", description=__doc__)
    parser.add_argument("model", nargs="?", help="a Hugging Face model name (default: a 4-layer GPT-2 from a config)")
    parser.add_argument("--farm", action="store_true", help="use Redis, a coordinator and two workers on loopback")
    args = parser.parse_args()
    if not shutil.which("fxfarm"):
        sys.exit("demo: the fxfarm program is not on PATH; run ./dev demo")

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        os.environ["FXFARM_HOME"] = home
        with cluster(Path(home)) if args.farm else embedded():
            print(HEADER, flush=True)
            try:
                run_clients("at once" if args.farm else "first", FARM_CLIENTS if args.farm else 1, args.model)
                run_clients("later", 1, args.model)
            except (OSError, ValueError) as error:
                sys.exit(f"demo: {error}")


if __name__ == "__main__":
    main()
