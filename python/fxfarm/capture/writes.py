"""Refuses the writes that eager rejects, or that a trace would give another meaning.

Both tracers read all of an op's operands before they write. Eager's result then depends on the order of its loops.
"""

import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch.fx import GraphModule, Node
from torch.utils import _pytree as pytree

from fxfarm.capture.graph import graph_modules
from fxfarm.capture.memory import Place, are_alike, are_apart, hint, is_plain, part_of, value_of
from fxfarm.errors import MistracedError
from fxfarm.ir.values import storage_of

_ASSIGNING = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor", "lshift", "rshift")
_ASSIGNMENTS = {"setitem", "copy_", *(f"i{name}" for name in _ASSIGNING)}
_KEEP_ELEMENTS = ("requires_grad_", "detach_", "squeeze_", "unsqueeze_", "t_", "transpose_")


class _Access(NamedTuple):
    place: Place
    #: In a list of operands.
    position: int
    is_written: bool


def refuse_mistraced_writes(gm: GraphModule) -> None:
    cleared: set[Node] = set()
    for module in graph_modules(gm):
        checkpointed: set[int | None] = set()
        for node in module.graph.nodes:
            if (target := written_by(node)) is not None:
                if checkpointed and not checkpointed.isdisjoint(_storages(target)):
                    raise MistracedError("the graph writes to an input of a checkpoint, which its gradient reads again")
                torch.fx.map_arg(target, lambda each: _check_views(each, cleared))
                _check_operands(node, target)
            elif node.target is torch.ops.higher_order.tag_activation_checkpoint and _has_gradient(node):
                checkpointed |= _storages(node.args)


def written_by(node: Node) -> Any:
    """The operand, or the list of them, that the call writes to. None if there is none."""
    if not node.op.startswith("call_"):
        return None
    if (out := node.kwargs.get("out")) is not None:
        return out
    name = _name_of(node.target)
    is_in_place = name.endswith("_") and getattr(node.target, "namespace", "aten") == "aten"
    writes = name in _ASSIGNMENTS or (is_in_place and name not in _KEEP_ELEMENTS and hasattr(torch.ops.aten, name))
    return node.args[0] if writes and node.args else None


def _name_of(target: Any) -> str:
    name = (target if isinstance(target, str) else getattr(target, "__name__", "")).partition(".")[0]
    return name[2:-2] if name.startswith("__") and name.endswith("__") else name


@functools.cache
def _is_elementwise(name: str) -> bool:
    if name in _ASSIGNMENTS or name.startswith("_foreach_"):
        return True
    packet = getattr(torch.ops.aten, name.removesuffix("_"), None)
    return packet is not None and any(torch.Tag.pointwise in getattr(packet, each).tags for each in packet.overloads())


def _tensors(operand: Any) -> list[tuple[int, torch.Tensor]]:
    operand = value_of(operand)
    values = map(value_of, operand if isinstance(operand, list | tuple) else [operand])
    return [(position, value) for position, value in enumerate(values) if is_plain(value)]


def _storages(operand: Any) -> set[int | None]:
    return {storage_of(tensor) for _, tensor in _tensors(operand)}


def _has_gradient(node: Node) -> bool:
    return any(tensor.requires_grad for _, tensor in _tensors(node))


def _check_views(node: Node, cleared: set[Node]) -> None:
    """A trace undoes a view that repeats elements by adding up their changes, which is seldom what was written."""
    if node in cleared:
        return
    storages = _storages(node)
    while node not in cleared and (views := [each for _, each in _tensors(node) if storage_of(each) in storages]):
        if any(Place.of(view).repeats_elements for view in views):
            raise MistracedError("the graph writes through an expanded view, or another that repeats elements")
        if _name_of(node.target).endswith("empty_strided") and Place.of(views[0]).has_gaps:
            raise MistracedError("the graph writes to a new tensor with gaps, which a trace would close")
        cleared.add(node)
        if not node.all_input_nodes:
            return
        is_unfold, node = _name_of(node.target) == "unfold", node.all_input_nodes[0]
        if is_unfold and _storages(node) == storages and not value_of(node).is_contiguous():
            raise MistracedError("the graph writes through an unfold of a tensor that is not contiguous")


