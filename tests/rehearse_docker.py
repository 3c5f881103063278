"""Checks docker/ where no Docker engine runs. It needs root, debootstrap and Compose, and takes as long as a build.

    ./dev run python tests/rehearse_docker.py WORK_DIRECTORY

It runs the Dockerfile's steps in a debootstrap root. It then starts the compose file's own commands and health checks
in that image, each on a host of its own, and compiles through them. Redis is the machine's own program.
"""

import argparse
import contextlib
import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

from support.farm import Node, wait_for
from support.hosts import Network, move_to
from support.protocol import Peer, chain_request

ROOT = Path(__file__).resolve().parent.parent
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
WORKERS = 4


def run(*command, **how):
    return subprocess.run(list(map(str, command)), check=True, **how)


class Image:
    def __init__(self, root, environment):
        self.root, self.environment, self.user, self.entrypoint = root, {"PATH": PATH} | environment, "0:0", []

    def command(self, words, mounts=(), environment=None, hostname="build", read_only=False):
        """A command line that runs `words` in the image. `mounts` holds (source, target, read-only)."""
        root = shlex.quote(str(self.root))
        steps = [f"mount --bind {root} {root}", f"mount -t proc proc {root}/proc", f"mount -t tmpfs tmp {root}/tmp"]
        for source, target, is_read_only in mounts:
            steps += [f"mount --mkdir --bind {'-r' * is_read_only} {shlex.quote(str(source))} {root}{target}"]
        steps += [f"mount -o remount,bind,ro {root}"] * read_only + [f"hostname {hostname}", 'exec "$@"']
        variables = [f"{name}={value}" for name, value in (self.environment | (environment or {})).items()]
        inside = ["chroot", f"--userspec={self.user}", str(self.root), "env", "-i", *variables, *words]
        return ["unshare", "--mount", "--uts", "sh", "-ec", "\n".join(steps), "sh", *inside]


def ignored_by_docker(folder, names):
    """A pattern holds at the top only, unless it starts with **/."""
    patterns = (ROOT / ".dockerignore").read_text().split()
    here = [each.removeprefix("**/") for each in patterns if each.startswith("**/") or Path(folder) == ROOT]
    return shutil.ignore_patterns(*here)(folder, names)


