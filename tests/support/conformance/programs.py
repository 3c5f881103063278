"""Random programs as Python text: how they run, and how a failing one shrinks."""

import contextlib
import functools
import itertools
import math
import re
from dataclasses import dataclass, replace

import torch
from support.conformance.device import DEVICE
from support.eager import compare, compile_afresh, observe
from support.traffic import moving_like_eager

DTYPES = {
    "f32": torch.float32,
    "f64": torch.float64,
    "bf16": torch.bfloat16,
    "f16": torch.float16,
    "b8": torch.bool,
    "u8": torch.uint8,
    "i8": torch.int8,
    "i16": torch.int16,
    "i32": torch.int32,
    "i64": torch.int64,
}
LAYOUTS = ("contiguous", "reversed", "gapped", "offset", "expanded")


#: What ordinary values are multiplied by, and what is added then. Powers of two keep them exact.
MAGNITUDES = {"ordinary": (1, 0), "huge": (2.0**40, 0), "tiny": (2.0**-40, 0), "shifted": (1, 4096), "flat": (0, 100.1)}


class Reverse(torch.autograd.Function):
    """Its result is a view of its input."""

    @staticmethod
    def forward(_context, x):
        return x.view_as(x)

    @staticmethod
    def backward(_context, gradient):
        return -gradient


class Square(torch.autograd.Function):
    """It saves its input, and its gradient is not the true one."""

    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        with torch.enable_grad():
            return x * x

    @staticmethod
    def backward(context, gradient):
        return gradient * context.saved_tensors[0] + 1


def namespace(wide=False):
    """The globals of a program. In a `wide` one every floating dtype is float64."""
    dtypes = {name: torch.float64 if wide and dtype.is_floating_point else dtype for name, dtype in DTYPES.items()}
    return {
        "torch": torch,
        "F": torch.nn.functional,
        "Reverse": Reverse,
        "Square": Square,
        "__name__": "program",
        **dtypes,
    }


@dataclass(frozen=True)
class Input:
    name: str
    shape: tuple[int, ...]
    dtype: str
    layout: str = "contiguous"
    requires_grad: bool = False
    #: Has NaN and infinities, or the limits of its integer type.
    extreme: bool = False
    magnitude: str = "ordinary"

    def make(self, offset=0):
        """Small multiples of a quarter, so that sums and products are mostly exact, and ties are common."""
        dtype = DTYPES[self.dtype]
        generator = torch.Generator().manual_seed(int(self.name[1:]) + math.prod(self.shape))
        shape = (1, *self.shape[1:]) if self.layout == "expanded" and self.shape else self.shape
        values = torch.randint(-12, 13, shape, generator=generator)
        factor, shift = MAGNITUDES[self.magnitude]
        floating = values / 4 * factor + shift
        values = (floating if dtype.is_floating_point else values > 0 if dtype is torch.bool else values).to(dtype)
        if self.extreme and dtype is not torch.bool:
            floating = dtype.is_floating_point
            for extreme in (
                (math.nan, math.inf, -math.inf) if floating else (torch.iinfo(dtype).max, torch.iinfo(dtype).min + 1)
            ):
                values = values.masked_fill(torch.rand(shape, generator=generator) < 0.04, extreme)
        return _moved(self._lay_out(values.to(DEVICE)), offset).detach().requires_grad_(self.requires_grad)

    def _lay_out(self, values):
        backwards = list(reversed(range(values.dim())))
        if self.layout == "reversed":
            return values.permute(backwards).contiguous().permute(backwards)
        if self.layout == "gapped":
            return torch.stack([values, values], -1)[..., 1]
        if self.layout == "offset":
            return torch.cat([values.new_zeros(3), values.flatten()])[3:].view(values.shape)
        return values.expand(self.shape)


