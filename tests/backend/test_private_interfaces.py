import re

from support.manual import ROOT

PACKAGE = ROOT / "python/fxfarm"
PRIVATE = re.compile(r"torch(\.\w+)*(\.| import (\w+, )*)_[a-zA-Z]")


def test_the_manual_names_each_file_that_uses_a_private_interface():
    section = (ROOT / "docs/architecture.md").read_text().split("### PyTorch's private interfaces")[1].split("\n#")[0]
    rows = re.findall(r"^\| `(.*/)` \|(.*?)\|", section, re.MULTILINE)
    named = {PACKAGE / folder / f"{name}.py" for folder, files in rows for name in re.findall(r"\w+", files)}
    assert named == {file for file in PACKAGE.rglob("*.py") if PRIVATE.search(file.read_text())}
