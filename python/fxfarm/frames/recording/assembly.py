"""Puts together the record of a frame that Dynamo has just traced."""

import re
import types
import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch._dynamo.eval_frame import OptimizedModule

from fxfarm.capture.gpus import current_gpu, settings_of
from fxfarm.capture.graph import example_value, nodes_of
from fxfarm.capture.state import sees_offsets
from fxfarm.client.job import Job
from fxfarm.dynamo.labels import first_model_in
from fxfarm.errors import UnstorableError
from fxfarm.frames.record import bytecode, constants, fx_graphs
from fxfarm.frames.record.checks import STATIC_MARK
from fxfarm.frames.record.observations import Frame, Observations
from fxfarm.frames.recording.guards import Guards
from fxfarm.frames.recording.reads import Reads
from fxfarm.frames.recording.table import Table
from fxfarm.frames.recording.watch import Trace
from fxfarm.ir import Struct

#: A job of the backend, with the callable that it gave Dynamo.
Compile = tuple[Job, Any]


class Assembly:
    def __init__(self, trace: Trace, frame: Frame, compiles: Sequence[Compile], is_for_a_file: bool = False) -> None:
        """A file serves every call that its guards allow, whatever sizes Dynamo would make dynamic there."""
        self._is_for_a_file = is_for_a_file
        self._trace, self._frame, self._compiles = trace, frame, compiles
        self._table = Table(frame)
        self._lines = bytecode.Lines(frame.code)

    def of_skipped(self, strategy: Any) -> Struct:
        reads = self._read(is_skipped=True)
        return self._finish(reads, {"strategy": [strategy.cur_action.name, strategy.recursive_action.name]})

    def of_compiled(self, code: types.CodeType) -> Struct:
        table, output = self._table, self._trace.output
        if output.random_calls:
            raise UnstorableError("it draws numbers from Python's random module")
        table.installed = {name: self._frame.globals[name] for name in output.installed_globals}
        table.imports = output.import_sources
        reads = self._read(is_skipped=False)
        parts = {
            "guards": Guards(self._trace, table).encode(reads.named),
            "code": bytecode.encode(code, self._lines, table.place_of, lambda it: table.find(it) is not None),
            "imports": output.import_sources,
            "shared": {name: table.place_of(value) for name, value in self._trace.shared_globals.items()},
            "installed": {name: self._encode_global(name, value) for name, value in sorted(table.installed.items())},
            "graphs": [self._encode_graph(job) for job, _ in self._compiles],
        }
        for name in reads.constant_results.keys() & set(parts["code"]["loaded"]):
            if name in self._frame.code.co_names:  # Loading gives each installed global a new name.
                raise UnstorableError(f"it uses {name} as a name and as a constant result")
            parts["installed"][name] = ["object", reads.constant_results[name]]
        self._refuse_addresses(reads.addresses(), code, parts["guards"])
        return self._finish(reads, parts)

    def _refuse_addresses(self, addresses: set[int], code: types.CodeType, guards: Struct) -> None:
        if not addresses:
            return
        graphs = [[(node.args, node.kwargs) for node in nodes_of(job.dynamo_graph.gm)] for job, _ in self._compiles]
        consts = [each for each in code.co_consts if not isinstance(each, dict | types.CodeType)]
        kept = repr((consts, graphs, guards["leaves"], [manager[2] for manager in guards["managers"]]))
        if addresses & set(map(int, re.findall(r"\d{7,}", kept))):
            raise UnstorableError("it keeps a result of id(), which holds only in this process")

    def _read(self, is_skipped: bool) -> Reads:
        reads = Reads(self._trace, self._table, is_skipped)
        reads.collect()
        return reads

    def _finish(self, reads: Reads, parts: Struct) -> Struct:
        table, marked = self._table, self._trace.marked
        is_frozen = any(job.settings["frozen"] for job, _ in self._compiles)
        counts_offsets = any(sees_offsets(job.dynamo_graph.capture) for job, _ in self._compiles)
        minds_placement = any(job.minds_placement for job, _ in self._compiles)
        is_by_inductor = any(job.inductor_fields for job, _ in self._compiles)
        for place in sorted(reads.tensors):
            tensor = table.values[place]
            if tensor.layout is not torch.strided or tensor.is_nested:
                raise UnstorableError("it takes a tensor that has no strides")
            table.check(place, "marks", "none" if self._is_for_a_file else "own" if id(tensor) in marked else "all")
            if not table.has_check(place, "tensor"):
                table.check(place, "tensor")
            if minds_placement:
                table.check(place, "placement", counts_offsets)
            if is_by_inductor and tensor.is_cuda:
                self._check_for_inductor(place, reads)
            if is_frozen and hasattr(tensor, STATIC_MARK):
                table.check(place, "watchable")
        for place, argument in () if self._is_for_a_file else reads.sizes:
            table.check(place, "dynamic", argument)
        marks = [(table.find(tensor), getattr(tensor, STATIC_MARK)) for tensor in marked.values()]
        rows, words = table.rows(), reads.words()
        return {
            "places": rows,
            "words": words,
            "expected": list(Observations(rows, words, self._frame).findings(table.values)),
            "reads": [[*read, found] for job, _ in self._compiles for read, found in job.manifest.known().items()],
            "sizes": reads.sizes,
            "marks": [mark for mark in marks if mark[0] is not None],
            **parts,
        }

    def _check_for_inductor(self, place: int, reads: Reads) -> None:
        """Its code for a GPU counts on a static input's alignment, and its CUDA graphs on the address."""
        tensor = self._table.values[place]
        is_static_by_itself = isinstance(tensor, torch.nn.Parameter) or id(tensor) in reads.of_modules
        if id(tensor) in self._trace.marked and not is_static_by_itself:
            raise UnstorableError("Dynamo takes an input for static because some module has it as a buffer")
        self._table.check(place, "misalignment")

    def _encode_global(self, name: str, value: Any) -> list[Any]:
        if name in self._trace.resumes:
            code, line, *rest = self._trace.resumes[name]
            if code is not self._frame.code:
                raise UnstorableError("it resumes inside a function that it calls")
            return ["resume", self._lines.index_of(line), constants.encode(tuple(rest), self._table.place_of)]
        if name.startswith("__compiled_fn"):
            return self._encode_callable(value)
        if isinstance(value, weakref.ref):
            return ["weak", self._table.place_of(value())]
        return ["object", self._table.place_of(value)]

    def _encode_callable(self, installed: Any) -> list[Any]:
        inner = installed._orig_mod if isinstance(installed, OptimizedModule) else installed._torchdynamo_orig_callable
        if not isinstance(inner, torch.fx.GraphModule):
            return ["graph", self._number_of(inner)]
        # DistributedDataParallel has split the graph.
        return ["split", fx_graphs.encode(inner, lambda it: [self._number_of(it.submod), it.unwrap_singleton_tuple])]

    def _number_of(self, compiled: Any) -> int:
        for number, (_, returned) in enumerate(self._compiles):
            if returned is compiled:
                return number
        raise UnstorableError("Dynamo calls its graph through a wrapper")

    def _encode_graph(self, job: Job) -> Struct:
        graph = job.dynamo_graph
        gm = graph.original or graph.gm
        if any(isinstance(example_value(node), torch.SymBool) for node in gm.graph.find_nodes(op="placeholder")):
            raise UnstorableError("it takes a symbolic truth value")
        gpu, cause = graph.symbols.gpu, job.went_to_inductor_because
        return {
            "weights": list(map(self._table.place_of, graph.weights)),
            "model": first_model_in(gm),
            "inductor": job.inductor_fields
            and {"fields": job.inductor_fields, "devices": job.inductor_devices, "cause": cause},
            "gpu": gpu and [gpu.index, settings_of(gpu)],
            "current gpu": current_gpu(),
            "settles attention": self._trace.attention_order != torch._C._get_sdp_priority_order(),
            "fx": None if self._is_for_a_file else fx_graphs.pack_if_needed(gm, job),
        }
