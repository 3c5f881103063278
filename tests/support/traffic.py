"""Counts the bytes that a call moves, in eager and in compiled plans. Unlike a time, the count is the same in each run.

An op costs the elements of its operands and results. One that picks or changes places by index costs just those places,
and a view costs nothing.
"""

import contextlib
import math
import operator
from dataclasses import dataclass
from functools import reduce
from unittest import mock

import msgpack
import torch
from fxfarm import _runtime
from support.eager import Mismatch, tensors_in
from torch.utils._python_dispatch import TorchDispatchMode

#: Plans may move this many times what eager does: they recompute, and a short chain of writes copies the whole.
TRAFFIC_FACTOR = 4

_PICKS = {"embedding", "gather", "index", "index_select", "take"}
_CHANGES = {"index_add_", "index_copy_", "index_fill_", "index_put_", "_index_put_impl_", "scatter_", "scatter_add_"}
_CHANGES |= {"scatter_reduce_"}
_FILLS = {"empty", "empty_strided", "zeros", "ones", "full"}
#: A kernel with one of these in its name may read more elements than it writes.
_REDUCES = ("sum", "prod", "amax", "amin", "any", "all", "argmax", "argmin", "mm", "attention", "convolution")


def _op_bytes(name, operands, results):
    """Of an ATen op, given the bytes of each of its tensors."""
    if name in _CHANGES:
        return 2 * sum(operands[1:])
    if name in _PICKS:
        return sum(operands[1:]) + 2 * sum(results)
    if name.removeprefix("new_").removesuffix("_like") in _FILLS:
        return 0 if "empty" in name else sum(results)
    return sum(operands[name in ("copy_", "fill_", "zero_") :]) + sum(results)


def _distinct_elements(sizes, strides):
    return math.prod(size if stride else min(size, 1) for size, stride in zip(sizes, strides, strict=True))


def _tensor_bytes(tree):
    strided = [tensor for tensor in tensors_in(tree) if tensor.layout is torch.strided]
    return [_distinct_elements(tensor.shape, tensor.stride()) * tensor.itemsize for tensor in strided]


class _EagerCounter(TorchDispatchMode):
    forward = backward = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        results = op(*args, **(kwargs or {}))
        if not op.is_view:
            moved = _op_bytes(op._opname, _tensor_bytes((args, kwargs)), _tensor_bytes(results))
            if torch._C._current_graph_task_id() < 0:
                self.forward += moved
            else:
                self.backward += moved
        return results


@dataclass(frozen=True)
class Traffic:
    """In bytes."""

    forward: int = 0
    backward: int = 0

    def __add__(self, other):
        return Traffic(self.forward + other.forward, self.backward + other.backward)


def eager_traffic(function, args):
    """Of a call, and of the backward pass from all its outputs and from the arguments that it gave a history."""
    counter = _EagerCounter()
    with counter:
        outputs = [out for out in tensors_in(function(*args)) if out.requires_grad]
    outputs += [tensor for tensor in tensors_in(args) if tensor.grad_fn is not None]
    leaves = [tensor for tensor in tensors_in(args) if tensor.requires_grad and tensor.is_leaf]
    if outputs and leaves:
        tangents = [torch.ones_like(out) for out in outputs]
        with counter:
            torch.autograd.grad(outputs, leaves, tangents, allow_unused=True)
    return Traffic(counter.forward, counter.backward)


_FUNCTIONS = {
    **{
        name: getattr(operator, name)
        for name in ("add", "mul", "floordiv", "mod", "truediv", "pow", "eq", "ne", "lt", "le")
    },
    "min": min,
    "max": max,
    "and_": min,
    "or_": max,
}
_UNARY = {"not_": operator.not_, "abs": abs, "floor": math.floor, "ceil": math.ceil, "trunc": int, "round": round}


def _evaluate(expr, symbols):
    if not isinstance(expr, list):
        return expr
    name, *operands = expr
    if name in ("symbol", "fsymbol", "real"):
        return operands[0] if name == "real" else symbols[operands[0]]
    values = [_evaluate(operand, symbols) for operand in operands]
    if name == "where":
        return values[1] if values[0] else values[2]
    return _UNARY.get(name, float)(*values) if len(values) == 1 else reduce(_FUNCTIONS[name], values)


def _values_in(arg):
    if isinstance(arg, list):
        return [value for item in arg for value in _values_in(item)]
    return [arg["value"]] if isinstance(arg, dict) and "value" in arg else []


