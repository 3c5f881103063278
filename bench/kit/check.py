"""Checks fxfarm on a GPU, and times it beside Inductor, within ten minutes. With `--device cpu` it is a rehearsal.

Each part is a process with a time limit, since a faulty kernel spoils the GPU for the rest of its process.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).parent
#: Of ten minutes, the rest is for unpacking.
MOST_SECONDS = 560


@dataclass(frozen=True)
class Part:
    script: str
    arguments: tuple[str, ...]
    seconds: int

    @property
    def name(self) -> str:
        return " ".join([self.script, *self.arguments])


#: The most important first. Those of a stage run side by side, so each that times has its own.
STAGES = (
    (Part("results", (), 120), Part("sharing", (), 120)),
    (Part("bandwidth", (), 80),),
    (Part("training", ("gpt2",), 140),),
    (Part("training", ("bert",), 140),),
    (Part("training", ("llama",), 300),),
)


def run_stage(parts: list[Part], flags: list[str], folder: Path, deadline: float) -> list[str]:
    """Runs the parts side by side, and gives the names of those that failed."""
    started = time.monotonic()
    running = []
    for part in parts:
        own = folder / part.name.replace(" ", "-")
        own.mkdir()
        variables = {
            "FXFARM_HOME": own / "farm",
            "TORCHINDUCTOR_CACHE_DIR": own / "inductor",
            "TRITON_CACHE_DIR": own / "triton",
            "CUDA_CACHE_PATH": own / "driver",
        }
        command = [sys.executable, "-u", str(HERE / f"{part.script}.py"), *part.arguments, *flags]
        with (own / "log").open("w") as log:
            environment = os.environ | {name: str(path) for name, path in variables.items()}
            running.append((part, own, subprocess.Popen(command, stdout=log, stderr=log, env=environment)))

    failed = []
    for part, own, process in running:
        try:
            status = str(process.wait(max(min(started + part.seconds, deadline) - time.monotonic(), 0)) or "")
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
            status = "out of time"
        print(
            f"\n== {part.name}: {f'FAILED ({status})' if status else 'passed'}\n{(own / 'log').read_text()}",
            end="",
            flush=True,
        )
        failed += [part.name] if status else []
    return failed


def main() -> int:
    names = sorted({part.script for stage in STAGES for part in stage})
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--only", nargs="+", choices=names, default=names, help="these parts")
    parser.add_argument("--tiny", action="store_true", help="sizes that say nothing about speed; the default on a CPU")
    args = parser.parse_args()
    flags = ["--device", args.device, *["--tiny"] * (args.tiny or args.device == "cpu")]

    start = time.monotonic()
    failed = []
    with tempfile.TemporaryDirectory(prefix="fxfarm-kit-", ignore_cleanup_errors=True) as folder:
        for stage in STAGES:
            chosen = [part for part in stage if part.script in args.only]
            failed += run_stage(chosen, flags, Path(folder), start + MOST_SECONDS)
    verdict = f"FAILED: {', '.join(failed)}" if failed else "All parts passed"
    print(f"\n{verdict}, on {args.device}, in {time.monotonic() - start:.0f} s")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
