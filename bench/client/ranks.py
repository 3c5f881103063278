"""The CPU time of processes that start one model at once, each with empty folders of its own, as on a new cluster.

It counts the whole of each process, with its imports and the compilers that it starts, and the whole of the farm.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from start import MODELS, inductor_folders


def cpu_seconds(args: argparse.Namespace, backend: str, folder: str) -> float:
    action = "train" if args.train else "compile"
    command = [sys.executable, Path(__file__).with_name("start.py"), "--child", args.model, backend, action, ""]
    before, processes = resource.getrusage(resource.RUSAGE_CHILDREN), []
    for _ in range(args.ranks):
        folders = inductor_folders(tempfile.mkdtemp(dir=folder))
        processes.append(subprocess.Popen(command, env=os.environ | folders, stdout=subprocess.DEVNULL))
    if any([each.wait() for each in processes]):  # noqa: C419 (all must end first)
        sys.exit("a process failed")
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def cpu_seconds_so_far(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=MODELS, default="BERT-base")
    parser.add_argument("--ranks", type=int, default=8)
    parser.add_argument("--train", action="store_true", help="with a backward pass")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        os.environ.update(FXFARM_HOME=f"{folder}/home", FXFARM_COMPILER="inductor", FXFARM_STRICT="1")
        os.environ.setdefault("OMP_NUM_THREADS", "1")  # As torchrun does. More threads than cores would spin.
        cpu_seconds(args, "none", folder)  # The first round also pays for cold files and memory.
        print(f"No compiler             {cpu_seconds(args, 'none', folder):7.1f} s", flush=True)
        shared = cpu_seconds(args, "fxfarm", folder)
        farm = json.loads(subprocess.check_output(["fxfarm", "status", "--json"]))
        shared += sum(cpu_seconds_so_far(each["pid"]) for each in (farm, *farm["workers"]))
        subprocess.run(["fxfarm", "stop"], capture_output=True, check=False)
        print(f"Inductor through fxfarm {shared:7.1f} s, compiles: {farm['compiles']}", flush=True)
        print(f"Inductor alone          {cpu_seconds(args, 'inductor', folder):7.1f} s")


if __name__ == "__main__":
    main()
