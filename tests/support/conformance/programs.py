"""Random programs as Python text: how they run, and how a failing one shrinks."""

import contextlib
import functools
import math
import re
from dataclasses import dataclass, replace

import torch
from support.eager import compare, compile_afresh, observe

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


def namespace(wide=False):
    """The globals of a program. In a `wide` one every floating dtype is float64."""
    dtypes = {name: torch.float64 if wide and dtype.is_floating_point else dtype for name, dtype in DTYPES.items()}
    return {"torch": torch, "F": torch.nn.functional, "__name__": "program", **dtypes}


@dataclass(frozen=True)
class Input:
    name: str
    shape: tuple[int, ...]
    dtype: str
    layout: str = "contiguous"
    requires_grad: bool = False
    #: Has NaN and infinities, or the limits of its integer type.
    extreme: bool = False

    def make(self):
        """Small multiples of a quarter, so that sums and products are mostly exact, and ties are common."""
        dtype = DTYPES[self.dtype]
        generator = torch.Generator().manual_seed(int(self.name[1:]) + math.prod(self.shape))
        shape = (1, *self.shape[1:]) if self.layout == "expanded" and self.shape else self.shape
        values = torch.randint(-12, 13, shape, generator=generator)
        values = (values / 4 if dtype.is_floating_point else values > 0 if dtype is torch.bool else values).to(dtype)
        if self.extreme and dtype is not torch.bool:
            floating = dtype.is_floating_point
            for extreme in (
                (math.nan, math.inf, -math.inf) if floating else (torch.iinfo(dtype).max, torch.iinfo(dtype).min + 1)
            ):
                values = values.masked_fill(torch.rand(shape, generator=generator) < 0.04, extreme)
        return self._lay_out(values).detach().requires_grad_(self.requires_grad)

    def _lay_out(self, values):
        backwards = list(reversed(range(values.dim())))
        if self.layout == "reversed":
            return values.permute(backwards).contiguous().permute(backwards)
        if self.layout == "gapped":
            return torch.stack([values, values], -1)[..., 1]
        if self.layout == "offset":
            return torch.cat([values.new_zeros(3), values.flatten()])[3:].view(values.shape)
        return values.expand(self.shape)


def names_in(line):
    return re.findall(r"\bv\d+\b", line)


@dataclass(frozen=True)
class Program:
    inputs: tuple[Input, ...]
    #: Each is `vN = expression`, or a write in place.
    lines: tuple[str, ...]
    outputs: tuple[str, ...]
    dynamic: bool = False

    @property
    def source(self):
        body = "".join(f"    {line}\n" for line in self.lines)
        parameters = ", ".join(each.name for each in self.inputs)
        return f"def program({parameters}):\n{body}    return [{', '.join(self.outputs)}]\n"

    def function(self, wide=False):
        scope = namespace(wide)
        exec(self.source, scope)
        return scope["program"]

    def arguments(self):
        return [each.make() for each in self.inputs]

    def runs_in_eager(self):
        try:
            observe(self.function(), self.arguments())
        except Exception:
            return False
        return True

    def __str__(self):
        return "".join(f"# {each}\n" for each in self.inputs) + f"# dynamic={self.dynamic}\n{self.source}"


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
    compare(compiled, run, lambda: ([program.arguments() for program in programs],), wide=wide)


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
    return Program(
        tuple(each for each in program.inputs if each.name in used), tuple(lines), tuple(outputs), program.dynamic
    )


def _simpler(program):
    for index in reversed(range(len(program.lines))):
        yield _without_line(program, index)
        for operand in names_in(program.lines[index])[1:2]:
            yield _without_line(program, index, operand)
    if len(program.outputs) > 1:
        yield from (replace(program, outputs=(output,)) for output in program.outputs)
    yield replace(program, dynamic=False)
    for plain in ({"requires_grad": False}, {"extreme": False}, {"layout": "contiguous"}):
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
