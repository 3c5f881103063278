"""fxfarm's part of a file from `aot_compile`. The file names this class, so that no other build can misread it."""

from typing import Any, Self

import msgpack
from torch._dynamo.aot_compile_types import SerializableCallable

from fxfarm.capture.identity import client_build, runtime_build, torch_build
from fxfarm.errors import UsageError
from fxfarm.ir import Struct

_VERSION = 2


def _identity() -> dict[str, Any]:
    return {"version": _VERSION, "PyTorch": torch_build(), "fxfarm": client_build(), "runtime": runtime_build()}


class SavableGraph(SerializableCallable):
    def __init__(self, contents: Struct) -> None:
        self.contents = contents

    def __call__(self, *args: Any) -> Any:
        raise TypeError("call the function that holds this, which first checks that it fits")

    @classmethod
    def serialize_compile_artifacts(cls, fn: Self) -> bytes:
        return msgpack.packb(fn.contents | _identity())

    @classmethod
    def deserialize_compile_artifacts(cls, data: bytes) -> Self:
        saved = msgpack.unpackb(data)
        for name, ours in _identity().items():
            if saved.get(name) != ours:
                raise UsageError(
                    f"the function was saved with {name} {saved.get(name)}, and this is {ours}: compile it again"
                )
        return cls(saved)
