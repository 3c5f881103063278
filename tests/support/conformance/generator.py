"""Makes a random program from a seed, by trying random lines in eager and keeping those that run."""

import functools
import math
import random
import re
from dataclasses import replace

import torch
from support.conformance.programs import DTYPES, LAYOUTS, MAGNITUDES, Input, Program, check, names_in, namespace, shrink
from support.conformance.verdicts import FAULTS, Verdict, judge, worst
from support.eager import MODIFIED

SIZES = (0, 1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 16, 17, 31, 33, 64, 129)
#: Enough for a kernel to use threads.
LARGE_SIZES = (1025, 4099, 20011)
MOST_ELEMENTS = 200_000
PROGRAMS_A_JOB = 10
#: One job in this many has dynamic shapes, which take PyTorch four times as long to trace.
DYNAMIC_PERIOD = 20
#: One job in this many is awkward: it has what only the client's tracer takes, and its second call compiles again.
AWKWARD_PERIOD = 4

# In a template, x, y and z are values, d and e are dimensions of x, n is a number, k a small count and t a dtype.
#: These round at most once, so their results are exact wherever a float64 run agrees.
ALGEBRAIC = (
    *("{x} + {y}", "{x} - {y}", "{x} * {y}", "{x} + {n}", "{x} * {n}", "{n} - {x}", "-{x}", "{x}.abs()", "{x} * {x}"),
    *("torch.add({x}, {y}, alpha={k})", "torch.addcmul({x}, {y}, {z})", "{x} / 4", "{x}.clone()", "{x}.contiguous()"),
    *("{x}.sum({d})", "{x}.sum({d}, keepdim=True)", "{x}.sum()", "{x}.sum(({d}, {e}))", "{x}.cumsum({d})"),
    *("{x} - {x}.sum({d}, keepdim=True)", "torch.cat([{x}, {y}], {d})", "torch.cat([{x}, {x} + 1, {x}], {d})"),
    *(
        "torch.stack([{x}, {y}], {d})",
        "F.pad({x}, ({k}, 1), value={k})",
        "F.pad({x}, (-1, {k}, 1, 0))",
        "{x}.flip({d})",
    ),
    *("{x}.roll({k}, {d})", "{x}.repeat_interleave(2, {d})", "{x}.tril({k} - 1)", "{x}.tile(2)", "{x}.to(f64)"),
    *(
        "torch.full_like({x}, {k})",
        "{x} + torch.arange({x}.size(-1), device={x}.device)",
        "{x}.to(f32)",
        "{x} @ {y}.mT",
    ),
)
VIEWS = (
    *("{x}.transpose({d}, {e})", "{x}.unsqueeze({d})", "{x}.squeeze({d})", "{x}.flatten()", "{x}.movedim({d}, -1)"),
    *(
        "{x}.reshape({x}.size({d}), -1)",
        "{x}[{k}:]",
        "{x}[..., ::2]",
        "{x}[..., :-1]",
        "{x}[..., 1::3]",
        "{x}.detach()",
    ),
    *("{x}.select({d}, {k} - 1)", "{x}.expand(2, *{x}.shape)", "{x}.expand_as({y})", "{x}.diagonal(0, {d}, {e})"),
    *("{x}.unfold({d}, 2, {k})", "{x}.chunk(2, {d})[-1]", "{x}.split({k}, {d})[0][:]", "{x}.flatten(-2)"),
)
#: Well conditioned everywhere, so a rounding error stays one.
SMOOTH = (
    *("{x}.tanh()", "{x}.sigmoid()", "{x}.tanh().exp()", "{x}.erf()", "F.gelu({x})", "F.silu({x})", "{x}.atan()"),
    *("({x} * {x} + 1).sqrt()", "({x} * {x} + 1).rsqrt()", "({x} * {x} + 2).log()", "{x} / ({y} * {y} + 1.5)"),
    *("{x}.mean({d})", "{x}.mean()", "F.softplus({x})", "{x} * 0.3", "torch.lerp({x}, {y}, 0.3)"),
)
#: These jump, or have gradients that do, or magnify an error, so they take exact values only.
SENSITIVE_EXACT = (
    *("{x} < {y}", "{x} >= {n}", "{x} == {y}", "{x} != {n}", "{x}.floor()", "{x}.ceil()", "{x}.round()", "{x}.sign()"),
    *("{x}.trunc()", "{x}.relu()", "torch.maximum({x}, {y})", "torch.minimum({x}, {y})", "{x}.clamp(-1, {k})"),
    *("{x} // ({k} - 5)", "{x} % {k}", "{x}.fmod({k})", "{x} // ({y} | 1)", "{x} % ({y} | 1)", "{x}.isnan()"),
    *("{x} & {y}", "{x} | {y}", "{x} ^ {y}", "~{x}", "{x} << {k}", "{x} >> {k}", "torch.logical_and({x}, {y})"),
    *("torch.where({x} > 0, {y}, {z})", "torch.where({x} > {y}, {x}, {n})", "{x}.masked_fill({y} > 0, {k})"),
    *("{x}.amax({d})", "{x}.amin({d}, keepdim=True)", "{x}.argmax({d})", "{x}.argmin()", "{x}.max({d})[0]"),
    *("{x}.min({d})[1]", "{x}.max()", "{x}.any({d})", "{x}.all()", "{x}.sign().prod({d})", "{x}.to({t})"),
    *("{x}.to({t})", "{x}.to({t})", "{x} - {x}.amax({d}, keepdim=True)", "{x}.nan_to_num(1.0, 2.0, 3.0)"),
    "{x}.index_select({d}, {y}.flatten()[:9].long() % {x}.size({d}))",
    "{x}.gather({d}, {y}.long() % {x}.size({d}))",
    "{x}[{y}.long() % {x}.size(0) - {x}.size(0)]",
    "{x}[..., {y}.flatten()[:5].long() % {x}.size(-1)]",
    "{x}.scatter_add({d}, {y}.long() % {x}.size({d}), {x})",
)
SENSITIVE_ROUNDED = (
    *("{x}.sin()", "{x}.cos()", "{x}.softmax({d})", "{x}.log_softmax({d})", "{x}.logsumexp({d})", "{x} / {y}"),
    *("{x}.var({d})", "{x}.var({d}, correction=0, keepdim=True)", "{x}.log()", "{x}.sqrt()", "{x} ** 3"),
    *("F.rms_norm({x}, {x}.shape[-1:], eps=0.1)", "F.layer_norm({x}, {x}.shape[-1:], eps=0.1)", "{x}.reciprocal()"),
)
WRITES = (
    *("{x}.add_({y})", "{x}.mul_({n})", "{x}.copy_({y})", "{x}.zero_()", "{x}[{k} - 1] = {k}", "{x}[..., ::2] += 1"),
    *("{x}[1:] = {x}[:-1].clone()", "{x}.transpose({d}, {e}).sub_({k})", "{x}[..., :1] = {y}.sum()", "{x}.mul_({y})"),
)
#: Autograd does not follow these, so a gradient reads the new values or raises.
UNSEEN_WRITES = (
    "{x}.data.mul_({n})",
    "{x}.data[..., :1].add_({k})",
    "{x}.data.copy_({y}.data)",
    "{x}.detach().sub_({k})",
)
CUSTOM = ("Reverse.apply({x})", "Square.apply({x})")
#: They read an input's storage, of which the input may be a part.
STRIDED = ("{x}.as_strided(({k},), (1,), {k} - 1).clone()", "{x}.as_strided((2, {k}), (1, 1)).clone()")
KINDS = (ALGEBRAIC, VIEWS, SMOOTH, SENSITIVE_EXACT, SENSITIVE_ROUNDED, WRITES, UNSEEN_WRITES, CUSTOM, STRIDED)
WEIGHTS = (6, 4, 2, 6, 2, 2, 1, 1.5, 1)


