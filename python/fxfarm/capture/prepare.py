"""Puts Dynamo's graph in the one form that passes, the key and both tracers see."""

import operator
from typing import Any

import torch
from torch._dynamo.source import is_constant_source
from torch.fx import Graph, GraphModule, Node
from torch.fx._lazy_graph_module import _LazyGraphModule

from fxfarm import releases
from fxfarm.capture.graph import attribute, example_value, graph_modules
from fxfarm.hinting import SET_KEYS, nest_hints
from fxfarm.ir.origins import check_hints

_LITERAL = torch.ops.aten.lift_fresh_copy.default
# Keys of `meta["custom"]`. PyTorch leaves the second kind on the nodes of an exported program.
_NOT_HINTS = (SET_KEYS, "_torchdynamo_")


def nested_modules(gm: GraphModule) -> list[GraphModule]:
    """The graphs that `gm` passes to higher-order ops."""
    values = (attribute(gm, node.target) for node in gm.graph.find_nodes(op="get_attr"))
    return [value for value in values if isinstance(value, GraphModule)]


def inline_repeated_regions(gm: GraphModule) -> None:
    """For `nested_compile_region`. Equal kernels are built once anyway, and ops fuse across the region's edge."""
    call = getattr(torch.ops.higher_order, "invoke_subgraph", None)
    graphs = (each.graph for each in graph_modules(gm))
    if call is None or not any(graph.find_nodes(op="call_function", target=call) for graph in graphs):
        return
    if releases.IS_2_11:
        return _inline_regions(gm, call)
    from torch._higher_order_ops.passes.inline_invoke_subgraph import inline_invoke_subgraph

    for each in graph_modules(inline_invoke_subgraph(gm)):
        each.recompile()


def _inline_regions(gm: GraphModule, target: Any) -> None:
    """PyTorch 2.11 has no pass for it. Several calls may share a body, which therefore stays as it is."""
    for nested in nested_modules(gm):
        _inline_regions(nested, target)
    for call in gm.graph.find_nodes(op="call_function", target=target):
        body_node, _, *operands = call.args
        body = attribute(gm, body_node.target)
        copies = dict(zip(body.graph.find_nodes(op="placeholder"), operands, strict=True))
        with gm.graph.inserting_before(call):
            results = gm.graph.graph_copy(body.graph, copies)
        for node in body.graph.find_nodes(op="get_attr"):
            name = f"{body_node.target}_{node.target}"
            setattr(gm, name, attribute(body, node.target))
            copies[node].target = name
        replace_call(call, results)
        if not body_node.users:
            gm.graph.erase_node(body_node)
    gm.recompile()


def settle_hints(gm: GraphModule, ambient: dict[str, Any]) -> None:
    """Leaves each node's hints in `meta["custom"]`, whether from `hints_wrapper` or from around the compiled frame."""
    _separate_metadata(gm)
    _inline_wrappers(gm)
    _finish_hints(gm, ambient)


def _separate_metadata(gm: GraphModule) -> None:
    """Dynamo gives an input of a nested graph the very `meta` of the node that is passed for it."""
    for nested in nested_modules(gm):
        for node in nested.graph.find_nodes(op="placeholder"):
            node.meta = dict(node.meta)
        _separate_metadata(nested)


def _inline_wrappers(gm: GraphModule) -> None:
    for nested in nested_modules(gm):
        _inline_wrappers(nested)
    wrapper = getattr(torch.ops.higher_order, "hints_wrapper", None)
    for call in gm.graph.find_nodes(op="call_function", target=wrapper) if wrapper else ():
        _inline(gm, call)
        gm.recompile()


def _inline(gm: GraphModule, call: Node) -> None:
    body_node, operands = call.args[:2]
    hints = call.kwargs["hints"] if "hints" in call.kwargs else call.args[3]
    check_hints(hints)
    body = attribute(gm, body_node.target)
    _wrap_nodes(body, call.meta.get("custom", {}), dict(hints))
    for node in body.graph.find_nodes(op="get_attr"):
        name = f"{body_node.target}_{node.target}"
        setattr(gm, name, attribute(body, node.target))
        node.target = name
    copies = dict(zip(body.graph.find_nodes(op="placeholder"), operands, strict=True))
    with gm.graph.inserting_before(call):
        results = gm.graph.graph_copy(body.graph, copies)
    replace_call(call, results)
    gm.graph.erase_node(body_node)
    delattr(gm, body_node.target)


def replace_call(call: Node, results: Any) -> None:
    """`results` is a node, or a sequence of them that the call's users take apart."""
    for user in list(call.users):
        if user.target is operator.getitem and isinstance(results, list | tuple):
            user.replace_all_uses_with(results[user.args[1]])
            call.graph.erase_node(user)
    call.replace_all_uses_with(results)
    call.graph.erase_node(call)


