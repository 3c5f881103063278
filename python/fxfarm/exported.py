"""Programs from `torch.export`."""

import copy
import os
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.fx import GraphModule

from fxfarm.dynamo.free_sizes import with_free_sizes


def compile_exported(program: Any, options: Mapping[str, Any] | None = None) -> Callable[..., Any]:
    """Compiles an `ExportedProgram`, or the `.pt2` file of one, at its first call.

    The result takes and returns what the exported module does, and holds its weights. One compile serves all the sizes
    above 1 that the program allows. Loading a file may unpickle, so it must be one that you trust.
    """
    if isinstance(program, str | os.PathLike):
        with open(program, "rb") as file:
            program = torch.export.load(file)
    if not isinstance(program, torch.export.ExportedProgram):
        raise TypeError(
            f"compile_exported takes an ExportedProgram or the path of one, and not {type(program).__name__}"
        )
    module, dynamic = program.module(), bool(program.range_constraints)
    if dynamic:
        _open_mode_regions(module)
    # The module asserts the sizes that are not dynamic, which makes them constants again.
    compiled: Any = torch.compile(
        module, backend="fxfarm", options=dict(options or {}), fullgraph=True, dynamic=dynamic
    )
    if dynamic:
        compiled.forward = with_free_sizes(compiled.forward)
    return compiled


def _in_grad_mode(enabled: bool, body: GraphModule, *operands: Any) -> Any:
    with torch.set_grad_enabled(enabled):
        return body(*operands)


def _under_autocast(device: str, dtype: Any, enabled: bool, cache: bool, body: GraphModule, *operands: Any) -> Any:
    with torch.autocast(device, dtype, enabled, cache):
        return body(*operands)


_OPENED: dict[str, Callable[..., Any]] = {
    "wrap_with_set_grad_enabled": _in_grad_mode,
    "wrap_with_autocast": _under_autocast,
}


def _open_mode_regions(module: GraphModule) -> None:
    """Turns blocks under `no_grad` and `autocast` back into Python. Dynamo refuses their ops with symbolic sizes."""
    for name, function in _OPENED.items():
        for call in module.graph.find_nodes(op="call_function", target=getattr(torch.ops.higher_order, name)):
            call.target = function
            path = call.all_input_nodes[0].target
            shared = module.get_submodule(path)  # The program has it too, and must stay as it is.
            body = GraphModule(shared, copy.deepcopy(shared.graph))
            _open_mode_regions(body)
            module.add_submodule(path, body)
    module.recompile()
