"""Containers without an engine: a root directory, a user, mounts, and a host of `support.hosts`. It takes root."""

import os
import re
import shlex
import shutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from support.farm import PROGRAM, Node, wait_for
from support.manual import ROOT

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
#: As in redis:7.0-alpine.
REDIS_USER = "999:1000"


@dataclass(frozen=True)
class Mount:
    source: Path
    target: str
    read_only: bool = False


@dataclass
class Image:
    root: Path
    environment: dict = field(default_factory=dict)
    user: str = "0:0"
    entrypoint: list = field(default_factory=list)
    #: What every container of it gets.
    mounts: list = field(default_factory=list)

    def command(self, words, mounts=(), environment=(), hostname="build", read_only=False, user=None):
        """A command line that runs `words` in the image."""
        root = shlex.quote(str(self.root))
        steps = [f"mount --bind {root} {root}", f"mount -t proc proc {root}/proc", f"mount -t tmpfs tmp {root}/tmp"]
        for mount in [Mount(Path("/dev"), "/dev"), *self.mounts, *mounts]:
            source, target = shlex.quote(str(mount.source)), root + mount.target
            steps += [f"test -e {target} || {'touch' if mount.source.is_file() else 'mkdir -p'} {target}"]
            steps += [f"mount --bind {'-r' * mount.read_only} {source} {target}"]
        steps += [f"mount -o remount,bind,ro {root}"] * read_only + [f"hostname {hostname}", "umask 022", 'exec "$@"']
        variables = [
            f"{name}={value}" for name, value in ({"PATH": PATH} | self.environment | dict(environment)).items()
        ]
        inside = ["chroot", f"--userspec={user or self.user}", str(self.root), "env", "-i", *variables, *words]
        return ["unshare", "--mount", "--uts", "sh", "-ec", "\n".join(steps), "sh", *inside]

    def run(self, script, mounts=()):
        subprocess.run(self.command(["sh", "-c", script], mounts), check=True)


def dockerfile_steps():
    """Each as its verb and the rest."""
    text = (ROOT / "docker/Dockerfile").read_text().replace("\\\n", "")
    return re.findall(r"^([A-Z]+) (.*)", text, re.MULTILINE)


def build_context(directory):
    """The files that Docker would send. The last pattern that fits a file, or a folder above it, decides."""
    rules = []
    for line in (directory / ".dockerignore").read_text().splitlines():
        wildcards = {"**/": "(.*/)?", "*": "[^/]*", "?": "[^/]"}
        parts = re.findall(r"\\.|\*\*/|.", line.lstrip("!/"))
        pattern = "".join(wildcards.get(part) or re.escape(part[-1]) for part in parts)
        rules += [] if line.startswith("#") else [(re.compile(pattern + "(/.*)?"), line.startswith("!"))]
    files = (path.relative_to(directory) for path in directory.rglob("*") if path.is_file())
    return [file for file in files if [True, *(keep for rule, keep in rules if rule.fullmatch(str(file)))][-1]]


def borrowed_image(root):
    """An image of this machine's own programs."""
    for folder in ("proc", "tmp", "etc", "var/lib"):
        (root / folder).mkdir(parents=True)
    for name in ("passwd", "group", "ld.so.cache"):
        shutil.copy(f"/etc/{name}", root / "etc")
    for name in ("bin", "sbin", "lib", "lib64"):
        (root / name).symlink_to(f"usr/{name}")
    return Image(root, mounts=[Mount(Path(path), path, True) for path in ("/usr", "/etc/alternatives")])


def configure(image, verb, rest):
    """A step that changes no file."""
    if verb in ("ARG", "ENV"):
        variable, value = shlex.split(rest)[0].split("=")
        image.environment.setdefault(variable, value)
    elif verb == "USER":
        image.user = rest
    elif verb == "ENTRYPOINT":
        image.entrypoint = re.findall(r'"(.*?)"', rest)
    else:
        assert verb in ("EXPOSE", "CMD"), f"{verb} is not rehearsed"


def farm_image(directory):
    """The Dockerfile's last stage, on what tests/rehearse_docker.py has built, or else with the checkout's program."""
    built = os.environ.get("FXFARM_DEV_IMAGE")
    image = Image(Path(built)) if built else borrowed_image(directory / "root")
    if not built:
        (directory / "bin").mkdir()
        shutil.copy(PROGRAM, directory / "bin/fxfarm")
        image.mounts.append(Mount(directory / "bin", "/usr/local/bin", True))
    steps = dockerfile_steps()
    last_stage = max(index for index, (verb, _) in enumerate(steps) if verb == "FROM")
    for verb, rest in steps[last_stage + 1 :]:
        if verb not in ("RUN", "COPY"):
            configure(image, verb, rest)
        elif verb == "RUN" and "apt-get" not in rest and not built:
            image.run(rest)
    return image


@dataclass
class Container:
    name: str
    image: Image
    host: object
    words: list
    mounts: list
    environment: dict
    log: Path
    read_only: bool = False
    user: str | None = None
    #: What its command runs under, as that user.
    wrapper: tuple = ()
    check: list | None = None
    node: Node | None = None

    def command(self, words, user=None):
        inside = self.image.command(words, self.mounts, self.environment, self.name, self.read_only, user or self.user)
        return [*self.host.prefix, *inside]

    def run(self, *words):
        """As `docker exec`."""
        return subprocess.run(self.command(words), capture_output=True, text=True, timeout=120, check=False)

    def start(self):
        """Returns once it is healthy, if it has a check."""
        self.node = Node(self.command([*self.wrapper, *self.words]), self.log, None)
        if self.check:
            wait_for(lambda: self.node.process.poll() is not None or self.run(*self.check).returncode == 0)
            assert self.node.process.poll() is None, self.log.read_text()
