"""Starts a compose file's own commands and health checks, each service on a host of its own.

Ports are not published, so clients use a container's address. All containers share one network.
"""

import contextlib
import os
import re
import shlex
import shutil
import subprocess

import yaml
from support.containers import REDIS_USER, Container, Mount
from support.manual import ROOT

#: The entry point of Redis's image, which starts as root.
AS_REDIS = (
    "sh",
    "-ec",
    f'exec >&2; chown -R {REDIS_USER} /data; exec chroot --userspec={REDIS_USER} / "$@"',
    "sh",
)


def interpolated(value, variables):
    if isinstance(value, dict):
        return {name: interpolated(item, variables) for name, item in value.items()}
    if isinstance(value, list):
        return [interpolated(item, variables) for item in value]

    def replace(found):
        name, kind, otherwise = found.groups()
        if name is None:
            assert found[0] == "$$", f"Compose would take this for a variable: {value}"
            return "$"
        return str(variables[name] if kind == "?" else variables.get(name) or otherwise)

    return re.sub(r"\$\{(\w+):([-?])(.*?)\}|\$\$?", replace, value) if isinstance(value, str) else value


def services_of(file, variables=()):
    return interpolated(yaml.safe_load((ROOT / "docker" / file).read_text()), dict(variables))["services"]


class Project(contextlib.ExitStack):
    """`images` has "fxfarm" and "redis". Volumes lie in `directory`, and outlive `down`."""

    def __init__(self, directory, network, images, services):
        super().__init__()
        self.volumes, self.containers = directory / "volumes", {}
        self.volumes.mkdir(parents=True, exist_ok=True)
        #: Stands for docker/.
        self.folder = directory / "docker"
        self.folder.mkdir()
        shutil.copy(ROOT / "docker/key", self.folder)
        self._directory, self._images, self._services = directory, images, services
        self._hosts = {name: network.host() for name in services}
        (directory / "hosts").write_text("".join(f"{host.address} {name}\n" for name, host in self._hosts.items()))

    def up(self, *names):
        for name in names or self._services:
            if name in self.containers:
                continue
            for needed in self._services[name].get("depends_on", ()):
                self.up(needed)
            container = self.containers[name] = self._container(name, self._services[name])
            self.callback(lambda container=container: container.node and container.node.stop())
            container.start()
            if not container.check:
                assert container.node.process.wait() == 0, container.log.read_text()

    def down(self):
        self.close()
        self.containers.clear()

    def shell(self, script):
        """Runs in `folder`, where `docker compose exec` enters the coordinator."""
        (tools := self._directory / "tools").mkdir(exist_ok=True)
        enter = shlex.join(self.containers["coordinator"].command([]))
        guard = 'test "$1 $2 $3 $4" = "compose exec -T coordinator"'
        (tools / "docker").write_text(f'#!/bin/sh -e\n{guard}\nshift 4\nexec {enter} "$@"\n')
        (tools / "docker").chmod(0o755)
        environment = os.environ | {"PATH": f"{tools}:{os.environ['PATH']}"}
        return subprocess.run(
            ["sh", "-ec", script], cwd=self.folder, env=environment, capture_output=True, text=True, umask=0
        )

    def _container(self, name, service):
        image = self._images["fxfarm" if "build" in service else "redis"]
        mounts = [Mount(self._directory / "hosts", "/etc/hosts", True)]
        mounts += [self._mount(volume, image) for volume in service.get("volumes", ())]
        kind, *check = service.get("healthcheck", {}).get("test", [None])
        return Container(
            name,
            image,
            self._hosts[name],
            [*service.get("entrypoint", image.entrypoint), *service["command"]],
            mounts,
            service.get("environment", {}),
            self._directory / f"{name}.log",
            read_only=service.get("read_only", False),
            user=service.get("user"),
            wrapper=AS_REDIS if service["command"][0] == "redis-server" else (),
            check=["sh", "-c", *check] if kind == "CMD-SHELL" else check,
        )

    def _mount(self, volume, image):
        if isinstance(volume, dict):
            return Mount(self.folder / volume["source"], volume["target"], volume["read_only"])
        name, target, *mode = volume.split(":")
        source, covered = self.volumes / name, image.root / target.lstrip("/")
        if not source.exists():
            subprocess.run(["cp", "-a", covered, source], check=True) if covered.exists() else source.mkdir()
        return Mount(source, target, mode == ["ro"])