def _inputs(rng):
    shape = [rng.choice(SIZES) for _ in range(rng.choice((0, 1, 1, 2, 2, 2, 2, 3, 3, 4)))]
    if shape and rng.random() < 0.06:
        shape[rng.randrange(len(shape))] = rng.choice(LARGE_SIZES)
    while math.prod(shape) > MOST_ELEMENTS // 2:
        shape[shape.index(max(size for size in shape if size not in LARGE_SIZES))] //= 2
    usual = rng.choice(("f32", "f32", *DTYPES))
    differentiable, extreme = rng.random() < 0.5, rng.random() < 0.15
    magnitude = rng.choice(list(MAGNITUDES)) if rng.random() < 0.2 else "ordinary"
    usual_layout = rng.choice(("contiguous", "contiguous", *LAYOUTS))
    for index in range(rng.randint(1, 3)):
        own = [1 if rng.random() < 0.15 else size for size in shape][rng.choice((0, 0, 0, 1)) :] if index else shape
        dtype = usual if rng.random() < 0.7 else rng.choice(list(DTYPES))
        layout = usual_layout if rng.random() < 0.5 else rng.choice(("contiguous", *LAYOUTS))
        requires_grad = differentiable and DTYPES[dtype].is_floating_point
        yield Input(f"v{index}", tuple(own), dtype, layout, requires_grad, extreme and not differentiable, magnitude)


