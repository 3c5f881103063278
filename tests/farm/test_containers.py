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
from support.containers import REDIS_USER, Container, Mount, borrowed_image, farm_image
from support.farm import another_build, fxfarm
from support.hosts import Network, hosts_are_possible
from support.manual import ROOT, blocks, commands
from support.redis_server import RedisServer
from support.users import NOBODY, OtherUser

pytestmark = pytest.mark.skipif(not hosts_are_possible(), reason="namespaces need root")

CONTAINERS = "docs/containers.md"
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


def crash_and_start(redis):
    redis.node.kill()
    redis.start()


def test_the_cache_outlives_a_crash_of_redis_and_the_keys_a_new_start(compose):
    compose.up()
    key = shutil.copy(compose.volumes / "keys/client.key", compose.folder)
    assert [compile_on(compose.containers["coordinator"], key) for _ in range(2)] == ["miss", "hit"]
    crash_and_start(compose.containers["redis"])
    assert compile_on(compose.containers["coordinator"], key) == "hit"
    compose.down()
    compose.up()
    assert compile_on(compose.containers["coordinator"], key) == "hit"


def test_volumes_from_before_the_password_keep_their_keys_and_their_cache(compose):
    keys, cache = compose.volumes / "keys", compose.volumes / "cache"
    fxfarm("keygen", keys, "--name", "client")
    for later in [*keys.glob("*.password"), keys / ".gitignore"]:
        later.unlink()
    key = shutil.copy(keys / "client.key", compose.folder)
    cache.mkdir()
    with RedisServer(f"dir {cache}") as old:
        imported = fxfarm(
            "cache", "import", ROOT / "tests/cache/format_1/sin.fxcache", "--redis", old.url, "--keys", keys
        )
        assert imported.returncode == 0, imported.stderr
        old.client.save()
    subprocess.run(["chown", "-R", "10001:10001", keys], check=True)
    subprocess.run(["chown", "-R", REDIS_USER, cache], check=True)

    compose.up()
    coordinator = compose.containers["coordinator"]
    assert compile_on(coordinator, key) == "miss"
    crash_and_start(compose.containers["redis"])
    assert coordinator.run("fxfarm", "cache", "ls", "--keys", "/keys").stdout.count("ops: sin") == 2


@pytest.mark.parametrize("page", ["README.md", CONTAINERS])
def test_the_first_commands(compose, page):
    (_, folder), up, issue, (_, url, key_file) = commands(page, "docker compose up -d --build")
    services = services_of("compose.yaml")
    assert (folder, "--build" in up) == ("docker", True)
    assert {service["pull_policy"] for service in services.values() if "build" in service} == {"build"}
    published, _, inside = services["coordinator"]["ports"][0].rpartition(":")
    assert (url, inside) == (f"FXFARM_URL=tcp://{published}", "7450")
    compose.up("coordinator")
    key = Path(compose.shell(shlex.join(issue)).stdout.strip())
    assert key_file == f"FXFARM_KEY_FILE=$PWD/{key.relative_to(compose.folder)}"
    assert key.stat().st_mode & 0o777 == 0o600


def test_a_colleague_and_a_second_machine(farm, tmp_path, compose, network, images):
    compose.up("coordinator")
    coordinator = compose.containers["coordinator"]
    *issuing, revoke = blocks(CONTAINERS, "sh", "./key revoke alice")[0].splitlines()
    assert re.search(r"alice +client +vision\n(?s:.*)node2 +worker", compose.shell("\n".join(issuing)).stdout)

    (words,) = commands(CONTAINERS, "workers.yaml", {"//farm:": f"//{coordinator.host.address}:"})
    services = services_of(words[words.index("-f") + 1], dict(word.split("=") for word in words[:2]))
    second = farm.enter_context(Project(tmp_path / "second", network, images, services))
    os.chown(shutil.copy(compose.folder / "node2.key", second.folder), NOBODY, NOBODY)
    second.up()
    key = compose.folder / "alice.key"
    assert compile_on(coordinator, key) == "miss"

    credentials = key.read_text()
    assert "exists" in compose.shell("./key issue alice").stderr and key.read_text() == credentials
    for mistake in (
        "./key issue ../up",
        "./key issue client",
        "./key issue bob --role king",
        "./key issue ''",
        "./key revoke ''",
        "./key",
    ):
        assert compose.shell(mistake).returncode != 0, mistake
    assert sorted(file.name for file in compose.folder.iterdir()) == ["alice.key", "key", "node2.key"]
    assert compose.shell(revoke).returncode == 0
    assert "revoked" in compile_on(coordinator, key)
    assert compose.shell("rm alice.key; ./key issue alice --namespace vision").returncode == 0
    assert compile_on(coordinator, key) == "hit"


