import ast
from pathlib import Path

import fxfarm
from fxfarm import _runtime


def public(names):
    return {name for name in names if not name.startswith("_")}


def test_the_stubs_name_what_the_extension_has():
    stubs = ast.parse(Path(fxfarm.__file__).with_name("_runtime.pyi").read_text())
    declared = {node.name: node for node in stubs.body if hasattr(node, "name")}
    constants = [node.target.id for node in stubs.body if isinstance(node, ast.AnnAssign)]
    assert public([*declared, *constants]) == public(vars(_runtime))
    for name, node in declared.items():
        if isinstance(node, ast.ClassDef):
            members = [member.name for member in node.body if hasattr(member, "name")]
            assert public(members) == public(vars(getattr(_runtime, name))), name