def _check_operands(node: Node, target: Any) -> None:
    name, has_out = _name_of(node.target), node.kwargs.get("out") is not None
    keywords = [value for key, value in node.kwargs.items() if key != "out"]
    written = _tensors(target)
    read = [each for operand in (*node.args[0 if has_out else 1 :], *keywords) for each in _tensors(operand)]

    is_doubtful = has_out and (not _is_elementwise(name) or len({each.dtype for _, each in written + read}) > 1)
    if len({storage_of(each) for _, each in written + read}) < len(written + read):
        if name == "setitem":
            written = [(0, part) for _, whole in written if is_plain(part := part_of(whole, node.args[1]))]
        accesses = [
            _Access(Place.of(tensor), position, tensors is written)
            for tensors in (written, read)
            for position, tensor in tensors
            if tensor is not None
        ]
        for first, second in _pairs_that_may_meet(accesses):
            if first.position == second.position and are_alike(first.place, second.place):
                is_doubtful |= not _is_elementwise(name)
            elif not are_apart(first.place, second.place):
                raise MistracedError(f"{name} writes to memory that another of its operands overlaps")
    if is_doubtful and all(_has_stand_in(hint(each)) for each in node.all_input_nodes):
        _try_on_stand_ins(node)


def _pairs_that_may_meet(accesses: list[_Access]) -> Iterator[tuple[_Access, _Access]]:
    """An optimizer may have thousands of tensors in one storage."""
    accesses = [each for each in accesses if not each.place.is_empty]
    accesses.sort(key=lambda each: (each.place.storage, hint(each.place.start)))
    for _, sharers in itertools.groupby(accesses, key=lambda each: each.place.storage):
        group, earlier = list(sharers), list[_Access]()
        is_static = all(isinstance(number, int) for each in group for number in each.place.numbers)
        for access in group:
            earlier = [each for each in earlier if not is_static or each.place.end() > access.place.start]
            yield from ((each, access) for each in earlier if each.is_written or access.is_written)
            earlier.append(access)


def _has_stand_in(value: Any) -> bool:
    if not isinstance(value, torch.Tensor):
        return isinstance(value, int | float)
    return is_plain(value) and not value.is_meta and hint(value.untyped_storage().nbytes()) is not None


def _try_on_stand_ins(node: Node) -> None:
    """Only eager's kernel knows whether it takes this `out`, or an operand that it also writes to."""
    name = _name_of(node.target)
    function = getattr(torch.Tensor, node.target) if isinstance(node.target, str) else node.target
    for integer in (0, 1):  # Zero is a valid index, and one a valid divisor.
        args, kwargs = _stand_ins(node, integer)
        try:
            with torch.random.fork_rng(devices=[]):
                returned = function(*args, **kwargs)
                if kwargs.get("out") is None or _is_elementwise(name):
                    return
                plain = function(*args, **{key: value for key, value in kwargs.items() if key != "out"})
        except torch.linalg.LinAlgError:  # That is about the stand-ins' values.
            return
        except (RuntimeError, IndexError) as error:
            if isinstance(error, NotImplementedError) and not all(map(_is_on_cpu, node.all_input_nodes)):
                return  # The stand-ins are on the CPU, which lacks this op.
            failure = error
            continue
        if returned is not None and _dtypes(returned) != _dtypes(plain):
            raise MistracedError(f"{name} writes to an `out` of another dtype, in which eager may compute")
        return
    raise MistracedError(f"eager may reject the tensor that {name} writes to: {failure}")


def _is_on_cpu(operand: Node) -> bool:
    return getattr(hint(operand), "is_cpu", True)


def _dtypes(results: Any) -> list[torch.dtype]:
    return [each.dtype for each in pytree.tree_leaves(results)]


def _stand_ins(node: Node, integer: int) -> Any:
    storages: dict[int | None, torch.Tensor] = {}

    def stand_in(operand: Node) -> Any:
        if not isinstance(value := hint(operand), torch.Tensor):
            return value
        if storage_of(value) not in storages:
            count = hint(value.untyped_storage().nbytes()) // value.itemsize
            fill = integer if value.dtype in (torch.int32, torch.int64) else 1
            storages[storage_of(value)] = torch.full([count], fill, dtype=value.dtype, device="cpu")
        layout = [*map(hint, value.shape)], [*map(hint, value.stride())], hint(value.storage_offset())
        return storages[storage_of(value)].view(value.dtype).as_strided(*layout)

    return torch.fx.map_arg((node.args, node.kwargs), stand_in)
