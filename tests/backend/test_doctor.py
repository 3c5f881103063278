"""`fxfarm doctor` on a sound set-up and on broken ones."""

import json
import os
import socket
import subprocess
import sys

from fxfarm.client.farms import PROGRAM


def doctor(*arguments, **variables):
    """The exit code, and the details of the checks that passed and of those that failed."""
    environment = os.environ | {"PATH": os.path.dirname(sys.executable)} | variables
    done = subprocess.run([PROGRAM, "doctor", "--json", *arguments], env=environment, capture_output=True, text=True)
    checks = json.loads(done.stdout)
    return done.returncode, *({c["name"]: c["detail"] for c in checks if c["ok"] == ok} for ok in (True, False))


def test_a_sound_set_up():
    code, passed, failed = doctor()
    assert (code, list(passed), failed) == (0, ["options", "home", "farm", "python"], {})


def test_each_fault_is_named(tmp_path):
    (tmp_path / "file").touch()
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        url = f"tcp://127.0.0.1:{held.getsockname()[1]}"
        code, _, failed = doctor("--url", url, FXFARM_CACHE="maybe", FXFARM_HOME=str(tmp_path / "file" / "home"))
    assert code == 1
    assert "FXFARM_CACHE" in failed["options"]
    assert "Not a directory" in failed["home"]
    assert url in failed["farm"]


def test_a_broken_python(tmp_path):
    (tmp_path / "torch.py").write_text("raise ImportError('libtorch is gone')")
    code, _, failed = doctor(PYTHONPATH=str(tmp_path))
    assert (code, list(failed)) == (1, ["python"])
    assert "libtorch is gone" in failed["python"]


def test_a_misspelt_variable_and_a_missing_plugin():
    code, _, failed = doctor("--no-python", FXFARM_CAHCE="off", FXFARM_PLUGINS="/absent.so", FXFARM_IDLE_SECONDS="9")
    assert code == 1
    assert "FXFARM_CAHCE" in failed["options"]
    assert "absent.so" in failed["farm"]
