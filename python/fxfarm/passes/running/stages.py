"""Runs the Python passes of a stage for the farm, and checks what each leaves."""

import collections
import contextlib
import functools
import time
import traceback
from collections.abc import Callable, Iterator

import msgpack
from torch._dynamo.utils import counters
from torch._inductor.custom_graph_pass import CustomGraphModulePass
from torch._inductor.virtualized import V
from torch.fx import Graph, GraphModule

from fxfarm import _runtime, releases
from fxfarm.capture.dynamo_graph import DynamoGraph
from fxfarm.capture.fakes import run_on_fakes
from fxfarm.capture.identity import digest
from fxfarm.capture.prepare import copy_of, nested_modules
from fxfarm.errors import PassError, with_type
from fxfarm.ir import Struct
from fxfarm.passes import fingerprint, selection
from fxfarm.passes.reads.manifest import Manifest
from fxfarm.passes.running.decoding import decode_aten_graph
from fxfarm.passes.running.edits import Before, graph_digest
from fxfarm.passes.running.inserted import Coverage
from fxfarm.passes.running.values import add_tensor_meta, update_values
from fxfarm.passes.selection import Selected


def call_pass(
    selected: Selected, graph: Graph, is_inference: bool, manifest: Manifest, named: GraphModule | None = None
) -> None:
    """`named` is the graph whose names are to be keyed if the pass looks at them."""
    fn = selected.source.fn
    outer = selection.running.set((*selection.running.get(), fn))
    try:
        with (
            fingerprint.pinning_changes([fn] if selected.fingerprint else []),
            manifest.recording(selected, named and (graph, named)),
        ):
            if releases.is_inference_aware(fn):
                result = fn(graph, is_inference)
            else:
                result = fn(graph.owning_module if isinstance(fn, CustomGraphModulePass) else graph)
    except Exception as error:
        frames = "".join(traceback.format_tb(error.__traceback__)[1:])
        raise PassError(
            f"the {selected.stage} pass '{selected.name}' raised {with_type(error)}\n"
            f"Traceback (most recent call last):\n{frames}"
        ) from error
    finally:
        selection.running.reset(outer)
    if isinstance(result, Graph | GraphModule) and getattr(result, "graph", result) is not graph:
        raise PassError(f"the {selected.stage} pass '{selected.name}' returned a new graph: it must edit its argument")


def run_pre_grad(
    passes: list[Selected], dynamo_graph: DynamoGraph, manifest: Manifest, for_farm: bool = True, late: bool = False
) -> Struct:
    """Edits Dynamo's graph, and returns `PassesDone`. A graph that will run eagerly need not fit the IR."""
    dynamo_graph.original, dynamo_graph.is_checked = copy_of(dynamo_graph.gm), False
    for gm in _with_nested(dynamo_graph.gm):
        for node in gm.graph.nodes:
            if "example_value" in node.meta:
                node.meta["val"] = node.meta["example_value"]  # Where the pattern matcher looks.

    def refresh(gm: GraphModule, _: Before) -> None:
        run_on_fakes(gm, dynamo_graph.fake_mode)

    def encode() -> Struct:
        keyed = (each.source.fn for each in passes if each.uuid and each.fingerprint)
        return dynamo_graph.encode(Coverage(keyed, with_functions=late))[0]

    try:
        call = functools.partial(
            call_pass, is_inference=False, manifest=manifest, named=dynamo_graph.original if late else None
        )
        done = _run(passes, [dynamo_graph.gm], dynamo_graph, call, refresh, encode if for_farm else None)
    except PassError:
        _cut_forward_references(dynamo_graph.gm)
        raise
    return done | {"opaque": dynamo_graph.capture.opaque} if "program" in done else done


def _cut_forward_references(gm: GraphModule) -> None:
    """Dynamo takes a failed graph apart from its end. An error in doing so would hide the pass's."""
    seen: set[object] = set()
    for node in gm.graph.nodes:
        if not seen.issuperset(node.all_input_nodes):
            node.args, node.kwargs = (), {}
        seen.add(node)


