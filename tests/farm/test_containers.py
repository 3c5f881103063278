"""The commands of the compose and Kubernetes files, rehearsed with no engine."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from support.compose import Project, services_of
from support.containers import Container, Mount, borrowed_image, farm_image
from support.hosts import Network, hosts_are_possible
from support.manual import ROOT
from support.users import OtherUser

pytestmark = pytest.mark.skipif(not hosts_are_possible(), reason="namespaces need root")

PROGRAM = "fxfarm.ir 1 joint\ngraph(%x: float32[64]) { %y: float32[64] = aten.sin.default(%x) return %y }"


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    directory = tmp_path_factory.mktemp("images")
    return {"fxfarm": farm_image(directory), "redis": borrowed_image(directory / "redis")}


@pytest.fixture
def network():
    with Network() as network:
        yield network


@pytest.fixture
def compose(tmp_path, network, images):
    with Project(tmp_path / "farm", network, images, services_of("compose.yaml")) as project:
        yield project


def compile_on(coordinator, key_file):
    """Gives "miss" or "hit". The client is outside the image, at the container's address."""
    command = ["fxfarm", "compile", "-", "--url", f"tcp://{coordinator.host.address}:7450", "--key-file", key_file]
    done = subprocess.run([*coordinator.host.prefix, *command], input=PROGRAM, capture_output=True, text=True)
    return done.stdout.split()[0] if done.returncode == 0 else done.stderr


def assert_closed_to_strangers(redis, stranger, password):
    for words in (["dbsize"], ["config", "get", "*"]):
        command = [*stranger.prefix, *OtherUser.prefix, "redis-cli", "-h", redis.host.address, *words]
        assert subprocess.check_output(command, text=True).startswith("NOAUTH")
    process = Path(f"/proc/{redis.node.process.pid}")
    assert password not in (process / "cmdline").read_text() + (process / "environ").read_text() + redis.log.read_text()


def test_the_compose_farm_compiles_and_its_redis_needs_a_password(compose, network):
    compose.up()
    key, password = compose.volumes / "keys/client.key", (compose.volumes / "keys/redis.password").read_text().strip()
    assert [compile_on(compose.containers["coordinator"], key) for _ in range(2)] == ["miss", "hit"]
    assert_closed_to_strangers(compose.containers["redis"], network.host(), password)
    assert password not in (compose.volumes / "redis-key/redis.conf").read_text()


class Cluster:
    """The manifest's pods, with the secrets that its first lines make. Each is mounted as the kubelet does it."""

    def __init__(self, directory, network, images):
        self._directory, self._images = directory, images
        text = (ROOT / "docker/kubernetes.yaml").read_text()
        self._secrets = {}
        for words in map(shlex.split, re.findall(r"^#   (.*)", text, re.MULTILINE)):
            if words[:2] == ["fxfarm", "keygen"]:
                subprocess.run(words, cwd=directory, check=True)
            elif words[:3] == ["kubectl", "create", "secret"]:
                given = [directory / word.removeprefix("--from-file=") for word in words[5:]]
                self._secrets[words[4]] = [
                    file for each in given for file in (each.iterdir() if each.is_dir() else [each])
                ]
        specs = {
            each["metadata"]["name"]: each["spec"] for each in yaml.safe_load_all(text) if "template" in each["spec"]
        }
        self.pods = {name: self._pod(name, spec["template"]["spec"], network.host()) for name, spec in specs.items()}
        names = {"fxfarm-redis": "fxfarm-redis", "fxfarm": "fxfarm-0.fxfarm"}
        (directory / "hosts").write_text(
            "".join(f"{self.pods[pod].host.address} {name}\n" for pod, name in names.items())
        )

    def _pod(self, name, spec, host):
        (container,) = spec["containers"]
        user, group = spec["securityContext"]["runAsUser"], spec["securityContext"]["fsGroup"]
        secrets = {volume["name"]: volume.get("secret") for volume in spec["volumes"]}
        mounts = [Mount(self._directory / "hosts", "/etc/hosts", True)]
        for mount in container["volumeMounts"]:
            volume, secret = self._directory / name / mount["name"], secrets.get(mount["name"])
            volume.mkdir(parents=True, exist_ok=True)
            for file in self._secrets[secret["secretName"]] if secret else ():
                os.chmod(shutil.copy(file, volume), secret.get("defaultMode", 0o644))
            for path in (volume, *volume.iterdir()):
                os.chown(path, 0, group)
            volume.chmod(0o3777)
            mounts.append(Mount(volume / mount.get("subPath", ""), mount["mountPath"], bool(secret)))
        image = self._images[container["image"].partition(":")[0]]
        variables = {each["name"]: each["value"] for each in container.get("env", ())}
        words, check = (
            [*image.entrypoint, *container["args"]],
            container.get("readinessProbe", {}).get("exec", {}).get("command"),
        )
        return Container(
            name,
            image,
            host,
            words,
            mounts,
            variables,
            self._directory / f"{name}.log",
            user=f"{user}:{group}",
            check=check,
        )


def test_the_kubernetes_farm_compiles_and_its_redis_needs_a_password(farm, tmp_path, network, images):
    pods = Cluster(tmp_path, network, images).pods
    for pod in pods.values():
        pod.start()
        farm.callback(pod.node.stop)
    pods["fxfarm-worker"].node.await_event("connected")
    assert [compile_on(pods["fxfarm"], tmp_path / "keys/client.key") for _ in range(2)] == ["miss", "hit"]
    password = (tmp_path / "keys/redis.password").read_text().strip()
    assert_closed_to_strangers(pods["fxfarm-redis"], network.host(), password)
