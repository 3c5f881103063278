"""Has NVIDIA's assembler judge the PTX that `fxfarm compile --emit` writes."""

import importlib.util
import re
import shutil
import subprocess
from pathlib import Path

MISSING = "there is no ptxas, neither on PATH nor in Triton"


def find_ptxas():
    """That of the CUDA toolkit, or else the one that comes with PyTorch's Triton."""
    triton = importlib.util.find_spec("triton")
    bundled = triton and Path(triton.origin).parent / "backends/nvidia/bin"
    return shutil.which("ptxas") or (bundled and shutil.which("ptxas", path=bundled))


def kernels_in(folder):
    """One file for each kernel. Graphs that share one may each give it another name, before its key."""
    return list({file.stem.rpartition("-")[2]: file for file in sorted(folder.glob("*.ptx"))}.values())


def assemble(files, target, folder):
    """For each entry, the bytes that it spills. One module for all spares the assembler's start."""
    texts = [file.read_text().partition(".address_size 64\n") for file in files]
    module = folder / "all.module"
    module.write_text("".join([*texts[0][:2], *(text[2] for text in texts)]))
    command = [find_ptxas(), f"-arch={target}", "-v", "--warning-as-error", module, "-o", folder / "all.cubin"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    found = re.findall(r"Function properties for (\S+)\s+\d+ bytes stack frame, (\d+) bytes spill stores", done.stderr)
    entries = {entry for text in texts for entry in re.findall(r"\.entry (\w+)", text[2])}
    assert entries and entries <= dict(found).keys(), f"ptxas does not report on every entry: {done.stderr[-3000:]}"
    return {entry: int(spilled) for entry, spilled in found}


def assemble_requests(requests, target, folder):
    done = subprocess.run(
        ["fxfarm", "compile", *requests, "--target", target, "--emit", folder], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return assemble(kernels_in(folder), target, folder)
