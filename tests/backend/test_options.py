"""Options, their variables, and `mode=`."""

from pathlib import Path

import fxfarm
import pytest
import torch
from fxfarm import _runtime
from fxfarm.client.options import resolve
from support.custom_passes import compiled, last_report
from torch.testing import assert_close

X = torch.linspace(-1, 1, 8)


def test_a_variable_is_the_default_and_an_option_wins(monkeypatch):
    monkeypatch.setenv("FXFARM_CACHE", " Read-Only\r\n")
    monkeypatch.setenv("FXFARM_URL", "tcp://127.0.0.1:1, tcp://127.0.0.1:2")
    monkeypatch.setenv("FXFARM_TRACER", "")
    assert (resolve()["cache"], resolve()["url"]) == ("read_only", ["tcp://127.0.0.1:1", "tcp://127.0.0.1:2"])
    assert resolve({"cache": "off", "url": None, "strict": False}).options == {"cache": "off"}


@pytest.mark.parametrize(("text", "value"), [("1", True), ("TRUE", True), ("On", True), ("0", None), ("oFF", None)])
def test_a_switch_in_a_variable(monkeypatch, text, value):
    monkeypatch.setenv("FXFARM_FROZEN", text)
    assert resolve()["frozen"] is value


def test_lists_and_paths():
    settings = resolve({"disable_passes": {"dce", "cse"}, "farm_passes": "a, b", "key_file": Path("/k é")})
    assert [settings[name] for name in settings.given] == [["cse", "dce"], ["a", "b"], "/k é"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cache_tags": "a"}, "unknown option 'cache_tags': did you mean 'cache_tag'"),
        ({"max_autotuning": True}, "unknown option 'max_autotuning': did you mean 'max_autotune'"),
        ({"cache": "sometimes"}, "cache.*sometimes"),
        ({"cache": False}, "'cache' takes one of 'on', 'read-only', 'off'"),
        ({"frozen": "yes"}, "'frozen' takes True or False"),
        ({"cache_tag": 3}, "'cache_tag' takes text"),
        ({"disable_passes": [1]}, "'disable_passes' takes text or a list"),
        ({"disable_passes": ["no_such_pass"]}, "no_such_pass"),
        ({"farm_passes": ["no_such_pass"]}, "no_such_pass"),
        ({"joint_custom_pre_pass": "cse"}, "joint_custom_pre_pass takes a pass"),
        ({"url": "localhost"}, "localhost"),
    ],
)
def test_a_bad_option_is_an_error_without_strict_too(options, message):
    with pytest.raises(RuntimeError, match=message):
        compiled(lambda x: x.sin(), strict=False, **options)(X)


def test_a_bad_variable_is_named(monkeypatch):
    monkeypatch.setenv("FXFARM_AUDIT", "perhaps")
    with pytest.raises(fxfarm.UsageError, match=r"FXFARM_AUDIT.*perhaps"):
        resolve()


@pytest.mark.parametrize("mode", torch._inductor.list_mode_options())
def test_inductors_modes_are_accepted(mode):
    assert_close(torch.compile(lambda x: x.sin(), backend="fxfarm", mode=mode)(X), X.sin())
    assert last_report().compiled_by == "embedded"


def test_another_mode_is_an_error():
    with pytest.raises(RuntimeError, match="unknown mode 'fastest'"):
        torch.compile(lambda x: x.sin(), backend="fxfarm", mode="fastest")(X)


def test_the_manual_lists_every_option():
    manual = (Path(__file__).parents[2] / "docs" / "options.md").read_text()
    assert [option["name"] for option in _runtime.option_table() if f"| `{option['name']}` |" not in manual] == []
