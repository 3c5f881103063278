"""Compiles the part of AOTAutograd's backward graph that a loss reaches, if that leaves some outputs unused.

It goes around Dynamo, whose stance and limit of recompiles are about the program's own code.
"""

import time
from collections.abc import Callable
from typing import Any

from torch.fx import GraphModule, Interpreter

from fxfarm.capture.dynamo_graph import DynamoGraph
from fxfarm.client.job import Job
from fxfarm.client.options import resolve
from fxfarm.derived.source import Conclude, Source
from fxfarm.ir import Compiled
from fxfarm.wrapped.cuda_graphs import in_place_of_backward


def compiler_of_parts(job: Job, conclude: Conclude) -> Callable[[GraphModule], Compiled]:
    """It keeps none of the job's tensors alive."""
    options, function, backend = job.settings.given, job.function, job.backend
    passes = job.passes_at("post_grad") + job.disabled_passes  # The earlier ones have had their turn.

    def compile_part(part: GraphModule) -> Compiled:
        own = Job(
            DynamoGraph.without_values(part), resolve(options, None), passes, function, backend, time.perf_counter()
        )
        return in_place_of_backward(_for_any_sizes(part, Source(own, conclude)))

    return compile_part


def _for_any_sizes(part: GraphModule, source: Source) -> Compiled:
    from fxfarm.derived.trace import apart_from_program  # Late, since few programs need them.
    from fxfarm.derived.variants import Variants

    inputs, output = part.graph.find_nodes(op="placeholder"), part.graph.output_node()
    # A mesh or a ragged size only passes through, and a trace could not take it.
    taken = [position for position, node in enumerate(inputs) if set(node.users) - {output}]
    passed = {at: inputs.index(each) for at, each in enumerate(output.args[0]) if each in inputs}

    def compute(*values: Any) -> list[Any]:
        given = dict(zip(taken, values, strict=True))
        results = Interpreter(part).run(*map(given.get, range(len(inputs))))
        return [None if at in passed else each for at, each in enumerate(results)]

    variants = Variants(source, compute, "a part of the backward graph")

    def run(*args: Any) -> list[Any]:
        values = [args[position] for position in taken]
        with apart_from_program():
            results = variants.variant_for(values).run(*values)
        return [args[passed[at]] if at in passed else each for at, each in enumerate(results)]

    return run