def run_on_program(passes: list[Selected], program: Struct, dynamo_graph: DynamoGraph, manifest: Manifest) -> Struct:
    """Runs joint or post-grad passes on each graph of `program`, and returns `PassesDone`."""
    from fxfarm.tracing.graph import encode_graph

    symbols, known = dynamo_graph.symbols, program.get("symbols", [])
    symbols.adopt(known)
    modules = {
        part: decode_aten_graph(program, part, dynamo_graph) for part in ("graph", "backward") if program.get(part)
    }

    def encode() -> Struct:
        graphs = {part: encode_graph(gm, symbols) for part, gm in modules.items()}
        guards = program.get("guards", [])
        guards = guards + [guard for guard in symbols.export_guards() if guard not in guards]
        return program | graphs | {"guards": guards, "symbols": known + symbols.export_symbols()[len(known) :]}

    is_inference = not program.get("convention", {}).get("needs_autograd")
    return run_on_modules(passes, list(modules.values()), dynamo_graph, manifest, is_inference, encode)


def run_on_modules(
    passes: list[Selected],
    modules: list[GraphModule],
    dynamo_graph: DynamoGraph,
    manifest: Manifest,
    is_inference: bool,
    encode: Callable[[], Struct] | None = None,
    with_nested: bool = True,
) -> Struct:
    """Returns `PassesDone`. Without `encode` the traced graphs run as they are, and need not fit the IR."""
    for gm in (nested for outer in modules for nested in _with_nested(outer)):
        add_tensor_meta(gm)

    def refresh(gm: GraphModule, before: Before) -> None:
        update_values(gm, before, dynamo_graph.fake_mode)
        add_tensor_meta(gm)

    call = functools.partial(call_pass, is_inference=is_inference, manifest=manifest)
    return _run(passes, modules, dynamo_graph, call, refresh, encode, with_nested)


def _run(
    passes: list[Selected],
    modules: list[GraphModule],
    dynamo_graph: DynamoGraph,
    call: Callable[[Selected, Graph], None],
    refresh: Callable[[GraphModule, Before], None],
    encode: Callable[[], Struct] | None,
    with_nested: bool = True,
) -> Struct:
    done: Struct = {"runs": [], "digests": []}
    with V.set_fake_mode(dynamo_graph.fake_mode), selection.pinning_changes_of(passes):
        for each in passes:
            run: Struct = {"stage": each.stage, "name": each.name, "seconds": 0.0, "changed": False}
            counts, guards = _count_ops(modules), encode and dynamo_graph.symbols.export_guards()
            for gm in [nested for outer in modules for nested in _with_nested(outer)] if with_nested else modules:
                _apply(each, gm, call, refresh, run)
            # A pass that looked at a symbolic size and then left the graph alone has made an assumption too.
            if encode and (run["changed"] or dynamo_graph.symbols.export_guards() != guards):
                with _blaming(each):
                    done["program"] = encode()
                    _runtime.verify(msgpack.packb(done["program"]))
            counts.subtract(_count_ops(modules))
            run["op_changes"] = {op: -surplus for op, surplus in counts.items() if surplus}
            done["runs"].append(run)
            done["digests"].append(digest(*(graph_digest(gm).encode() for gm in modules)))
    return done


def _apply(
    each: Selected,
    gm: GraphModule,
    call: Callable[[Selected, Graph], None],
    refresh: Callable[[GraphModule, Before], None],
    run: Struct,
) -> None:
    before = Before(gm)
    matches = counters["inductor"]["pattern_matcher_count"]
    start = time.perf_counter()
    call(each, gm.graph)
    run["seconds"] += time.perf_counter() - start
    with _blaming(each):
        if before.is_as_it_was():
            before.restore_values()
            return
        run["changed"] = True
        if each.source.slot or counters["inductor"]["pattern_matcher_count"] != matches:
            # Inductor sorts after its passes, and its pattern matcher relies on that.
            from torch._inductor.pattern_matcher import stable_topological_sort

            stable_topological_sort(gm.graph)
        gm.graph.lint()
        before.check_signature()
        before.hand_on_origins()
        refresh(gm, before)
        gm.recompile()


@contextlib.contextmanager
def _blaming(each: Selected) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = with_type(error)
        raise PassError(f"the {each.stage} pass '{each.name}' left an invalid graph: {cause}") from error


def _with_nested(gm: GraphModule) -> list[GraphModule]:
    """Innermost first, as Inductor has it."""
    return [*dict.fromkeys(inner for nested in nested_modules(gm) for inner in _with_nested(nested)), gm]


def _count_ops(modules: list[GraphModule]) -> collections.Counter[str]:
    calls = (node for gm in modules for node in gm.graph.nodes if node.op.startswith("call_"))
    return collections.Counter(
        str(node.target) if hasattr(node.target, "namespace") else getattr(node.target, "__name__", str(node.target))
        for node in calls
    )
