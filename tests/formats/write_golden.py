"""Writes one file of each stored format, with the fxfarm that is on PATH: `python write_golden.py FOLDER`.

golden/ is what commit 60e39ab wrote. Its files never change. Its keys guard nothing, and end in ".txt" so that git and
packages take them.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import fxfarm
import torch

CONFIG = """\
log_level = "info"

[serve]
listen = "tcp://127.0.0.1:0"
http = "127.0.0.1:0"
keys = "keys"
home = "home"
workers = 0
insecure = false
cache_size = "1.5G"
cache_expiry = "12h"
lease_deadline = "90s"
max_message_mib = 3
max_nodes = 40
max_nesting = 4
max_constant_mib = 1
max_compile_seconds = 300
max_task_seconds = 100
max_jobs = 64
max_client_jobs = 8
worker_wait_seconds = 60
drain_seconds = 5

[worker]
connect = ["tcp://farm:7450"]
key_file = "keys/worker.key"
roles = ["joint", "partition", "post_grad", "fusion", "codegen"]
slots = 2
"""

SYNTAX = r"""fxfarm.ir 1 dynamo
symbol {sample=8, range={lower=2, upper=64}}
symbol {data_dependent=true}
guard eq(mod(s0, 2), 0)
convention {needs_autograd=true, mutations=[{input=1}], outputs=[{alias=view_of_input, layout=float32[2]@1}]}
graph(%0: float32[s0, 4]{1, s0}@3, %1: int64(s0), %2: complex64[] exotic, %3: object) {
  %4: bool[2*s0 + 1], %5: none = method.f(%0, [1, -0.0, true, None], dim=-1, "odd key"=bfloat16)
      {source="a \"b\".py:1", hints={fuse="false"}, phase=backward, checkpoint=save, effect=random, mutates=[0]}
  "my op"(!slice(None, s0, 2), bytes("00ff"), -inf, nan, 1e-300, "ü") {view=true}
  %6: float64(f1) = higher_order.g(!region(0), mul(f1, 0.5)) with graph(%0: int8[0]) { return %0, 3 }
  return %4, None, s0
}
"""

JOINT = """fxfarm.ir 1 joint
symbol {sample=8, range={lower=2}}
convention {needs_autograd=true, outputs=[{requires_grad=true}], tangents=[0]}
graph(%x: float32[s0, 4], %tangent: float32[s0, 4]) {
  %y: float32[s0, 4] = aten.sin.default(%x) {source="model.py:7"}
  %slope: float32[s0, 4] = aten.cos.default(%x) {phase=backward}
  %gradient: float32[s0, 4] = aten.mul.Tensor(%tangent, %slope) {phase=backward}
  return %y, %gradient
}
"""


def load_programs():
    """Under a bare file name, so that no request holds a path."""
    scope = {"__name__": "golden_programs"}
    exec(compile(Path(__file__).with_name("golden_programs.py").read_text(), "golden_programs.py", "exec"), scope)
    return scope


def command(*words, text=None):
    return subprocess.run(
        ["fxfarm", *map(str, words)], input=text, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def write_keys(folder):
    command("keygen", folder)
    command("keygen", folder, "--name", "alice", "--namespace", "vision")
    command("keygen", folder, "--name", "reader", "--namespace", "vision", "--role", "read-only")
    for file in list(folder.glob("*.key")):
        file.rename(file.with_suffix(".key.txt"))


def write_text_ir(folder):
    folder.mkdir()
    (folder / "syntax.fxir").write_text(command("opt", "-", text=SYNTAX))
    (folder / "joint.fxir").write_text(command("opt", "-", text=JOINT))
    (folder / "partitioned.fxir").write_text(command("opt", "-", "--passes", "partition", text=JOINT))


def write_requests(folder, home):
    folder.mkdir()
    programs = load_programs()
    for name, (function, arguments, options) in programs["CASES"].items():
        torch.compiler.reset()
        saved = home / name
        with programs["passes_for"](name, fxfarm):
            run = torch.compile(function, backend="fxfarm", options=options | {"request_dir": saved, "strict": True})
            run(*arguments())
        shutil.move(*saved.iterdir(), folder / f"{name}.fxreq")
    torch.compile(programs["unsupported"], backend="fxfarm", fullgraph=True)(torch.ones(2, 2))
    shutil.move(*(home / "failures").iterdir(), folder / "failure.fxreq")


def write_cache(folder, home):
    """With all that this release itself shows of it."""
    command("stop")
    command("cache", "export", folder / "all.fxcache")
    keys = [entry["key"] for entry in json.loads(command("cache", "ls", "--json"))["entries"]]
    shown = json.loads(command("cache", "show", *keys, "--json"))["entries"]
    explained = [json.loads(command("explain", key, "--json")) | {"store": None} for key in keys]
    (folder / "shown.json").write_text(json.dumps({"entries": shown, "explained": explained}) + "\n")
    shutil.copy(home / "signing.key", folder / "signing.key.txt")
    shutil.make_archive(str(folder / "cache"), "gztar", home / "cache")


def main(folder):
    folder.mkdir()
    with tempfile.TemporaryDirectory() as home:
        os.environ["FXFARM_HOME"] = home
        (folder / "farm.toml").write_text(CONFIG)
        write_keys(folder / "keys")
        write_text_ir(folder / "text")
        write_requests(folder / "requests", Path(home))
        write_cache(folder, Path(home))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
