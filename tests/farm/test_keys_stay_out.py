"""No documented command leaves a secret where git, a source package or an image takes it."""

import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from support.cache_stores import embedded_home
from support.containers import build_context
from support.farm import PROGRAM, fxfarm
from support.manual import ROOT, commands


def run(directory, *command):
    return subprocess.run(command, cwd=directory, check=True, capture_output=True, text=True).stdout


def follow_the_manual(directory):
    for page, block in (("docs/operations.md", "fxfarm serve"), ("docs/keys.md", "--revoke")):
        run(directory, PROGRAM, *commands(page, block)[0][1:])


def taken_by_git(directory):
    run(directory, "git", "add", "-A")
    return run(directory, "git", "ls-files", "-z").split("\0")[:-1]


@pytest.fixture
def project(tmp_path):
    run(tmp_path, "git", "init")
    return tmp_path


def test_a_key_directory_changes_nothing_that_git_sees(tmp_path):
    run(tmp_path, PROGRAM, "keygen", "keys")
    run(tmp_path, "git", "init")
    run(tmp_path, PROGRAM, "keygen", "keys", "--name", "alice")
    assert taken_by_git(tmp_path) == []


@pytest.mark.parametrize("where", [".", "a [b]*/#c "])
def test_in_a_users_project(project, where):
    own = [".dockerignore", ".gitignore", "Dockerfile", "pyproject.toml", "tls.key"]
    for name in own[1:]:
        (project / name).write_text("no end of line")
    (project / where).mkdir(parents=True, exist_ok=True)
    follow_the_manual(project / where)
    run(project / where, PROGRAM, "keygen", "keys", "--name", "odd", "--out", "!an [odd] name ")
    assert taken_by_git(project) == own
    in_image = [file for file in build_context(project) if file.parts[0] != ".git" and file.suffix != ".pub"]
    assert sorted(str(file) for file in in_image if file.name != ".gitignore") == [own[0], *own[2:]]

    ignored = (project / ".gitignore").read_text()
    assert ignored.startswith("no end of line\n")
    run(project / where, PROGRAM, "keygen", "keys")
    assert (project / ".gitignore").read_text() == ignored
    (project / where / "keys/.gitignore").unlink()  # As for a build back end that does not read it.
    assert [name for name in taken_by_git(project) if name.endswith((".key", ".password"))] == ["tls.key"]


@pytest.mark.parametrize(
    "name",
    [
        "Dockerfile.dockerignore",
        "docker/gpu.Dockerfile.dockerignore",
        ".containerignore",
        "Containerfile.containerignore",
    ],
)
def test_an_ignore_file_that_is_read_in_place_of_dockerignore(project, name):
    (project / name).parent.mkdir(exist_ok=True)
    (project / name).write_text("data")
    follow_the_manual(project)
    run(project, PROGRAM, "keygen", "keys")
    assert (project / name).read_text().split() == ["data", "/keys/*.key", "/keys/*.password", "/vision-ci.key"]


def test_with_the_project_itself_as_the_key_directory(project):
    (project / "train.py").touch()
    run(project, PROGRAM, "keygen", ".")
    assert taken_by_git(project) == [".gitignore", "allowed/client.pub", "allowed/worker.pub", "train.py"]


def test_a_home_hides_only_fxfarms_files(farm, project, redis_server):
    with embedded_home(home := project / "home") as env:
        assert fxfarm("doctor", "--no-python", env=env).returncode == 0
    (home / "failures").mkdir()
    for name in ("failures/a.fxreq", "notes.txt"):
        (home / name).touch()
    farm.serve("--home", project / "farm", "--redis", redis_server.url, workers=0).log.unlink()
    assert sorted(project.glob("*/signing.key")) == [project / "farm/signing.key", home / "signing.key"]
    assert taken_by_git(project) == ["home/notes.txt"]


@pytest.mark.parametrize("own", [None, "no end of line"])
def test_with_the_project_itself_as_the_home(project, own):
    if own:
        (project / ".gitignore").write_text(own)
    for _ in range(2):
        assert fxfarm("cache", "stats", env={"FXFARM_HOME": project}).returncode == 0
    lines = (project / ".gitignore").read_text().splitlines()
    assert lines.count("/signing.key") == 1 and own in (None, lines[0])
    assert taken_by_git(project) == [".gitignore"]


def test_a_homes_gitignore_that_is_a_link_is_left_alone(tmp_path):
    (tmp_path / "notes").write_text("mine\n")
    (tmp_path / ".gitignore").symlink_to("notes")
    assert fxfarm("cache", "stats", env={"FXFARM_HOME": tmp_path}).returncode == 0
    assert (tmp_path / ".gitignore").read_text() == "mine\n"


def test_in_this_checkout(project):
    for name in (".gitignore", ".dockerignore", "pyproject.toml", "README.md", "CMakeLists.txt"):
        shutil.copy(ROOT / name, project)
    for name in ("docker", "packaging"):
        shutil.copytree(ROOT / name, project / name, ignore=shutil.ignore_patterns("*.key", ".env", "__pycache__"))
    before = taken_by_git(project)
    follow_the_manual(project)
    shutil.copy(project / "keys/client.key", project / "docker/me.key")
    (project / "docker/.env").write_text("FARM_ADDRESS=0.0.0.0\n")
    assert run(project, "git", "diff") == ""
    assert taken_by_git(project) == before
    assert build_context(project) == [Path("CMakeLists.txt")]

    run(project, sys.executable, "-c", "from scikit_build_core.build import build_sdist; build_sdist('dist')")
    with tarfile.open(next(project.glob("dist/*.tar.gz"))) as package:
        names = package.getnames()
    assert any(name.endswith("docker/compose.yaml") for name in names)
    assert [name for name in names if name.endswith((".key", ".password", ".env"))] == []


def test_the_image_is_built_from_the_programs_sources_alone():
    folders = re.search(r"foreach\(folder (.*)\)", (ROOT / "CMakeLists.txt").read_text())[1].split()
    context = build_context(ROOT)
    assert {file.parts[0] for file in context} == {*folders, "CMakeLists.txt", "cmake", "scripts"}
    assert [file for file in context if file.parts[0] == "scripts"] == [Path("scripts/packages.txt")]
