"""Gradients of higher order, by running the graph again. runtime/executor/replay.hpp says what is asked."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import GraphModule

from fxfarm.derived import running
from fxfarm.derived.nested import with_differentiable_gradients
from fxfarm.derived.source import Source
from fxfarm.derived.trace import apart_from_program
from fxfarm.derived.variants import Variants
from fxfarm.errors import UnsupportedError

#: A step of autograd's graph, and the number of one of the gradients that it takes.
Slot = tuple[Any, int]


class Gradients:
    """Answers the runtime's questions about one compiled graph."""

    def __init__(self, source: Source, modes: running.Modes) -> None:
        self._source = source
        # The gradient of fused attention has no gradient. A GPU's stays, since plain ops would drop other elements.
        self._modes = modes if source.gpu else dataclasses.replace(modes, attention=())
        self._variants: dict[_Question, Variants] = {}

    def __call__(
        self,
        arguments: list[Any],
        tangents: list[Any],
        *,
        tracked: Sequence[int],
        lost: Sequence[int],
        written: Sequence[int],
        random_states: Sequence[Any],
        results: Mapping[int, tuple[str, int]],
        result_count: int,
        roots: Sequence[Sequence[int]],
        wanted: Sequence[int],
        minds_placement: bool,
    ) -> Sequence[Any]:
        what = f"the gradient of order {len(roots)}"
        if minds_placement:
            raise self._refusal(what, "it depends on where its inputs lie in memory")
        with apart_from_program():
            arguments = self._source.with_floats(arguments)
            gm = self._source.graph_for(arguments)
            numbered = tuple((len(arguments) + result, way) for result, way in results.items())
            passes = (*map(tuple, roots), tuple(wanted))
            question = _Question(gm, self._modes, tuple(tracked), tuple(written), numbered, result_count, passes)
            if question not in self._variants:
                try:
                    prepared = dataclasses.replace(question, gm=with_differentiable_gradients(gm))
                except UnsupportedError as error:
                    raise self._refusal(what, str(error)) from None
                self._variants[question] = Variants(self._source, prepared.answer, what)
            values = [*arguments, *tangents]
            values = [each.resolve_conj().resolve_neg() if torch.is_tensor(each) else each for each in values]
            variant = self._variants[question].variant_for(values)
            if any(index in variant.reads for index in lost):
                raise self._refusal(
                    what,
                    "it needs an input that has been freed, or modified by an inplace operation, since the forward "
                    "pass. Large inputs are kept only after a call of fxfarm.keep_inputs()",
                )
            with running.drawing_again(random_states, self._source.gpu):
                return variant.run(*values)

    def _refusal(self, what: str, cause: str) -> UnsupportedError:
        return UnsupportedError(f"fxfarm cannot compute {self._source.label(what)}: {cause}")


@dataclass(frozen=True)
class _Question:
    gm: GraphModule
    modes: running.Modes
    tracked: tuple[int, ...]
    written: tuple[int, ...]
    #: For the place of each differentiable result, how to find it.
    results: tuple[tuple[int, tuple[str, int]], ...]
    result_count: int
    #: The roots of each backward pass, and then the wanted places.
    passes: tuple[tuple[int, ...], ...]

    def answer(self, *values: Any) -> list[Any]:
        argument_count = len(values) - sum(map(len, self.passes[:-1]))
        tangents = enumerate(values[argument_count:], argument_count + self.result_count)
        with torch.enable_grad():
            places = self._run_forward(list(values[:argument_count]))
            gates = _Gates([places[place] for place, _ in self.results])
            reached = dict(places)
            for order, (roots, targets) in enumerate(itertools.pairwise(self.passes), 1):
                starts = []
                for root, (place, tangent) in zip(roots, tangents, strict=False):
                    places[place] = tangent.detach().requires_grad_()
                    if (start := reached[root]) is not None and start.requires_grad:
                        # The hidden base of views may have been traced in another shape.
                        starts.append((start, places[place].reshape(start.shape)))
                gates.let_pass(starts if order == 1 else [])
                ends = [places[target] for target in targets]
                found = _backward(starts, ends, create_graph=order < len(self.passes) - 1)
                reached = dict(zip(targets, found, strict=True))
        return [*reached.values()]

    def _run_forward(self, arguments: list[Any]) -> dict[int, Any]:
        """Gives the tensors of the arguments and results, by place."""
        places = {}
        for index in self.tracked:
            places[index] = arguments[index] = arguments[index].detach().requires_grad_()
        for index in self.written:
            old = arguments[index]
            arguments[index] = old.new_empty_strided(old.shape, old.stride()).copy_(old)
        outputs = running.run(self.gm, self.modes, arguments)
        for place, (kind, index) in self.results:
            found = arguments[index] if kind == "input" else outputs[index]
            places[place] = found._base if kind == "base" else found
        slots = [_slot_of(places[place]) for place, _ in self.results]
        if len(set(slots) - {None}) < len(slots):
            raise UnsupportedError("its results share their histories in another way when it runs again")
        return places


def _slot_of(tensor: Any) -> Slot | None:
    return None if tensor is None or tensor.grad_fn is None else (tensor.grad_fn, tensor.output_nr)


def _backward(starts: Sequence[tuple[Any, Any]], ends: Sequence[Any], create_graph: bool) -> Sequence[Any]:
    if not (starts and ends):
        return [None] * len(ends)
    roots, tangents = zip(*starts, strict=True)
    return torch.autograd.grad(roots, ends, tangents, retain_graph=True, create_graph=create_graph, allow_unused=True)


class _Gates:
    """Stop the gradients that arrive at the results. Autograd still shows them to whoever has asked for them."""

    def __init__(self, results: Sequence[Any]) -> None:
        self._numbers = {_slot_of(each): number for number, each in enumerate(results)}
        self._tangents: dict[int, Any] = {}
        for number, result in enumerate(results):
            result.grad_fn.register_prehook(functools.partial(_replace, self._tangents, number, result.output_nr))

    def let_pass(self, starts: Sequence[tuple[Any, Any]]) -> None:
        """From each of these results the given tangent goes on, and nothing else."""
        self._tangents.clear()
        self._tangents.update((self._numbers[_slot_of(result)], tangent) for result, tangent in starts)


def _replace(tangents: Mapping[int, Any], number: int, index: int, gradients: Sequence[Any]) -> tuple[Any, ...]:
    return (*gradients[:index], tangents.get(number), *gradients[index + 1 :])
