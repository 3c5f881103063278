import json
import re
import subprocess

from fxfarm.client.farms import PROGRAM
from support.manual import ROOT, blocks

PAGE = ROOT / "docs/internals/ir.md"
(EXAMPLE,) = blocks("docs/internals/ir.md", "", "fxfarm.ir 1")


def fxfarm(*args, text=""):
    return subprocess.run([PROGRAM, *args], input=text, capture_output=True, text=True)


def test_opt_runs_the_example_of_the_docs(tmp_path):
    file = tmp_path / "mon modèle.ir"
    file.write_bytes(b"\xef\xbb\xbf" + EXAMPLE.replace("\n", " \r\n").encode())
    result = fxfarm("opt", file, "--passes", "dce,decompose").stdout
    assert re.findall(r"= (aten\.\w+)", result) == ["aten.t", "aten.sigmoid", "aten.mul"]
    assert result.count('{source="model.py:7", hints={fuse="false"}}') == 2
    assert fxfarm("opt", "-", text=result).stdout == result
    file.write_text(result, encoding="utf-16")
    assert fxfarm("opt", file).stdout == result


def test_opt_names_what_is_wrong(tmp_path):
    for args, text, code, cause in [
        (["-"], EXAMPLE.replace("return %y", "return %z"), 1, "-:8:12: %z is not defined"),
        (["-"], EXAMPLE.replace("%unused: float32[4,", "%unused: float32[5,"), 1, "(aten.exp.default, from -:6)"),
        (["-"], EXAMPLE.replace("guard eq(mod(s0", "guard eq(mod(s9"), 1, "-: the symbol s9 is not declared"),
        (["-", "--passes", "dec"], EXAMPLE, 2, "there is no pass 'dec'"),
        ([tmp_path / "missing.ir"], "", 2, "missing.ir: No such file"),
        ([tmp_path], "", 2, "Is a directory"),
    ]:
        result = fxfarm("opt", *args, text=text)
        assert (result.returncode, result.stdout) == (code, "")
        assert cause in result.stderr


def test_the_docs_describe_every_listed_pass():
    listed = {entry["name"] for entry in json.loads(fxfarm("passes", "--json").stdout)}
    assert listed == set(re.findall(r"^\| `(\w+)` \| (?:joint|post-grad|fusion)", PAGE.read_text(), re.MULTILINE))
    assert re.search(r"^post_grad +\d+ +decompose +built-in$", fxfarm("passes").stdout, re.MULTILINE)


def test_a_group_norm_of_a_single_number_is_left_alone():
    call = "%y: float32[], %m: float32[1, 1], %r: float32[1, 1] = aten.native_group_norm.default"
    program = f"fxfarm.ir 1 joint\ngraph(%x: float32[]) {{\n{call}(%x, None, None, 1, 1, 1, 1, 1e-5)\nreturn %y\n}}\n"
    assert "aten.native_group_norm" in fxfarm("opt", "-", "--passes", "decompose", text=program).stdout