def test_the_farms_own_keys_are_issued_again_once_revoked(compose):
    compose.up("coordinator")
    files = [compose.volumes / name for name in ("worker-key/worker.key", "keys/health.key")]
    leaked = [shutil.copy(file, compose.volumes) for file in files]
    revoke, up = commands(CONTAINERS, "./key revoke worker")
    assert "--force-recreate" in up
    assert compose.shell(f"{shlex.join(revoke)}; ./key revoke health; ./key revoke client").returncode == 0
    assert "itself" in compose.shell("./key issue worker --role worker").stderr
    compose.down()
    compose.up()  # The health checks need both keys.
    assert compose.shell("./key list").stdout.split()[::3] == ["health", "worker"]
    assert ["revoked" in compile_on(compose.containers["coordinator"], key) for key in leaked] == [True, True]


@pytest.mark.parametrize("file", ["compose.yaml", "workers.yaml"])
def test_a_worker_of_another_build_is_unhealthy(farm, tmp_path, file):
    coordinator = farm.serve(workers=0)
    variables = {"FXFARM_URL": coordinator.url, "FXFARM_KEY_FILE": ""}
    _, check = services_of(file, variables)["worker"]["healthcheck"]["test"]

    def is_healthy():
        return subprocess.run(["sh", "-c", check], env=os.environ | variables, check=False).returncode == 0

    assert not is_healthy()
    farm.worker(coordinator, program=another_build(tmp_path / "fxfarm"))
    assert not is_healthy()
    farm.worker(coordinator)
    assert is_healthy()


def test_the_settings(tmp_path, network, images):
    assert services_of("compose.yaml")["coordinator"]["ports"] == ["127.0.0.1:7450:7450", "127.0.0.1:7451:7451"]
    chosen = {"FARM_ADDRESS": "0.0.0.0", "FARM_PORT": 1, "PAGE_ADDRESS": "192.0.2.9", "PAGE_PORT": 2}
    chosen |= {"PAGE_HOSTS": "a.example,b.example", "REDIS_MEMORY": "64mb"}
    assert [name for name in chosen if f"`{name}`" not in (ROOT / CONTAINERS).read_text()] == []
    services = services_of("compose.yaml", chosen)
    assert services["coordinator"]["ports"] == ["0.0.0.0:1:7450", "192.0.2.9:2:7451"]
    assert services["coordinator"]["environment"]["FXFARM_HTTP_HOSTS"] == "coordinator,a.example,b.example"
    with Project(tmp_path, network, images, services) as project:
        project.up("redis")
        ask = "REDISCLI_AUTH=$(cat /redis-key/redis.password) redis-cli config get maxmemory"
        assert project.containers["redis"].run("sh", "-c", ask).stdout.split() == ["maxmemory", str(64 << 20)]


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
                given = [directory / word.removeprefix("--from-file=") for word in words if "--from-file=" in word]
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


def test_the_kubernetes_farm_compiles_and_its_redis_is_private_and_durable(farm, tmp_path, network, images):
    pods = Cluster(tmp_path, network, images).pods
    for pod in pods.values():
        pod.start()
        farm.callback(lambda pod=pod: pod.node.stop())
    pods["fxfarm-worker"].node.await_event("connected")
    assert [compile_on(pods["fxfarm"], tmp_path / "keys/client.key") for _ in range(2)] == ["miss", "hit"]
    crash_and_start(pods["fxfarm-redis"])
    assert compile_on(pods["fxfarm"], tmp_path / "keys/client.key") == "hit"
    password = (tmp_path / "keys/redis.password").read_text().strip()
    assert_closed_to_strangers(pods["fxfarm-redis"], network.host(), password)
