"""Checks docker/ where no Docker engine runs. It needs root, debootstrap and Compose, and takes as long as a build.

    ./dev run python tests/rehearse_docker.py WORK_DIRECTORY

It has Compose read the compose files, and runs the Dockerfile's steps in a debootstrap root. It then runs
tests/farm/test_containers.py in that image, where the test suite only borrows the machine's programs.
"""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from support.compose import services_of
from support.containers import Image, Mount, build_context, configure, dockerfile_steps
from support.manual import ROOT

VARIABLES = {"FXFARM_URL": "tcp://farm:7450", "FXFARM_KEY_FILE": "/keys/node.key"}


def run(*command, **how):
    return subprocess.run(list(map(str, command)), check=True, **how)


def check_with_compose(compose, file):
    """Compose must accept the file, and read it as the tests do."""
    command = [*compose, "--env-file", os.devnull, "-f", file, "config", "--format", "json"]
    text = run(*command, stdout=subprocess.PIPE, text=True, env=os.environ | VARIABLES).stdout
    ours = services_of(file.name, VARIABLES)
    for name, service in json.loads(text.replace("$$", "$"))["services"].items():
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", ()))
        assert (service["command"], service.get("environment")) == (
            ours[name]["command"],
            ours[name].get("environment"),
        )


def copy_from_context(source, target):
    """Files get new times, and nothing of an earlier build is left, as in a new layer."""
    shutil.rmtree(target, ignore_errors=True)
    for file in build_context(ROOT):
        if file.is_relative_to(source):
            copy = target / file.relative_to(source)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / file, copy)


def build_image(work, ccache):
    """A stage's root is kept between runs, as Docker keeps layers."""
    # ccache finds the objects of ./dev only under the same flags and locale. It must not trim a cache that it borrows.
    locale = {name: value for name, value in os.environ.items() if name.startswith(("LANG", "LC_"))}
    borrowed = locale | {"CMAKE_OPTIONS": "-DFXFARM_WERROR=ON", "CCACHE_MAXSIZE": "0"} if ccache else {}
    (cache := ccache or work / "cache").mkdir(exist_ok=True)
    if not (work / "debian").exists():
        run("debootstrap", "--variant=minbase", "bookworm", work / "debian")
    stages = {}
    for verb, rest in dockerfile_steps():
        print(verb, rest, flush=True)
        if verb == "FROM":
            name = rest.partition(" AS ")[2] or "final"
            image = stages[name] = Image(work / name, dict(borrowed) if name != "final" else {})
            if not image.root.exists():
                run("cp", "-a", work / "debian", image.root)
            for file in ("etc/hosts", "etc/resolv.conf"):
                shutil.copy(f"/{file}", image.root / file)
        elif verb == "RUN" and rest.startswith("--mount=type=cache,"):
            flag, script = rest.split(maxsplit=1)
            image.run(script, [Mount(cache, flag.partition("target=")[2])])
        elif verb == "RUN":
            done = image.root / "var/tmp/done"
            if not done.exists() or rest not in done.read_text():
                image.run(rest)
                done.write_text((done.read_text() if done.exists() else "") + rest)
        elif verb == "COPY":
            *stage, source, target = rest.split()
            if stage:
                origin = stages[stage[0].removeprefix("--from=")].root
                shutil.copy(origin / source.lstrip("/"), image.root / target.lstrip("/"))
            else:
                copy_from_context(Path(source), image.root / target.lstrip("/"))
        else:
            configure(image, verb, rest)
    return image


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("--compose", default="docker compose", help="the command that runs Compose")
    parser.add_argument("--ccache", type=Path, help="the cache of ./dev's builds, to spare compiling again")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    for file in ROOT.glob("docker/*.yaml"):
        if file.name != "kubernetes.yaml":
            check_with_compose(shlex.split(options.compose), file)
    image = build_image(options.work.resolve(), options.ccache and options.ccache.resolve())
    environment = os.environ | {"FXFARM_DEV_IMAGE": str(image.root)}
    run(sys.executable, "-m", "pytest", ROOT / "tests/farm/test_containers.py", env=environment)


if __name__ == "__main__":
    main()