def _wrap_nodes(body: GraphModule, outer: dict[str, Any], hints: dict[str, Any]) -> None:
    """A node has the hints from outside the wrapper and from inside it already. The wrapper's go between the two."""
    outer_keys = outer.get(SET_KEYS, ())
    wrapped = nest_hints(outer, hints)
    for node in body.graph.nodes:
        custom = node.meta.get("custom", {})
        inner_keys = custom.get(SET_KEYS, ())[len(outer_keys) :]
        inner = {key: value for key, value in custom.items() if key in inner_keys or (key, value) not in outer.items()}
        node.meta["custom"] = nest_hints(wrapped, inner) | {SET_KEYS: (*outer_keys, *hints, *inner_keys)}
    for nested in nested_modules(body):
        _wrap_nodes(nested, outer, hints)


def _finish_hints(gm: GraphModule, ambient: dict[str, Any]) -> None:
    for node in gm.graph.nodes:
        if "custom" in node.meta or ambient:
            custom = nest_hints(ambient, node.meta.pop("custom", {}))
            custom = {key: value for key, value in custom.items() if not str(key).startswith(_NOT_HINTS)}
            if custom and node.op not in ("placeholder", "output"):
                node.meta["custom"] = custom
    for nested in nested_modules(gm):
        _finish_hints(nested, ambient)


def specialize_module_floats(gm: GraphModule) -> None:
    """Makes constants of attributes such as a norm's `eps`, which `dynamic=True` passes in 0-d tensors.

    Without that flag Dynamo makes a float symbolic only once it has seen it change.
    """
    if torch._dynamo.config.assume_static_by_default:
        return
    for node in gm.graph.find_nodes(op="placeholder"):
        source = getattr(node, "_dynamo_source", None)
        if source is None or not source.guard_source.is_unspecialized_nn_module():
            continue
        for user in node.users:
            value = example_value(user)
            sample = value.node.hint if user.target == "item" and isinstance(value, torch.SymFloat) else None
            if sample is not None and _seen_floats.setdefault(source.name, sample) == sample:
                float(value)  # This adds the guard.


#: The first value of each such attribute. One that turns out to vary is left symbolic.
_seen_floats: dict[str, float] = {}


def inline_constants(gm: GraphModule) -> None:
    """Gives the tensors that the graph still holds the form of literals, since AOTAutograd takes buffers for inputs."""
    for node in gm.graph.find_nodes(op="get_attr"):
        value, (path, _, name) = attribute(gm, node.target), node.target.rpartition(".")
        if not isinstance(value, torch.Tensor):
            continue
        owner = gm.get_submodule(path)
        delattr(owner, name)
        setattr(owner, name, value.detach())
        if any(user.target is _LITERAL for user in node.users):
            continue
        with gm.graph.inserting_after(node):
            literal = gm.graph.call_function(_LITERAL, (node,))
        node.replace_all_uses_with(literal, delete_user_cb=lambda user: user.target is not _LITERAL)
        gm.recompile()
    for nested in nested_modules(gm):
        inline_constants(nested)


def copy_of(gm: GraphModule) -> GraphModule:
    """With nested graphs of its own, and the same tensors and fake values."""
    graph, copies = Graph(), dict[Node, Node]()
    graph.output(graph.graph_copy(gm.graph, copies))
    for node in gm.graph.find_nodes(op="placeholder"):
        copies[node]._dynamo_source = getattr(node, "_dynamo_source", None)
    copy = _LazyGraphModule(gm, graph)
    for name in ("_param_name_to_source", "_source_to_user_stacks"):
        if hasattr(gm, name):
            setattr(copy, name, getattr(gm, name))
    copy.meta.update(gm.meta)
    for name, nested in gm.named_children():
        if isinstance(nested, GraphModule):
            setattr(copy, name, copy_of(nested))
    return copy


def lift_weights(gm: GraphModule) -> tuple[GraphModule, list[Any]]:
    """The graph with further inputs for the user's tensors that Dynamo left as attributes, and those tensors.

    As constants they would be sent to the farm, and would miss later updates.
    """
    sources = getattr(gm, "_param_name_to_source", None) or {}
    weights, readers = {}, dict[str, list[Node]]()
    for node in gm.graph.find_nodes(op="get_attr"):
        value = attribute(gm, node.target)
        is_users = node.target in sources and not is_constant_source(sources[node.target])
        if isinstance(value, torch.nn.Parameter) or (is_users and isinstance(value, torch.Tensor)):
            weights[node.target] = value
            readers.setdefault(node.target, []).append(node)
    if not weights:
        return gm, []
    graph, copies = Graph(), {}  # Dynamo goes on reading the inputs of its own graph.
    for node in gm.graph.find_nodes(op="placeholder"):
        copies[node] = graph.node_copy(node)
        copies[node]._dynamo_source = getattr(node, "_dynamo_source", None)
    for path, nodes in readers.items():
        lifted = graph.placeholder(nodes[0].name)
        lifted.meta, lifted._dynamo_source = dict(nodes[0].meta), sources.get(path)
        copies |= dict.fromkeys(nodes, lifted)
    graph.output(graph.graph_copy(gm.graph, copies))
    return _LazyGraphModule(gm, graph), list(weights.values())
