"""Refuses the writes that eager rejects, or whose result depends on the order of its loops.

Both tracers read all of an op's operands before they write, so they would give such a write a meaning of their own.
"""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch.fx import GraphModule, Node

from fxfarm.capture.graph import example_value, graph_modules
from fxfarm.errors import MistracedError

_ASSIGNING = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor", "lshift", "rshift")
_ASSIGNMENTS = {"setitem", "copy_", *(f"i{name}" for name in _ASSIGNING)}

_EXPANDING = ("expand", "expand_as", "broadcast_to", "broadcast_tensors", "meshgrid")
_KEEP_ELEMENTS = ("requires_grad_", "detach_", "squeeze_", "unsqueeze_", "t_", "transpose_")


class _Access(NamedTuple):
    """An operand, with the sizes of the call that caused the compile."""

    storage: int
    #: On the meta device.
    view: torch.Tensor
    #: In a list of operands.
    position: int
    is_written: bool

    @property
    def start(self) -> int:
        return int(self.view.storage_offset()) * self.view.itemsize

    @property
    def end(self) -> int:
        last = sum((size - 1) * stride for size, stride in zip(self.view.shape, self.view.stride(), strict=True))
        return self.start + (last + 1) * self.view.itemsize


def refuse_unordered_writes(gm: GraphModule) -> None:
    cleared: set[Node] = set()
    for module in graph_modules(gm):
        for node in module.graph.nodes:
            if node.op.startswith("call_") and (node.kwargs.get("out") is not None or _writes_first(node.target)):
                _check(node, cleared)


def _name_of(target: Any) -> str:
    name = target if isinstance(target, str) else getattr(target, "__name__", "")
    return name[2:-2] if name.startswith("__") and name.endswith("__") else name.partition(".")[0]


def _writes_first(target: Any) -> bool:
    name = _name_of(target)
    if name in _ASSIGNMENTS:
        return True
    return name.endswith("_") and getattr(target, "namespace", "aten") == "aten" and hasattr(torch.ops.aten, name)


@functools.cache
def _is_elementwise(name: str) -> bool:
    if name in _ASSIGNMENTS or name.startswith("_foreach_"):
        return True
    packet = getattr(torch.ops.aten, name.removesuffix("_"), None)
    return packet is not None and any(torch.Tag.pointwise in getattr(packet, each).tags for each in packet.overloads())


def _check(node: Node, cleared: set[Node]) -> None:
    name, keywords = _name_of(node.target), dict(node.kwargs)
    out = keywords.pop("out", None)
    if out is None and not node.args:
        return
    target = node.args[0] if out is None else out
    if name not in _KEEP_ELEMENTS:
        torch.fx.map_arg(target, lambda each: _check_views(each, cleared))
    written = _tensors(target)
    operands = node.args if out is not None else node.args[1:]
    read = [each for operand in (*operands, *keywords.values()) for each in _tensors(operand)]

    is_doubtful = out is not None and (not _is_elementwise(name) or len({t.dtype for _, t in written + read}) > 1)
    storages = [_storage_of(tensor) for _, tensor in written + read]
    if len(set(storages)) < len(storages):
        index = node.args[1] if name == "setitem" else ...
        accesses = [*_accesses(written, True, index), *_accesses(read, False)]
        for first, second in _neighbours(accesses):
            if _are_alike(first.view, second.view) and first.position == second.position:
                is_doubtful |= not _is_elementwise(name)
            elif _share_an_element(first, second):
                raise MistracedError(f"{name} writes to memory that another of its operands overlaps")
    if is_doubtful:
        _try_on_stand_ins(node)


def _check_views(node: Node, cleared: set[Node]) -> None:
    """A trace undoes a view that repeats elements by adding up their changes, which is seldom what was written."""
    storages = {_storage_of(tensor) for _, tensor in _tensors(node)}
    waiting = [node]
    while waiting:
        view = waiting.pop()
        tensors = [tensor for _, tensor in _tensors(_hint(view)) if _storage_of(tensor) in storages]
        if view in cleared or not tensors:
            continue
        if _name_of(view.target) in _EXPANDING or any(map(_repeats_elements, tensors)):
            raise MistracedError("the graph writes through an expanded view, or another that repeats elements")
        if _name_of(view.target).endswith("empty_strided") and _has_gaps(tensors[0]):
            raise MistracedError("the graph writes to a new tensor with gaps, which a trace would close")
        if _name_of(view.target) == "unfold" and _is_reordered(view.all_input_nodes[0], storages):
            raise MistracedError("the graph writes through an unfold of a tensor that is not contiguous")
        cleared.add(view)
        waiting += view.all_input_nodes[:1]


def _repeats_elements(tensor: torch.Tensor) -> bool:
    sizes, strides, _ = _layout_of(tensor) or ([], [], 0)
    span = 1
    for stride, size in sorted(zip(strides, sizes, strict=True)):
        if size > 1 and stride < span:
            return 0 not in sizes
        span += (size - 1) * stride
    return False


def _is_reordered(node: Node, storages: set[int]) -> bool:
    return any(each.storage in storages and not each.view.is_contiguous() for each in _accesses(_tensors(node), True))


def _has_gaps(tensor: torch.Tensor) -> bool:
    return any(each.end - each.start > each.view.nbytes for each in _accesses([(0, tensor)], True))


