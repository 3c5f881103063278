"""Level 2: each process traces, and the forward and the backward graph are an entry each, under Inductor's own key."""

from typing import Any

import torch
from torch._inductor.codecache import FxGraphCache
from torch._inductor.compile_fx import compile_fx_inner, get_input_idxs_to_check
from torch._library.fake_class_registry import FakeScriptObject
from torch.fx import GraphModule

from fxfarm.capture.graph import Capture, nodes_of
from fxfarm.capture.identity import short_digest
from fxfarm.capture.state import ambient_state
from fxfarm.client.job import Job
from fxfarm.inductor import code, libraries, tuning
from fxfarm.inductor.compiling import Compilation
from fxfarm.inductor.settings import Setup
from fxfarm.inductor.sharing import Sharing
from fxfarm.ir import Expr, Struct
from fxfarm.ir.origins import encode_hints
from fxfarm.ir.symbols import SYMBOLIC, SymbolTable, is_ragged
from fxfarm.wrapped.passes import PassRunner
from fxfarm.wrapped.result import Result

_NOT_IN_KEY = ("compile_region_name", "get_decomp_fn")


def compile_by_traced_graphs(job: Job, setup: Setup) -> Result:
    job.run_pre_grad_alone()
    passes, why_unshared = PassRunner(job), setup.why_unshared()
    compilation = Compilation(job, setup, passes)
    result = Result(job, compilation.facts, level=2)
    sizes = _Sizes(job.dynamo_graph.symbols.shape_env)

    def compile_graph(gm: GraphModule, inputs: Any, **settings: Any) -> Any:
        result.runs += passes.take()["runs"]
        own = job.for_traced_graph(job.passes_at("post_grad"), sizes.table)
        graph = _TracedGraph(own, setup, passes, gm, inputs, settings)
        if reason := why_unshared or graph.make_request(sizes):
            compiled, answer = graph.unshared(reason)
        else:
            with tuning.shared(own, setup):
                compiled, answer = graph.obtain()
        result.add(own, answer)
        return compiled

    with torch._functorch.config.patch(enable_autograd_cache=False):
        result.run = compilation.run(compile_graph, is_shared=not why_unshared)
    return result


class _Sizes:
    """What both graphs' keys say of symbolic sizes.

    Building the forward graph adds guards, and loading it adds them in another form. So those stay out of the backward
    graph's key. They are stored with its code, like the ones that it adds itself.
    """

    def __init__(self, shape_env: Any) -> None:
        self.table = SymbolTable(shape_env)
        self._symbols: list[Struct] = []
        self._guards: list[Expr] | None = None

    def describe(self, inputs: Any) -> tuple[Struct, str]:
        """The program of a request, and a digest of which of its symbols each input has."""
        numbers = [self.table.encode(each) for each in _numbers_in(inputs)]
        self._symbols = self._symbols + self.table.export_symbols()[len(self._symbols) :]
        if self._guards is None:
            self._guards = self.table.export_guards()
        return {"level": "dynamo", "guards": self._guards, "symbols": self._symbols}, short_digest(repr(numbers))


class _TracedGraph(Sharing[Any]):
    def __init__(
        self, job: Job, setup: Setup, passes: PassRunner, gm: GraphModule, inputs: Any, settings: dict[str, Any]
    ) -> None:
        super().__init__(job, setup.devices)
        self._setup = setup
        self._passes, self._gm, self._inputs, self._settings = passes, gm, inputs, settings

    def make_request(self, sizes: _Sizes) -> str | None:
        """Gives why there can be none."""
        gm, inputs, symbols = self._gm, self._inputs, self.job.dynamo_graph.symbols
        settings = {name: value for name, value in self._settings.items() if name not in _NOT_IN_KEY}
        checked = get_input_idxs_to_check(inputs, settings.get("static_input_idxs", ()))
        key, info = FxGraphCache.prepare_key(gm, _as_keyed(gm, inputs), settings, checked, remote=False)
        if key is None:
            return f"Inductor has no key for it: {info['cache_bypass_reason']}"
        program, places = sizes.describe(inputs)
        hints = [encode_hints(node.meta.get("custom", {})) for node in nodes_of(gm)]
        fields = self._setup.fields | {"traced graph": key[0], "hints": short_digest(repr(hints)), "symbols": places}
        self.job.request = self.job.request_for(program, ambient_state(Capture(symbols)))
        self.job.ask_for_inductor(fields)
        return None

    def build(self) -> Any:
        with libraries.collecting() as self._read_libraries:
            self._graph = compile_fx_inner(self._gm, self._inputs, **self._settings)
        return self._graph

    def pack(self) -> bytes:
        return code.pack_graph(self._graph, self._read_libraries())

    def passes_done(self) -> Struct:
        return self._passes.take()

    def load(self, packed: bytes) -> Any:
        return code.load_graph(packed, self._inputs, {"is_backward": False} | self._settings)


def _as_keyed(gm: GraphModule, inputs: Any) -> list[Any]:
    """A mesh knows its rank. One that no op takes has no part in the code."""
    pairs = zip(gm.graph.find_nodes(op="placeholder"), inputs, strict=True)
    return [
        value.script_class_name
        if isinstance(value, FakeScriptObject) and all(user.op == "output" for user in node.users)
        else value
        for node, value in pairs
    ]


def _numbers_in(inputs: Any) -> list[Any]:
    tensors = [each for each in inputs if isinstance(each, torch.Tensor) and each.layout is torch.strided]
    layouts = [number for each in tensors for number in (*each.shape, *each.stride(), each.storage_offset())]
    return [each for each in (*inputs, *layouts) if isinstance(each, SYMBOLIC) and not is_ragged(each)]
