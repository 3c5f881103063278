"""Benchmarks of the farm and its cache, on loopback: ./dev run python bench/farm NAME [--help]"""

import argparse
import resource
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2] / "tests"))

import hits
import memory
import scale
import soak
import workers
from support.farm import Farm

BENCHMARKS = {"hits": hits, "workers": workers, "memory": memory, "scale": scale, "soak": soak}


def main():
    parser = argparse.ArgumentParser(prog="bench/farm", description=__doc__)
    commands = parser.add_subparsers(dest="name", required=True)
    for name, module in BENCHMARKS.items():
        formatter = argparse.ArgumentDefaultsHelpFormatter
        command = commands.add_parser(name, help=module.__doc__.splitlines()[0], formatter_class=formatter)
        command.description = module.__doc__
        module.add_arguments(command)
    arguments = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    _, most_descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_descriptors, most_descriptors))
    with tempfile.TemporaryDirectory() as directory, Farm(directory) as farm:
        return BENCHMARKS[arguments.name].run(farm, arguments)


if __name__ == "__main__":
    sys.exit(main())
