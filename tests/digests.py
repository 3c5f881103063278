"""Compiles saved requests for each target, and prints digests of their machine code and of their whole artifacts.

A change that should leave the generated code alone prints the same before and after.
"""

import argparse
import hashlib
import subprocess
import tempfile
from pathlib import Path

import msgpack
from support.farm import PROGRAM, Farm


def request_in(file):
    """Where the client has traced, its trace stands in for Dynamo's graph."""
    saved = msgpack.unpackb(file.read_bytes())
    request = saved["request"] | ({"program": saved["traced"]["program"]} if saved.get("traced") else {})
    return request | {"options": {"cache": "off", "frozen": request.get("options", {}).get("frozen", False)}}


def without_build_id(program, copy):
    """The id is in each kernel's symbol."""
    build = bytes.fromhex(subprocess.check_output([program, "--version"], text=True).split("build ")[1].split(",")[0])
    copy.write_bytes(program.read_bytes().replace(build, bytes(len(build))))
    copy.chmod(0o755)
    return copy


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="what the option request_dir has filled")
    parser.add_argument("--targets", nargs="+", default=["x86_64_v2", "x86_64_v3", "x86_64_v4", "aarch64"])
    parser.add_argument("--program", type=Path, default=PROGRAM, help="another build of fxfarm")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, Farm(Path(directory)) as farm:
        client = farm.client(
            farm.serve(workers=None, program=without_build_id(args.program, Path(directory, "fxfarm")))
        )
        for file in sorted(args.folder.glob("*.fxreq")):
            for target in args.targets:
                artifact = client.compile(request_in(file) | {"target": target})["artifact"]
                library = msgpack.unpackb(artifact, strict_map_key=False).get("library", b"")
                print(file.name, target, *(hashlib.sha256(each).hexdigest()[:16] for each in (library, artifact)))


if __name__ == "__main__":
    main()
