"""Level 1: all of Inductor's work on one of Dynamo's graphs is one entry. A hit traces nothing."""

import contextlib
import time
from collections.abc import Iterator
from typing import Any

import torch

from fxfarm import releases
from fxfarm.client.job import Job
from fxfarm.inductor import code, libraries
from fxfarm.inductor.settings import Setup
from fxfarm.inductor.sharing import Sharing
from fxfarm.ir import Compiled, Struct
from fxfarm.patching import replaced
from fxfarm.wrapped.calls import Facts


class WholeGraph(Sharing[tuple[Compiled, Facts]]):
    def __init__(self, job: Job, setup: Setup) -> None:
        super().__init__(job, setup.devices)
        self._setup = setup

    def build(self) -> tuple[Compiled, Facts]:
        # Late, since a hit needs none of them.
        from torch._inductor.compile_fx import compile_fx_inner

        from fxfarm.inductor.compiling import Compilation
        from fxfarm.wrapped.passes import PassRunner

        self.job.run_pre_grad_alone()
        self._passes = PassRunner(self.job)
        compilation = Compilation(self.job, self._setup, self._passes)
        self._facts = compilation.facts
        with libraries.collecting() as self._read_libraries, _catching_entries() as self._entries:
            return compilation.run(compile_fx_inner), self._facts

    def pack(self) -> bytes:
        (entry,) = self._entries
        return code.pack_whole(entry, self._facts, self._read_libraries())

    def passes_done(self) -> Struct:
        return self._passes.take()

    def load(self, packed: bytes) -> tuple[Compiled, Facts]:
        return code.load_whole(packed, self._setup)

    def describe_unpackable(self, cause: str) -> Struct:
        return {"opaque": f"what AOTAutograd wraps around Inductor's code cannot be saved ({cause})"}


@contextlib.contextmanager
def _catching_entries() -> Iterator[list[Any]]:
    """AOTAutograd makes an entry only for its own cache, whose key refuses graphs that the farm's can vouch for."""
    from torch._functorch._aot_autograd import graph_compile
    from torch._functorch._aot_autograd.autograd_cache import AOTAutogradCache
    from torch._functorch._aot_autograd.schemas import AOTAutogradCacheInfo

    def miss(_graph: Any, _inputs: Any, settings: Any, *_: Any, **__: Any) -> Any:
        return releases.autograd_cache_miss(settings, AOTAutogradCacheInfo("", time.time_ns(), []))

    entries: list[Any] = []
    with (
        torch._functorch.config.patch(enable_autograd_cache=True),
        replaced(graph_compile, "serialize_graph_module", code.BackwardGraph),
        replaced(AOTAutogradCache, "try_load", miss),
        replaced(AOTAutogradCache, "save", lambda _key, entry, remote: entries.append(entry)),
    ):
        yield entries