class _PlanCounter:
    """Symbols have the values of the call that was compiled. A branch counts both sides, and a loop one turn."""

    def __init__(self, artifact):
        self.kernels = artifact.get("kernels", [])
        self.symbols = [symbol.get("sample", 0) for symbol in artifact.get("symbols", [])]

    def elements(self, type):
        if type.get("kind", "tensor") != "tensor":
            return 0
        sizes, strides = ([_evaluate(expr, self.symbols) for expr in type.get(key, [])] for key in ("sizes", "strides"))
        return _distinct_elements(sizes, strides)

    def bytes(self, type):
        return self.elements(type) * getattr(torch, type.get("dtype", "float32")).itemsize

    def plan(self, plan):
        return sum(self.step(step, plan.get("types", [])) for step in plan.get("steps", []))

    def step(self, step, types):
        kind = step.get("kind", "call")
        if kind == "kernel":
            return self.kernel(step, types)
        if kind != "call":
            return sum(map(self.plan, step.get("regions", [])))
        name = step["op"].split(".")[1]
        if step.get("view") and not name.endswith("_"):
            return 0
        values = _values_in(step.get("args", [])), step.get("results", [])
        return _op_bytes(name, *([self.bytes(types[value]) for value in part] for part in values))

    def kernel(self, step, types):
        """A plan does not say which elements of an operand a kernel reads, but it bounds their number."""
        entry = self.kernels[step.get("kernel", 0)]
        scalars = [_evaluate(scalar, self.symbols) for scalar in step.get("scalars", [])]
        buffers = [
            (min(self.elements(types[value]), max(0, _evaluate(buffer.get("elements", 0), scalars))), buffer)
            for value, buffer in zip(step["operands"], entry["buffers"], strict=True)
        ]
        written = max((elements for elements, buffer in buffers if buffer.get("written")), default=math.inf)
        name = step.get("op") or entry["name"]
        if f"{name}_" in _CHANGES:
            read = [
                value for value, (_, buffer) in zip(step["operands"], buffers, strict=True) if not buffer.get("written")
            ]
            return _op_bytes(f"{name}_", [0, *(self.bytes(types[value]) for value in read)], [])
        ops = name.split("_")
        reduces = any(op.endswith(_REDUCES) for op in ops) and _PICKS.isdisjoint(ops)
        return sum(
            (elements if reduces else min(elements, written)) * getattr(torch, buffer.get("dtype", "float32")).itemsize
            for elements, buffer in buffers
        )


def plan_traffic(encoded):
    """Of one call of an encoded `Artifact`, with the copies of new values that the plan has not left in the inputs."""
    artifact = msgpack.unpackb(encoded, strict_map_key=False)
    counter, forward = _PlanCounter(artifact), artifact["forward"]
    viewed = {}
    for step in forward.get("steps", []):
        if step.get("kind") == "view" or step.get("view"):
            base = (step.get("operands") or _values_in(step["args"]))[0]
            viewed |= dict.fromkeys(step["results"], viewed.get(base, base))
    written_back = 0
    mutations = artifact.get("convention", {}).get("mutations", [])
    for mutation, output in zip(mutations, forward.get("outputs", []), strict=False):
        if viewed.get(output["value"], output["value"]) != forward["inputs"][mutation.get("input", 0)]:
            written_back += 2 * counter.bytes(forward["types"][output["value"]])
    backward = sum(counter.plan(part["plan"]) for part in artifact.get("backward", []))
    return Traffic(counter.plan(forward) + written_back, backward)


@contextlib.contextmanager
def compiled_traffic():
    """Gives a function that returns the `Traffic` of one call of each graph that has been compiled in the block."""
    with mock.patch.object(_runtime, "load", wraps=_runtime.load) as load:
        yield lambda: sum((plan_traffic(call.args[0]) for call in load.call_args_list), Traffic())


@contextlib.contextmanager
def moving_like_eager(function, make_args):
    """Raises `Mismatch` if the graphs that are compiled in the block move far more than `function(*make_args())`.

        with moving_like_eager(run, make_args):
            compare(compiled, run, make_args)

    The block must hold the first call of the compiled function, and no call that compiles it again. Beyond
    `TRAFFIC_FACTOR` times eager's bytes, each direction may copy the arguments a few times, as a write to a tensor with
    gaps does.
    """
    with compiled_traffic() as count:
        yield
    ours, args = count(), make_args()
    slack = sum(tensor.nbytes for tensor in tensors_in(args) if tensor.layout is torch.strided)
    eager = eager_traffic(function, args)
    for direction in ("forward", "backward"):
        moved, needed = getattr(ours, direction), getattr(eager, direction)
        if moved > TRAFFIC_FACTOR * (needed + slack):
            raise Mismatch(f"the {direction} plan moves {moved:,} bytes, and eager {needed:,}")
