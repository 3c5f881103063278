"""The compiled forms of one derived function, by the layouts of its arguments."""

import time
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._dynamo.convert_frame import compile_lock

from fxfarm.capture.graph import nodes_of
from fxfarm.derived.source import Source
from fxfarm.derived.trace import Extent, Function, Trace, is_plain, trace
from fxfarm.derived.uses import inputs_that_matter
from fxfarm.errors import Error, with_type
from fxfarm.reporting import log

#: Past this many, compiling costs more than it saves.
_LIMIT = 32
#: Sizes whose guards have been checked.
_REMEMBERED_SIZES = 1024


@dataclass
class Variant:
    run: Function
    #: The positions of the arguments whose values count.
    reads: Collection[int]
    #: Whether it serves arguments of the same `_kinds` that have these `_numbers`.
    holds: Callable[[Sequence[Any]], bool] = lambda _: True


class Variants:
    """As with Dynamo, a size or a float is a constant until it has been seen to change."""

    def __init__(self, source: Source, function: Function, what: str) -> None:
        self._source, self._function, self._what = source, function, what
        self._by_kinds: dict[Hashable, list[Variant]] = {}
        self._by_numbers: dict[Hashable, Variant] = {}
        self._first_values: dict[Extent, Any] = {}
        self._varying: set[Extent] = set()

    def variant_for(self, args: Sequence[Any]) -> Variant:
        kinds, numbers = _kinds(args), _numbers(args)
        if variant := self._by_numbers.get((kinds, numbers)):
            return variant
        with compile_lock:
            alike = self._by_kinds.setdefault(kinds, [])
            variant = next((each for each in alike if each.holds(numbers)), None)
            if variant is None:
                alike.append(variant := self._build(args, is_one_too_many=len(alike) == _LIMIT))
            if len(self._by_numbers) == _REMEMBERED_SIZES:
                self._by_numbers.clear()
            self._by_numbers[kinds, numbers] = variant
        return variant

    def _build(self, args: Sequence[Any], is_one_too_many: bool) -> Variant:
        start = time.perf_counter()
        if is_one_too_many:
            return self._eager(args, f"it has needed a graph of its own for {_LIMIT} sets of sizes", start)
        for symbolic in self._attempts(args):
            try:
                traced = trace(self._function, args, symbolic)
            except Exception as error:
                log.debug("a trace failed", exc_info=True)
                cause = str(error) if isinstance(error, Error) else with_type(error)
            else:
                return self._compiled(traced, args)
        with torch.random.fork_rng(devices=()):
            self._function(*args)  # If eager fails too, its error is the one to see.
        return self._eager(args, cause, start)

    def _attempts(self, args: Sequence[Any]) -> list[frozenset[Extent]]:
        """What to leave symbolic, from the most to nothing."""
        for index, value in enumerate(args):
            is_number = type(value) in (int, float)
            for dim, number in enumerate([value] if is_number else value.shape if _is_plain_tensor(value) else ()):
                if self._first_values.setdefault((index, dim), number) != number:
                    self._varying.add((index, dim))
        sizes = frozenset(each for each in self._varying if not isinstance(args[each[0]], float))
        return [*dict.fromkeys([frozenset(self._varying), sizes, frozenset()])]

    def _eager(self, args: Sequence[Any], cause: str, start: float) -> Variant:
        self._source.note_fall_back(self._what, cause, start)
        return Variant(self._function, range(len(args)))

    def _compiled(self, traced: Trace, args: Sequence[Any]) -> Variant:
        reads, results = inputs_that_matter(traced.gm), traced.results
        self._spread_exactness(traced)
        compiled = self._source.compile(traced.gm, traced.inputs, traced.fake_mode, self._what)
        boxed = {i for i, each in enumerate(args) if isinstance(each, float) and torch.is_tensor(traced.inputs[i])}

        def run(*values: Any) -> list[Any]:
            given = (
                torch.tensor(each, dtype=torch.float64, device="cpu") if index in boxed else each
                for index, each in enumerate(values)
            )
            outputs = iter(compiled(*given))
            return [next(outputs) if each is ... else each for each in results]

        patterns = _numbers([... if index in boxed else each for index, each in enumerate(traced.inputs)])
        return Variant(run, reads, _test_of(patterns, traced.fake_mode.shape_env))

    def _spread_exactness(self, traced: Trace) -> None:
        """The ops of a gradient do not know which hints they follow from, and this one is a promise."""
        if any((node.meta.get("custom") or {}).get("exact") for node in nodes_of(self._source.gm)):
            for node in nodes_of(traced.gm):
                node.meta["custom"] = node.meta.get("custom", {}) | {"exact": True}


def _is_plain_tensor(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and is_plain(value)


def _kinds(args: Sequence[Any]) -> tuple[Any, ...]:
    return tuple((each.dtype, each.dim()) if _is_plain_tensor(each) else type(each) for each in args)


def _numbers(args: Sequence[Any]) -> tuple[Any, ...]:
    """All sizes, strides and numbers. A float is text, which tells the zeros apart and lets a NaN equal itself."""
    numbers: list[Any] = []
    for each in args:
        if not isinstance(each, torch.Tensor):
            numbers.append(repr(each) if isinstance(each, float) else each)
        elif each.layout is torch.strided and not each.is_nested:
            numbers += (*each.shape, *each.stride())
    return tuple(numbers)


def _test_of(patterns: Sequence[Any], shape_env: Any) -> Callable[[Sequence[Any]], bool]:
    """Make it after the compile, which adds guards. `...` matches anything."""
    symbolic = [index for index, each in enumerate(patterns) if isinstance(each, torch.SymInt)]
    fixed = {index: each for index, each in enumerate(patterns) if each is not ... and index not in symbolic}
    guards = shape_env.produce_guards_expression([patterns[index] for index in symbolic], ignore_static=False)

    def holds(numbers: Sequence[Any]) -> bool:
        if any(numbers[index] != each for index, each in fixed.items()):
            return False
        return not guards or shape_env.evaluate_guards_expression(guards, [numbers[index] for index in symbolic])

    return holds
