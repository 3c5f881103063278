"""What a compiled graph is loaded with, in case its gradient is differentiated."""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx import GraphModule

from fxfarm import _runtime
from fxfarm.client.job import Job
from fxfarm.derived.running import Modes
from fxfarm.derived.source import Conclude, Source


def keep_inputs(keep: bool = True) -> bool:
    """Makes each call of a compiled graph keep all its inputs until its backward pass. Returns the earlier setting.

    A gradient of higher order runs the graph again. By default a large input is kept for that only if it adds little to
    the saved tensors, if it follows from a leaf that is no `Parameter`, or once `create_graph` has been used on the
    graph.
    """
    return _runtime.keep_all_inputs(keep)


def replayer_for(
    job: Job, conclude: Conclude, get_graph: Callable[[], GraphModule] | None = None
) -> Callable[..., Any]:
    """Call it in the state that the graph is called in."""
    source, modes = Source(job, conclude, get_graph), Modes()
    answerers: list[Callable[..., Any]] = []

    def replay(*args: Any, **kwargs: Any) -> Any:
        if not answerers:
            from fxfarm.derived.gradients import Gradients  # Late, since few programs need it.

            answerers.append(Gradients(source, modes))
        return answerers[0](*args, **kwargs)

    # The backward pass may be called by a compiled function, where Dynamo would take each frame.
    return torch.compiler.disable(replay)
