"""Takes a graph to the first level of the cache whose key can vouch for Inductor's code."""

from fxfarm.capture.gpus import DEVICE_TYPES
from fxfarm.capture.graph import devices_of
from fxfarm.client.job import Job
from fxfarm.errors import MistracedError, UnsupportedError
from fxfarm.fallbacks.uncompiled import no_farm_for
from fxfarm.inductor import tuning
from fxfarm.inductor.settings import Setup
from fxfarm.inductor.whole import WholeGraph
from fxfarm.wrapped.result import Result


def compile_with_inductor(job: Job, is_too_large: bool = False) -> Result:
    """`is_too_large` says that the farm's limits refuse the graph. Requests at level 2 do not hold it."""
    if job.farm_passes:
        raise no_farm_for(job.farm_passes, job.function)
    setup = Setup(job.settings, devices_of(job.dynamo_graph.gm))
    if others := [each for each in setup.devices if each.partition(":")[0] not in DEVICE_TYPES]:
        job.on_obstacle(f"its graph is on the device {others[0]}")
    result = "its graph is past a limit of the farm" if is_too_large else _at_first_level(job, setup)
    if isinstance(result, str):
        from fxfarm.inductor.traced import compile_by_traced_graphs  # Late, since a hit at level 1 does not need it.

        job.on_obstacle(result)
        result = compile_by_traced_graphs(job, setup)
    return result


def _at_first_level(job: Job, setup: Setup) -> Result | str:
    """Or what stands in the way."""
    if obstacle := setup.why_unshared() or _what_hides_behaviour(job, setup):
        return obstacle
    job.ask_for_inductor(setup.fields)
    with tuning.shared(job, setup):
        code, answer = WholeGraph(job, setup).obtain()
    if code is None:
        return str(answer["declined"])
    result = Result(job, code[1], level=1)
    result.run = code[0]
    result.add(job, answer)
    if not answer.get("declined"):
        job.answer_of_farm, job.inductor_fields, job.inductor_devices = answer, setup.fields, setup.devices
    return result


def _what_hides_behaviour(job: Job, setup: Setup) -> str | None:
    job.dynamo_graph.takes_any_device = True
    try:
        opaque = job.request["opaque"]
    except MistracedError:
        raise
    except UnsupportedError as error:
        return str(error)
    # The graph has only a Triton kernel's place in a table.
    kernels = (target.name for target in job.dynamo_graph.capture.targets.values() if "triton" in target.name)
    overridden = "override_cudagraphs" if job.dynamo_graph.gm.meta.get("cudagraph_annotation") else None
    hidden = opaque or next(kernels, None) or overridden or setup.hidden_setting()
    return hidden and f"only a trace of its graph shows what {hidden} does"
