"""Gives the function of an associative scan the form that ir/scans.hpp asks for: on many slices at once."""

from typing import Any

import torch
from torch.fx import GraphModule, Node, traceback
from torch.fx.experimental.symbolic_shapes import constrain_range

from fxfarm.capture.graph import attribute
from fxfarm.tracing.splicing import graph_of, on_values_of, value_of
from fxfarm.tracing.under_vmap import UnderVmap


def on_many_slices(gm: GraphModule, call: Node) -> GraphModule:
    function: GraphModule = attribute(gm, call.args[0].target)
    sliced, further = ([*map(value_of, operands)] for operands in call.args[1:])
    if value_of(function.graph.find_nodes(op="placeholder")[0]).ndim == sliced[0].ndim:
        return function  # It has come back from the farm, for a Python pass.

    def combine(*args: Any) -> Any:
        in_dims = (*[0] * 2 * len(sliced), *[None] * len(further))
        return torch.vmap(UnderVmap(function).run, in_dims)(*args)

    with on_values_of(call) as fake_mode, traceback.preserve_node_meta():
        count = fake_mode.shape_env.create_unbacked_symint()
        constrain_range(count, min=1)
        return graph_of(combine, [*(each.new_empty((count, *each.shape[1:])) for each in sliced * 2), *further])
