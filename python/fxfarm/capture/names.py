"""The user's names for the inputs of a graph. They are for `fxfarm explain`, and in no key."""

import re

from torch.fx import GraphModule, Node

# Dynamo writes L['self']._modules['encoder']._parameters['weight'].
_VARIABLE = re.compile(r"\b[LG]\['([^']*)'\]")
_MEMBER = re.compile(r"\._(?:modules|parameters|buffers)\['([^']*)'\]")
_AS_TENSOR = re.compile(r"^___\w+\((.*)\)$")
# PyTorch's frame around a module calls it `fn`.
_COMPILED_MODULE = re.compile(r"^(?:self|fn)\.")


def input_names(gm: GraphModule) -> list[str]:
    """A parameter of the compiled module has its name in `named_parameters()`."""
    return [_name_of(node) for node in gm.graph.find_nodes(op="placeholder")]


def _name_of(node: Node) -> str:
    source = getattr(node, "_dynamo_source", None)
    if source is None:
        return node.name
    name = _MEMBER.sub(r".\1", _VARIABLE.sub(r"\1", source.name))
    return _COMPILED_MODULE.sub("", _AS_TENSOR.sub(r"\1", name))