def _overlaps_itself(tensor):
    reach = 1
    for stride, size in sorted(
        (stride, size) for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1
    ):
        if stride < reach:
            return True
        reach += stride * (size - 1)
    return False


class _Builder:
    """Runs the program so far, in its own dtypes and in float64."""

    def __init__(self, rng, awkward):
        self.rng, self.awkward = rng, awkward
        self.inputs = tuple(_inputs(rng))
        self.lines = []
        self.names = [each.name for each in self.inputs]
        self.scope = namespace() | {each.name: each.make() for each in self.inputs}
        self.wide = namespace(wide=True) | {
            name: value.detach().double() if value.is_floating_point() else value.clone()
            for name, value in ((name, self.scope[name]) for name in self.names)
        }
        #: The storages whose elements may differ, by rounding, between two right implementations.
        self.rounded = set()

    def storage(self, name):
        return self.scope[name].untyped_storage()._cdata

    def pick(self):
        return self.names[-1] if self.rng.random() < 0.5 else self.rng.choice(self.names)

    def try_line(self):
        rng = self.rng
        (kind,) = rng.choices(KINDS, WEIGHTS)
        x = self.pick()
        if kind is STRIDED and not (self.awkward and x in self.names[: len(self.inputs)]):
            return
        if kind in (UNSEEN_WRITES, CUSTOM) and not self.scope[x].requires_grad:
            return
        writes = kind in (WRITES, UNSEEN_WRITES)
        rank = max(self.scope[x].dim(), 1)
        text = rng.choice(kind).format(
            x=x,
            y=self.pick(),
            z=self.pick(),
            t=rng.choice(list(DTYPES)),
            k=rng.randint(1, 3),
            d=rng.randrange(-rank, rank),
            e=rng.randrange(rank),
            n=rng.choice((0, 1, -1, 2, 3, 0.5, -1.25)),
        )
        exact = self.rounded.isdisjoint(map(self.storage, names_in(text)))
        if (kind in (SENSITIVE_EXACT, SENSITIVE_ROUNDED) or "abs" in text) and not exact:
            return
        if self._is_undefined(text, x, writes) or self._defeats_dynamo(text, x):
            return
        target = x if writes else f"v{len(self.names)}"
        line = text if writes else f"{target} = {text}"
        try:
            exec(line, self.scope)
        except (RuntimeError, IndexError, TypeError, ValueError, ZeroDivisionError):
            return
        if self.scope[target].numel() > MOST_ELEMENTS:
            return
        if not (self._agrees_in_float64(line, target) and exact) or kind in (SMOOTH, SENSITIVE_ROUNDED):
            self.rounded.add(self.storage(target))
        self.lines.append(line)
        self.names += [] if writes else [target]

    def _is_undefined(self, text, x, writes):
        """Whether eager's own result depends on the processor or on the order of its loops."""
        others = [name for name in names_in(text) if name != x]
        if writes and (_overlaps_itself(self.scope[x]) or self.storage(x) in map(self.storage, others)):
            return True
        if (
            text.endswith(".detach()") and self.scope[x].requires_grad
        ):  # A later write through it would escape autograd.
            return True
        to_integer = re.search(r"\.long\(\)|\.to\([iu]", text) or (writes and not self.scope[x].is_floating_point())
        floats = [name for name in names_in(text) if self.scope[name].is_floating_point()]
        if to_integer and any(self.storage(name) in self.rounded for name in floats):
            return True
        if to_integer and not all(
            ((self.scope[name] >= (0 if "u8" in text or writes else -100)) & (self.scope[name] < 100)).all()
            for name in floats
        ):
            return True
        return math.prod(self.scope[name].numel() for name in {x, *others[:1]}) > MOST_ELEMENTS and (
            ("[v" in text[2:] and "cat" not in text and "stack" not in text) or "@" in text
        )

    def _defeats_dynamo(self, text, x):
        """Eager runs these, and PyTorch's shape rules reject them."""
        if self.scope[x].dtype is torch.bool and re.search("<<|>>|softmax", text):
            return True
        return text.startswith(f"{x}[v") and self.scope[names_in(text)[1]].dim() == 0

    def _agrees_in_float64(self, line, target):
        try:
            exec(line, self.wide)
        except (RuntimeError, IndexError, KeyError, NameError):
            return False
        return bool(
            torch.isclose(self.scope[target].data.double(), self.wide[target].double(), 0, 0, equal_nan=True).all()
        )