def copy(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_file():
        shutil.copy2(source, target)
    else:
        shutil.rmtree(target, ignore_errors=True)
        shutil.copytree(source, target, ignore=ignored_by_docker, symlinks=True)


def build_image(work, ccache):
    """A stage's root is kept between runs, as Docker keeps layers."""
    # ccache finds the objects of ./dev only under the same flags and locale. It must not trim a cache that it borrows.
    locale = {name: value for name, value in os.environ.items() if name.startswith(("LANG", "LC_"))}
    borrowed = locale | {"CMAKE_OPTIONS": "-DFXFARM_WERROR=ON", "CCACHE_DIR": "/ccache", "CCACHE_MAXSIZE": "0"}
    environment, mounts = (borrowed, [(ccache, "/ccache", False)]) if ccache else ({}, [])
    if not (work / "debian").exists():
        run("debootstrap", "--variant=minbase", "bookworm", work / "debian")
    stages = {}
    for line in re.findall(r"^[A-Z].*", (ROOT / "docker/Dockerfile").read_text().replace("\\\n", ""), re.MULTILINE):
        print(line, flush=True)
        verb, rest = line.split(maxsplit=1)
        if verb == "FROM":
            name = rest.partition(" AS ")[2] or "final"
            image = stages[name] = Image(work / name, environment if name != "final" else {})
            if not image.root.exists():
                run("cp", "-a", work / "debian", image.root)
            for file in ("etc/hosts", "etc/resolv.conf"):
                shutil.copy(f"/{file}", image.root / file)
        elif verb == "RUN":
            done = image.root / "var/tmp/done"
            if "/src " in rest or not done.exists() or rest not in done.read_text():
                run(*image.command(["sh", "-c", rest], mounts if name != "final" else ()))
                done.write_text((done.read_text() if done.exists() else "") + rest)
        elif verb == "COPY":
            *stage, source, target = rest.split()
            origin = stages[stage[0].removeprefix("--from=")].root if stage else ROOT
            copy(origin / source.lstrip("/"), image.root / target.lstrip("/"))
        elif verb in ("ARG", "ENV"):
            variable, value = shlex.split(rest)[0].split("=")
            image.environment.setdefault(variable, value)
        elif verb == "USER":
            image.user = rest
        elif verb == "ENTRYPOINT":
            image.entrypoint = json.loads(rest)
        else:
            assert verb in ("EXPOSE", "CMD"), f"{verb} is not rehearsed"
    return image


class Container:
    def __init__(self, name, service, host, image, volumes):
        self.name, self.service, self.host, self.image = name, service, host, image
        self.mounts = []
        for volume in service.get("volumes", ()):
            source, covered = volumes / volume["source"], image.root / volume["target"].lstrip("/")
            if not source.exists():
                run("cp", "-a", covered, source) if covered.exists() else source.mkdir()
            self.mounts.append((source, volume["target"], volume.get("read_only", False)))

    def command(self, words):
        if "build" not in self.service:
            places = {target: str(source) for source, target, _ in self.mounts}
            return [*self.host.prefix, *(places.get(word, word) for word in words)]
        variables, read_only = self.service.get("environment"), self.service["read_only"]
        return [*self.host.prefix, *self.image.command(words, self.mounts, variables, self.name, read_only)]

    def start(self, log):
        entrypoint = self.service.get("entrypoint") or (self.image.entrypoint if "build" in self.service else [])
        return Node(self.command([*entrypoint, *self.service["command"]]), log, None)

    def is_healthy(self):
        kind, *words = self.service["healthcheck"]["test"]
        words = ["sh", "-c", words[0].replace("$$", "$")] if kind == "CMD-SHELL" else words
        return subprocess.run(self.command(words), capture_output=True, check=False).returncode == 0


def rehearse_compose(work, image, services):
    volumes = work / "volumes"
    shutil.rmtree(volumes, ignore_errors=True)
    volumes.mkdir()
    # The keys are made twice, as on a second `up`.
    names = ["keys-1", "keys-2", "redis", "coordinator", *(f"worker-{number}" for number in range(WORKERS))]
    with Network() as network, contextlib.ExitStack() as running:
        hosts = {name: network.host() for name in [*names, "client"]}
        (image.root / "etc/hosts").write_text("".join(f"{host.address} {name}\n" for name, host in hosts.items()))
        for name in names:
            container = Container(name, services[name.split("-")[0]], hosts[name], image, volumes)
            node = container.start(work / f"{name}.log")
            running.callback(node.stop)
            if "healthcheck" in container.service:
                wait_for(container.is_healthy)
            else:
                assert node.process.wait() == 0, node.log.read_text()
            print(f"{name}: ok", flush=True)
        move_to(hosts["client"].namespace)
        with Peer(f"tcp://{hosts['coordinator'].address}:7450", volumes / "keys/client.key") as client:
            assert [client.compile(chain_request()).get("cache", "miss") for _ in range(2)] == ["miss", "hit"]
            assert len(client.ask("StatusRequest", {})["workers"]) == WORKERS
        assert int(run(*hosts["redis"].prefix, "redis-cli", "dbsize", capture_output=True).stdout) > 0
    print(f"A miss and a hit, through Redis, a coordinator and {WORKERS} workers.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("--compose", default="docker compose", help="the command that runs Compose")
    parser.add_argument("--ccache", type=Path, help="the cache of ./dev's builds, to spare compiling again")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    work = options.work.resolve()
    compose = [*shlex.split(options.compose), "-f", ROOT / "docker/compose.yaml", "config", "--format", "json"]
    services = json.loads(run(*compose, stdout=subprocess.PIPE).stdout)["services"]
    assert all(port["host_ip"] == "127.0.0.1" for service in services.values() for port in service.get("ports", ()))
    rehearse_compose(work, build_image(work, options.ccache and options.ccache.resolve()), services)


if __name__ == "__main__":
    main()
