"""The ways to run a model that are compared."""

import contextlib
import importlib.util
import io
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

#: The backend and its options. Frozen peers may take the weights for constants.
COMPILERS: dict[str, tuple[str, dict[str, Any]]] = {
    "inductor": ("inductor", {}),
    "fxfarm": ("fxfarm", {"strict": True}),
    "inductor frozen": ("inductor", {"freezing": True}),
    "fxfarm frozen": ("fxfarm", {"strict": True, "frozen": True}),
}
ONNX = "onnxruntime"


def has_onnx_runtime() -> bool:
    return all(importlib.util.find_spec(name) for name in ("onnx", "onnxruntime"))


@dataclass
class Peer:
    run: Callable[..., torch.Tensor]
    #: Spent in the backend, where there is one.
    compile_seconds: float = 0.0


def compiled(name: str, model: torch.nn.Module) -> Peer:
    backend_name, options = COMPILERS[name]
    backend = torch._dynamo.lookup_backend(backend_name)

    def timed(graph: torch.fx.GraphModule, inputs: list[Any]) -> Any:
        start = time.perf_counter()
        result = backend(graph, inputs, **{"options" if backend_name == "fxfarm" else "config_patches": options})
        peer.compile_seconds += time.perf_counter() - start
        return result

    # Dynamo must know of freezing too, and Inductor otherwise compiles the backward graph when it first runs.
    freezing = torch._inductor.config.patch(freezing=options.get("freezing", False))
    at_once = torch._functorch.config.patch(force_non_lazy_backward_lowering=backend_name == "inductor")
    run = torch.compile(model, backend=timed, fullgraph=True, dynamic=False)

    def first_run(*inputs: torch.Tensor) -> torch.Tensor:
        peer.run = run
        with freezing, at_once:
            return run(*inputs)

    peer = Peer(first_run)
    return peer


@contextlib.contextmanager
def _without_output() -> Iterator[None]:
    """An export that fails prints its whole graph, from C++."""
    saved = os.dup(1)
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), 1)
        try:
            yield
        finally:
            os.dup2(saved, 1)
            os.close(saved)


def onnx_runtime(model: torch.nn.Module, inputs: tuple[torch.Tensor, ...]) -> Peer | None:
    """None for a model that has an op which cannot be exported."""
    import onnxruntime

    exported = io.BytesIO()
    try:
        with _without_output():
            torch.onnx.export(model, inputs, exported, dynamo=False)
    except torch.onnx.OnnxExporterError:
        return None
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Its idle threads would otherwise take cores from the peer that runs next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(exported.getvalue(), options)
    names = [each.name for each in session.get_inputs()]

    def run(*inputs: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(session.run(None, {name: x.numpy() for name, x in zip(names, inputs, strict=True)})[0])

    return Peer(run)
