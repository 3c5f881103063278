"""`torch.compile(...).aot_compile(...)`: code that is saved with Dynamo's guards, and loads without a farm."""

import functools
from typing import Any, Self

import msgpack
from torch._dynamo.aot_compile_types import SerializableCallable
from torch._dynamo.symbolic_convert import tls as translator
from torch._guards import TracingContext

from fxfarm import _runtime
from fxfarm.capture.identity import client_build, runtime_build, torch_build
from fxfarm.client.job import Job
from fxfarm.errors import UnsupportedError, UsageError
from fxfarm.outcome.conclusion import Compiled, conclude

_VERSION = 2


def is_ahead_of_time(gm: Any) -> bool:
    """`caching_precompile` gives graphs the same mark, but there Dynamo compiles a frame or specialises one."""
    tx = getattr(translator, "current_tx", None)
    is_for_frame = tx is not None and tx.output.tracing_context is TracingContext.try_get()
    return hasattr(gm, "_backend_id") and not is_for_frame and "specialization" not in gm.meta


def _identity() -> dict[str, Any]:
    return {"version": _VERSION, "PyTorch": torch_build(), "fxfarm": client_build(), "runtime": runtime_build()}


class SavableGraph(SerializableCallable):
    def __init__(self, artifact: bytes, compiled: Compiled) -> None:
        self._artifact = artifact
        self._compiled = compiled

    @classmethod
    def compile(cls, job: Job) -> Self:
        if job.dynamo_graph.weights:
            raise UnsupportedError("the graph holds weights that are not among its inputs, so it cannot be saved")
        get_answer = functools.cache(job.run_and_guard)
        compiled = conclude(job, get_answer, may_fall_back=False)
        return cls(get_answer()["artifact"], compiled)

    def __call__(self, *args: Any) -> Any:
        return self._compiled(*args)

    @classmethod
    def serialize_compile_artifacts(cls, fn: Self) -> bytes:
        return msgpack.packb({**_identity(), "artifact": fn._artifact})

    @classmethod
    def deserialize_compile_artifacts(cls, data: bytes) -> Self:
        saved = msgpack.unpackb(data)
        for name, ours in _identity().items():
            if saved.get(name) != ours:
                raise UsageError(
                    f"the function was saved with {name} {saved.get(name)}, and this is {ours}: compile it again"
                )
        return cls(saved["artifact"], _runtime.load(saved["artifact"]))