def generate(seed, dynamic=False, awkward=False):
    rng = random.Random(seed)
    while True:
        builder = _Builder(rng, awkward)
        length = rng.randint(2, 7)
        for _ in range(8 * length):
            if len(builder.lines) < length:
                builder.try_line()
        results = builder.names[len(builder.inputs) :]
        used = set(names_in(" ".join(line.partition(" = ")[2] for line in builder.lines)))
        outputs = tuple(name for name in results if name not in used or rng.random() < 0.3)
        unused = tuple(name for name in outputs if len(outputs) > 1 and rng.random() < 0.4)
        program = Program(builder.inputs, tuple(builder.lines), outputs, dynamic, unused, rng.randint(1, 5), awkward)
        facts = replace(program, unused=()).observe_in_eager() if outputs else None
        if facts and (awkward or MODIFIED not in facts[0].values()) and not _falls_back(program):
            return program


def _falls_back(program):
    """`as_strided` beside a write to an input may run eagerly."""
    writes = any(not re.match(r"v\d+ = ", line) for line in program.lines)
    return writes and "as_strided" in program.source


def _judge_program(program, seed):
    verdict = judge(functools.partial(check, [program]), f"seed {seed}")
    if verdict.status in FAULTS:
        small = shrink(program, lambda other: judge(functools.partial(check, [other]), "").status == verdict.status)
        verdict.causes = [f"{judge(functools.partial(check, [small]), f'seed {seed}').causes[0]}\n{small}"]
    return verdict


def judge_programs(job):
    """The programs whose seeds are `job * PROGRAMS_A_JOB` and the next ones."""
    seeds = range(job * PROGRAMS_A_JOB, (job + 1) * PROGRAMS_A_JOB)
    programs = [generate(seed, job % DYNAMIC_PERIOD == 9, job % AWKWARD_PERIOD == 3) for seed in seeds]
    try:
        check(programs, "fxfarm")
    except Exception:
        verdicts = [_judge_program(program, seed) for program, seed in zip(programs, seeds, strict=True)]
        if all(verdict.status == "pass" for verdict in verdicts):
            together = judge(functools.partial(check, programs), f"seeds {seeds} together")
            verdicts.append(Verdict(together.status, together.causes, cases=0))
        return worst(verdicts)
    return Verdict("pass", cases=len(programs))
