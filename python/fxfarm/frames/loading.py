"""A stored frame in this process: whether it holds, and the code and guards that Dynamo would have made."""

import functools
import types
import weakref
from collections.abc import Sequence
from typing import Any

import msgpack
import torch
from torch._C._dynamo.eval_frame import _FrameAction, _FrameExecStrategy
from torch._dynamo import convert_frame, pgo
from torch._dynamo.bytecode_transformation import unique_id
from torch._dynamo.output_graph import OutputGraph
from torch._dynamo.resume_execution import ContinueExecutionCache
from torch._dynamo.types import ConvertFrameReturn
from torch._dynamo.utils import CleanupHook, CleanupManager, orig_code_map

from fxfarm.frames.record import automatic_sizes, bytecode, constants, fx_graphs
from fxfarm.frames.record.checks import STATIC_MARK
from fxfarm.frames.record.guard_tree import GuardTree
from fxfarm.frames.record.observations import GLOBALS, LACKING, Difference, Frame, Observations
from fxfarm.frames.record.size_guards import SizeGuards
from fxfarm.frames.record.steps import STEPS
from fxfarm.frames.record.texts import digest
from fxfarm.ir import Compiled
from fxfarm.passes.reads.manifest import Manifest, Read


class StoredFrame:
    def __init__(self, record: bytes, frame: Frame, may_lack_globals: bool = False) -> None:
        self.data = msgpack.unpackb(record)
        self._frame = frame
        self._observations = Observations(self.data["places"], self.data["words"], frame, may_lack_globals)
        self.values = self._observations.values
        self._lines = bytecode.Lines(frame.code)
        self._cleanups: list[Any] = []
        self._renamed: dict[str, str] = {}

    @functools.cached_property
    def _size_guards(self) -> SizeGuards | None:
        sizes = self.data.get("guards", {}).get("sizes", {})
        return SizeGuards(sizes, self._frame.globals, self.values) if sizes.get("trees") else None

    def first_difference(self, manifest: Manifest | None = None) -> Difference | None:
        """`manifest` is that of the passes, if what they have read counts."""
        expected = self.data["expected"]
        if difference := self._observations.first_difference(expected):
            return difference
        if self._size_guards and (broken := self._size_guards.first_broken(self._frame.locals)) is not None:
            text = self.data["guards"]["sizes"]["texts"][broken]
            return Difference(f"the guard {text} does not hold", digest(text), len(expected))
        for *names, wanted in self.data["reads"] if manifest else ():
            read = Read(*names)
            if manifest and (found := manifest.check_again(read)) != wanted:
                words = f"the {read.what} changed, which the pass {read.pass_name} reads"
                return Difference(words, digest(f"{read} {found}"), len(expected))
        return None

    def needed_and_lacking(self) -> str | None:
        """A global that the frame's new code would load."""
        absent = (
            name
            for (parent, _, name, *_), value in zip(self.data["places"], self.values, strict=True)
            if parent == GLOBALS and value is LACKING
        )
        return next((name for name in absent if name in self.data["code"]["loaded"]), None)

    @property
    def is_skipped(self) -> bool:
        return "strategy" in self.data

    def skip(self) -> Any:
        strategy = _FrameExecStrategy(*(getattr(_FrameAction, name) for name in self.data["strategy"]))
        return ConvertFrameReturn(frame_exec_strategy=strategy, skip_reason="an earlier trace found nothing to compile")

    def install(self, graphs: Sequence[Compiled]) -> types.CodeType:
        """Gives the frame's new code. Its globals are there for as long as it lives."""
        frame, data = self._frame, self.data
        for alias, name in data["imports"].items():
            frame.globals[alias] = STEPS["module"].take(self.values[GLOBALS], name)
        frame.globals.update((name, self.values[place]) for name, place in data["shared"].items())
        self._renamed = {name: unique_id(name.rstrip("0123456789") + "loaded") for name in data["installed"]}
        code = bytecode.decode(data["code"], frame.code, self._lines, self.values.__getitem__, self._renamed)
        CleanupManager.instance[code] = self._cleanups
        for name, (kind, *parts) in data["installed"].items():
            if kind == "resume":
                self._install_resume(self._renamed[name], *parts)
            else:
                self.install_global_unsafe(self._renamed[name], self._global_of(kind, parts[0], graphs))
        orig_code_map[code] = frame.code
        convert_frame.output_codes.add(code)
        return code

    def guards(self) -> GuardTree:
        tree = GuardTree(self._frame, self.values, self._renamed)
        tree.build(self.data["guards"])
        if self._size_guards:
            tree.guard_on_sizes(self._size_guards.hold)
        return tree

    def repeat_effects(self) -> None:
        """What tracing leaves behind, and later traces depend on."""
        for place, (code, is_of_frame, name) in self.data["sizes"]:
            automatic_sizes.remember(self._observations.context.memory(code, is_of_frame), name, self.values[place])
        pgo.put_code_state()
        for place, mark in self.data["marks"]:
            setattr(self.values[place], STATIC_MARK, mark)

    def install_global_unsafe(self, name: str, value: Any) -> None:
        """Under the name that it has in Dynamo's `OutputGraph`, for which this object stands in."""
        self._cleanups.append(CleanupHook.create(self._frame.globals, name, value))

    def _install_resume(self, name: str, line: int | None, arguments: Any) -> None:
        rest = constants.decode(arguments, self.values.__getitem__)
        code = ContinueExecutionCache.lookup(self._frame.code, self._lines.position_at(line).lineno, *rest)
        OutputGraph.install_resume_function_global(self, name, code, self._frame.globals)

    def _global_of(self, kind: str, data: Any, graphs: Sequence[Compiled]) -> Any:
        if kind in ("object", "weak"):
            return weakref.ref(self.values[data]) if kind == "weak" else self.values[data]
        graph = (
            graphs[data] if kind == "graph" else fx_graphs.decode(data, lambda part: _Part(graphs[part[0]], part[1]))
        )
        return torch._dynamo.disable(graph, reason="do not trace Dynamo-compiled graph")


class _Part(torch.nn.Module):
    """Of a graph that DistributedDataParallel has split."""

    def __init__(self, compiled: Compiled, has_one_output: bool) -> None:
        super().__init__()
        self._compiled, self._has_one_output = compiled, has_one_output

    def forward(self, *args: Any) -> Any:
        outputs = self._compiled(*args)
        return outputs[0] if self._has_one_output else outputs
