"""The HTML report, as a browser shows it."""

import json
import re

import fxfarm
import pytest
import torch
from support import browser
from support.custom_passes import Scale, compiled, last_report

HOSTILE = "</td><script>document.title = 'broken'</script> é & $title"


def function(x):
    with fxfarm.hints(parallel=False, note=HOSTILE):
        y = (x * 2).sin() + 1
    return torch.sort(y).values


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports") / "new é"
    with fxfarm.register_pass("joint", Scale(2), name=HOSTILE):
        compiled(function, report_dir=folder, cache="off")(torch.ones(64))
    return folder


def test_the_page_shows_the_compile_and_users_text_as_text(folder, tmp_path):
    (page,) = folder.glob("*.html")
    shown = browser.shown(page.as_uri(), screenshot=tmp_path / "report.png")
    assert f"<title>fxfarm: function ({__file__}" in shown
    assert "<script" not in shown
    assert not re.search(r'(src|href)="(?!data:)', shown)
    assert shown.count("&lt;/td&gt;&lt;script&gt;") == 2
    expected = ("bypass", "the option cache is off", "+1 aten.mul.Tensor", "y = (x * 2).sin() + 1", "aten.sort.default")
    assert [text for text in (*expected, "parallel=false", "post_grad") if text not in shown] == []
    assert re.search(r"Assembly</summary><pre>[^<]*\bret", shown)


def test_the_page_tells_forward_from_backward(tmp_path):
    compiled(torch.sin, report_dir=tmp_path, cache="off")(torch.ones(64, requires_grad=True))
    (page,) = tmp_path.glob("*.html")
    kernels = re.findall(r"<h3>(\w+) <small[^>]*>calls: (.*?)<", page.read_text())
    assert kernels == [("sin", "1 in forward"), ("cos_mul", "1 in backward")]
    assert "split into forward and backward" in page.read_text()


def test_the_trace_has_the_stages_and_where_they_ran(folder):
    (file,) = folder.glob("*.trace.json")
    events = json.loads(file.read_text())["traceEvents"]
    places = {event["tid"]: event["args"]["name"] for event in events if event["ph"] == "M"}
    spans = {event["name"]: event for event in events if event["ph"] == "X"}
    assert places[spans["capture"]["tid"]] == "client" != places[spans["codegen"]["tid"]]
    assert spans["capture"]["ts"] < spans["fusion"]["ts"] < spans["codegen"]["ts"] < spans["load"]["ts"]


def test_a_folder_that_cannot_be_written_fails_no_compile(tmp_path):
    (tmp_path / "file").touch()
    with pytest.warns(fxfarm.FxfarmWarning) as caught:
        compiled(function, report_dir=tmp_path / "file", request_dir=tmp_path / "file")(torch.ones(64))
    assert [str(each.message)[:22] for each in caught] == ["fxfarm: cannot save a ", "fxfarm: cannot write a"]
    assert last_report().compiled_by == "embedded"