def _moved(tensor, offset):
    """The same elements, further into a storage."""
    if not offset or not tensor.numel():
        return tensor
    memory = tensor.as_strided((tensor.untyped_storage().nbytes() // tensor.itemsize,), (1,), 0)
    longer = torch.cat([memory.new_ones(offset), memory])
    return longer.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset() + offset)


def names_in(line):
    return re.findall(r"\bv\d+\b", line)


@dataclass(frozen=True)
class Program:
    inputs: tuple[Input, ...]
    #: Each is `vN = expression`, or a write in place.
    lines: tuple[str, ...]
    outputs: tuple[str, ...]
    dynamic: bool = False
    #: The outputs that the loss leaves out.
    unused: tuple[str, ...] = ()
    #: In the second call, inputs lie this much further into their storages.
    offset: int = 0
    #: In the second call, inputs of one type that need no gradient lie in the same memory.
    aliased: bool = False

    @property
    def source(self):
        body = "".join(f"    {line}\n" for line in self.lines)
        parameters = ", ".join(each.name for each in self.inputs)
        return f"def program({parameters}):\n{body}    return [{', '.join(self.outputs)}]\n"

    def function(self, wide=False):
        scope = namespace(wide)
        exec(self.source, scope)
        return scope["program"]

    def arguments(self, again=False):
        made, firsts = [], {}
        for each in self.inputs:
            tensor = each.make(self.offset if again else 0)
            if again and self.aliased and not each.requires_grad:
                tensor = firsts.setdefault((each.shape, each.dtype, each.layout), tensor).detach()
            made.append(tensor)
        return made

    def loss(self, first=0):
        return [index for index, name in enumerate(self.outputs, first) if name not in self.unused]

    def observe_in_eager(self):
        """The facts of both calls, or None if one raises."""
        try:
            return [observe(self.function(), self.arguments(again), [self.loss()]).facts for again in (False, True)]
        except Exception:
            return None

    def runs_in_eager(self):
        return self.observe_in_eager() is not None

    def __str__(self):
        settings = ", ".join(f"{name}={getattr(self, name)}" for name in ("dynamic", "unused", "offset", "aliased"))
        return "".join(f"# {each}\n" for each in self.inputs) + f"# {settings}\n{self.source}"


@contextlib.contextmanager
def _with_float64_default():
    """The sine of an integer, say, has the default dtype."""
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


def check(programs, backend):
    """Compiles the programs as one graph, which shares Dynamo's fixed cost."""

    def together(wide):
        functions = [program.function(wide) for program in programs]
        return lambda calls: [function(*args) for function, args in zip(functions, calls, strict=True)]

    run = together(wide=False)
    compiled = compile_afresh(run, backend, dynamic=programs[0].dynamic)
    wide = _with_float64_default()(together(wide=True))
    firsts = itertools.accumulate((len(program.outputs) for program in programs), initial=0)
    losses = [program.loss(first) for program, first in zip(programs, firsts, strict=False)]

    def arguments(again=False):
        return ([program.arguments(again) for program in programs],)

    # An awkward program's gradient may raise.
    counts_bytes = backend == "fxfarm" and not any(program.aliased for program in programs)
    with moving_like_eager(run, arguments) if counts_bytes else contextlib.nullcontext():
        compare(compiled, run, arguments, gradients=losses, wide=wide)
    compare(compiled, run, functools.partial(arguments, again=True), gradients=losses, wide=wide)


def _without_line(program, index, substitute=None):
    """Drops a line. What used its result uses `substitute` instead, or is dropped too."""
    lost = (
        set(names_in(program.lines[index].partition(" = ")[0])) if re.match(r"v\d+ = ", program.lines[index]) else set()
    )
    rename = functools.partial(re.sub, rf"\b({'|'.join(lost)})\b", substitute) if substitute and lost else str
    lost = set() if substitute else lost
    lines = list(program.lines[:index])
    for line in map(rename, program.lines[index + 1 :]):
        if lost.isdisjoint(names_in(line)):
            lines.append(line)
        elif re.match(r"v\d+ = ", line):
            lost.add(names_in(line)[0])
    outputs = [name for name in dict.fromkeys(map(rename, program.outputs)) if name not in lost]
    outputs = outputs or names_in(program.lines[index])[1:2]
    used = set(names_in(" ".join(lines + outputs)))
    inputs = tuple(each for each in program.inputs if each.name in used)
    return replace(program, inputs=inputs, lines=tuple(lines), outputs=tuple(outputs))


def _simpler(program):
    for index in reversed(range(len(program.lines))):
        yield _without_line(program, index)
        for operand in names_in(program.lines[index])[1:2]:
            yield _without_line(program, index, operand)
    if len(program.outputs) > 1:
        yield from (replace(program, outputs=(output,)) for output in program.outputs)
    for plain in ({"dynamic": False}, {"unused": ()}, {"offset": 0}, {"aliased": False}):
        yield replace(program, **plain)
    for plain in ({"requires_grad": False}, {"extreme": False}, {"magnitude": "ordinary"}, {"layout": "contiguous"}):
        yield replace(program, inputs=tuple(replace(each, **plain) for each in program.inputs))
    for size in sorted({size for each in program.inputs for size in each.shape if size > 2}, reverse=True):
        for smaller in (2, size // 2):
            shapes = [tuple(smaller if old == size else old for old in each.shape) for each in program.inputs]
            yield replace(
                program,
                inputs=tuple(replace(each, shape=shape) for each, shape in zip(program.inputs, shapes, strict=True)),
            )


def shrink(program, fails):
    """A program with fewer lines, smaller sizes and plainer inputs for which `fails` still holds."""
    tried = {program}
    while True:
        for candidate in _simpler(program):
            if candidate not in tried and not tried.add(candidate) and candidate.runs_in_eager() and fails(candidate):
                program = candidate
                break
        else:
            return program
