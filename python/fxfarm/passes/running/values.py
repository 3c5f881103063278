"""Brings a graph's fake values up to date after a pass, which need not have given its nodes any."""

import operator
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols, guard_or_false, statically_known_true
from torch.fx.node import map_arg
from torch.fx.passes.shape_prop import _extract_tensor_metadata
from torch.utils import _pytree as pytree

from fxfarm.capture.autocast import without_autocast
from fxfarm.capture.fakes import FakeRunner, faking
from fxfarm.capture.prepare import replace_call
from fxfarm.passes.running.edits import Before

aten = torch.ops.aten
# What these give depends on the strides of their first argument.
_LAYOUT_SENSITIVE = (aten.view, aten._unsafe_view, aten.as_strided, aten.as_strided_scatter, aten.view_as_complex)


def update_values(gm: GraphModule, before: Before, fake_mode: Any) -> None:
    """For ATen's level. Only nodes that the pass touched, or whose operands have other values now, run again."""
    runner = FakeRunner(gm, fake_mode)
    with faking(fake_mode), torch.no_grad(), without_autocast():
        for node in list(gm.graph.nodes):
            if node._erased:  # It took an item of a call that has been lowered.
                continue
            if node.op == "output":
                _keep_output_types(node, before, runner)
            elif node.op == "placeholder" or _is_current(node, before):
                node.meta["val"] = before.calls[node].value
            else:
                _keep_viewed_layout(node, before, runner)
                _update(node, before, runner)


def add_tensor_meta(gm: GraphModule) -> None:
    """Passes that were written for Inductor may read this older form of the fake values."""
    for node in gm.graph.nodes:
        if isinstance(value := node.meta.get("val"), torch.Tensor):
            node.meta["tensor_meta"] = _extract_tensor_metadata(value, include_contiguity=False)


def _is_current(node: Node, before: Before) -> bool:
    return before.is_untouched(node) and all(
        operand.meta.get("val") is before.calls[operand].value for operand in node.all_input_nodes
    )


def _update(node: Node, before: Before, runner: FakeRunner) -> None:
    node.meta["val"] = value = runner.value_of(node)
    if isinstance(node.target, torch._ops.OpOverload):
        if node.target._schema.is_mutable:
            raise ValueError(f"{node.format_node()} writes to its argument, but graphs at this stage are functional")
        old = before.calls.get(node)
        if old and old.target is node.target and _can_keep(node.target, old.value, value):
            node.meta["val"] = old.value  # Its users then need not run again.
    elif _is_torch_level_call(node):
        _lower(node, runner)


def _can_keep(op: Any, old: Any, new: Any) -> bool:
    """A size or number that depends on data is a new symbol in each run, and the other graph may know the old one."""
    if torch.Tag.data_dependent_output in op.tags:
        return type(old) is type(new)
    olds, news = pytree.tree_leaves(old), pytree.tree_leaves(new)
    if op.is_view or op is aten._unsafe_view.default or len(olds) != len(news):
        return False
    return all(
        _same_sizes(a, b, torch.Tag.dynamic_output_shape in op.tags)
        and (free_unbacked_symbols(b) or _same_strides(a, b))
        for a, b in zip(olds, news, strict=True)
    )


def _same_sizes(old: Any, new: Any, may_be_new_symbols: bool = False) -> bool:
    """Of two tensors with one dtype."""
    if not (isinstance(old, torch.Tensor) and isinstance(new, torch.Tensor)):
        return False
    if (old.dtype, old.ndim) != (new.dtype, new.ndim):
        return False
    pairs = zip(old.shape, new.shape, strict=True)
    return all((may_be_new_symbols and free_unbacked_symbols(a)) or guard_or_false(a == b) for a, b in pairs)


def _same_strides(old: Any, new: Any) -> bool:
    dims = zip(old.shape, old.stride(), new.stride(), strict=True)
    return all(statically_known_true(size == 1) or statically_known_true(a == b) for size, a, b in dims)


def _is_torch_level_call(node: Node) -> bool:
    if node.op == "get_attr" or isinstance(node.target, torch._ops.HigherOrderOperator):
        return False
    if node.target is operator.getitem and isinstance(node.args[0].meta.get("val"), list | tuple):
        return False
    return any(isinstance(leaf, torch.Tensor) for leaf in pytree.tree_leaves(node.meta["val"]))


def _lower(node: Node, runner: FakeRunner) -> None:
    """Replaces a call such as `torch.mul` or `x.sum()` by the ATen ops that it runs."""
    operands = node.all_input_nodes

    def call(*values: Any) -> Any:
        args, kwargs = map_arg((node.args, node.kwargs), dict(zip(operands, values, strict=True)).__getitem__)
        return getattr(runner, node.op)(node.target, args, kwargs)

    traced = make_fx(call)(*(operand.meta["val"] for operand in operands))
    for constant in traced.graph.find_nodes(op="get_attr"):
        name = f"{node.name}{constant.target}"
        setattr(runner.module, name, getattr(traced, constant.target))
        constant.target = name
    copies = dict(zip(traced.graph.find_nodes(op="placeholder"), operands, strict=True))
    with node.graph.inserting_before(node):
        result = node.graph.graph_copy(traced.graph, copies)
    for added in copies.values():
        if added not in operands:
            added.meta = dict(node.meta)
            added.meta["val"] = runner.value_of(added)
    replace_call(node, result)


def _keep_viewed_layout(node: Node, before: Before, runner: FakeRunner) -> None:
    """A view was valid for the strides that its operand had. A pass need not know that."""
    if getattr(node.target, "overloadpacket", None) in _LAYOUT_SENSITIVE and node in before.calls:
        old = before.calls[before.calls[node].args[0]].value
        if _same_sizes(old, node.args[0].meta["val"]):
            node.update_arg(0, _restride(node.args[0], old, node, runner))


def _keep_output_types(output: Node, before: Before, runner: FakeRunner) -> None:
    """The calling convention, and the other graph of the pair, rely on them."""
    results, structure = pytree.tree_flatten(output.args)
    for index, (was, now) in enumerate(zip(before.outputs, results, strict=True)):
        old = before.calls[was].value if isinstance(was, Node) else was
        new = now.meta["val"] if isinstance(now, Node) else now
        if not isinstance(old, torch.Tensor) and not isinstance(new, torch.Tensor):
            continue
        if not _same_sizes(old, new):
            raise ValueError(f"output {index} was {_shape_text(old)}, and is now {_shape_text(new)}")
        results[index] = _restride(now, old, output, runner)
    output.args = pytree.tree_unflatten(results, structure)


def _shape_text(value: Any) -> str:
    return f"{value.dtype}{list(value.shape)}" if isinstance(value, torch.Tensor) else repr(value)


def _restride(node: Node, model: Any, user: Node, runner: FakeRunner) -> Node:
    """`node`, or a copy of it, with the strides of `model`."""
    if _same_strides(model, node.meta["val"]) or any(statically_known_true(stride == 0) for stride in model.stride()):
        return node
    with node.graph.inserting_before(user):
        layout = {"dtype": model.dtype, "device": model.device}
        empty = node.graph.call_function(aten.empty_strided.default, (list(model.shape), list(model.stride())), layout)
        copy = node.graph.call_function(aten.copy.default, (empty, node))
    for added in (empty, copy):
        added.meta = dict(node.meta)
        added.meta["val"] = runner.value_of(added)
    return copy