def _storage_of(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def _hint(value: Any) -> Any:
    """None for a number that depends on data."""
    value = example_value(value) if isinstance(value, Node) else value
    return value.node.hint if isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool) else value


def _tensors(operand: Any) -> list[tuple[int, torch.Tensor]]:
    values = map(_hint, operand if isinstance(operand, list | tuple) else [operand])
    return [
        (position, value)
        for position, value in enumerate(values)
        if isinstance(value, torch.Tensor) and value.layout is torch.strided and not value.is_nested
    ]


def _layout_of(tensor: torch.Tensor) -> tuple[list[int], list[int], int] | None:
    sizes, strides, offset = [*map(_hint, tensor.shape)], [*map(_hint, tensor.stride())], _hint(tensor.storage_offset())
    return None if None in (*sizes, *strides, offset) else (sizes, strides, offset)


def _accesses(tensors: list[tuple[int, torch.Tensor]], is_written: bool, index: Any = ...) -> Iterator[_Access]:
    for position, tensor in tensors:
        if layout := _layout_of(tensor):
            view = torch.empty(0, dtype=tensor.dtype, device="meta").as_strided(*layout)[_widened(index)]
            if view.numel():
                yield _Access(_storage_of(tensor), view, position, is_written)


def _widened(index: Any) -> tuple[Any, ...]:
    """A subscript that gives a view: where the data picks positions, it takes all."""
    items: list[Any] = []
    for item in index if isinstance(index, tuple) else [index]:
        value = _hint(item)
        if isinstance(item, slice):
            ends = map(_hint, (item.start, item.stop, item.step))
            items.append(slice(*(end if isinstance(end, int) else None for end in ends)))
        elif item is None or item is ... or isinstance(value, bool):
            items.append(... if item is ... else None)
        elif isinstance(value, int):
            items.append(value)
        else:
            is_mask = isinstance(value, torch.Tensor) and value.dtype in (torch.bool, torch.uint8)
            items += [slice(None)] * (value.dim() if is_mask else 1)
    return tuple(items)


def _neighbours(accesses: list[_Access]) -> Iterator[tuple[_Access, _Access]]:
    """The pairs whose spans of memory intersect, and of which one is written."""
    open_spans: list[_Access] = []
    for access in sorted(accesses, key=lambda each: (each.storage, each.start)):
        open_spans = [each for each in open_spans if each.storage == access.storage and each.end > access.start]
        yield from ((each, access) for each in open_spans if each.is_written or access.is_written)
        open_spans.append(access)


def _are_alike(a: torch.Tensor, b: torch.Tensor) -> bool:
    """Whether an elementwise op on the two reads each element just where it writes it."""
    if a.itemsize != b.itemsize or a.storage_offset() != b.storage_offset():
        return False
    return a.squeeze().shape == b.squeeze().shape and a.squeeze().stride() == b.squeeze().stride()


def _share_an_element(first: _Access, second: _Access) -> bool:
    unit = min(first.view.itemsize, second.view.itemsize)
    # Only the pages of these two views are touched.
    marks = torch.empty((max(first.end, second.end) - first.start) // unit, dtype=torch.bool, device="cpu")

    def marks_of(access: _Access) -> torch.Tensor:
        view, width = access.view, access.view.itemsize // unit
        strides = [stride * width for stride in view.stride()]
        return marks.as_strided([*view.shape, width], [*strides, 1], (access.start - first.start) // unit)

    marks_of(second).fill_(False)
    marks_of(first).fill_(True)
    return bool(marks_of(second).any())


def _try_on_stand_ins(node: Node) -> None:
    """Only eager's kernel knows whether it takes this `out`, or an operand that it also writes to."""
    storages: dict[int, torch.Tensor] = {}

    def stand_in(operand: Any) -> Any:
        value = _hint(operand)
        if not isinstance(value, torch.Tensor):
            return value
        sizes, strides, offset = _layout_of(value) or ([], [], 0)
        if _storage_of(value) not in storages:
            count = _hint(value.untyped_storage().nbytes()) // value.itemsize
            # Zero is a valid index, and one a valid divisor and weight.
            is_index = value.dtype is torch.int64 and not _is_elementwise(_name_of(node.target))
            storages[_storage_of(value)] = torch.full([count], not is_index, dtype=value.dtype, device="cpu")
        return storages[_storage_of(value)].view(value.dtype).as_strided(sizes, strides, offset)

    if not all(_has_stand_in(_hint(each)) for each in node.all_input_nodes):
        return
    args, kwargs = torch.fx.map_arg((node.args, node.kwargs), stand_in)
    function = getattr(torch.Tensor, node.target) if isinstance(node.target, str) else node.target
    try:
        with torch.random.fork_rng(devices=[]):
            function(*args, **kwargs)
    except torch.linalg.LinAlgError:  # That is about the stand-ins' values.
        pass
    except (RuntimeError, IndexError) as error:
        raise MistracedError(f"eager may reject the tensor that {_name_of(node.target)} writes to: {error}") from error


def _has_stand_in(value: Any) -> bool:
    if not isinstance(value, torch.Tensor):
        return isinstance(value, int | float)
    is_plain = bool(_tensors(value)) and value.is_cpu and _layout_of(value) is not None
    return is_plain and _hint(value.untyped_storage().nbytes()) is not None
