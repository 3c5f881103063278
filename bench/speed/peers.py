"""The ways to run a model that are compared."""

import contextlib
import functools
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


def _onnx_runtime(model: bytes) -> Callable[..., Any]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Its idle threads would otherwise take cores from the peer that runs next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(model, options)
    names = [each.name for each in session.get_inputs()]
    return lambda arrays: session.run(None, dict(zip(names, arrays, strict=True)))


def _openvino(model: bytes) -> Callable[..., Any]:
    import openvino

    # By default it would compute in bfloat16 where it can, and leave the second thread of each core idle.
    threads = {"INFERENCE_NUM_THREADS": torch.get_num_threads(), "ENABLE_HYPER_THREADING": True}
    core = openvino.Core()
    built = core.compile_model(core.read_model(model), "CPU", {"INFERENCE_PRECISION_HINT": "f32", **threads})
    return functools.partial(built.create_infer_request().infer, share_inputs=True, share_outputs=True)


def onnx_runners(model: torch.nn.Module, inputs: tuple[torch.Tensor, ...]) -> dict[str, Peer]:
    """Those that are installed. There are none for a model that has an op which cannot be exported."""
    loaders = {"onnxruntime": _onnx_runtime, "openvino": _openvino}
    installed = [name for name in loaders if importlib.util.find_spec(name) and importlib.util.find_spec("onnx")]
    if not installed:
        return {}
    exported = io.BytesIO()
    try:
        with _without_output():
            torch.onnx.export(model, inputs, exported, dynamo=False)
    except torch.onnx.OnnxExporterError:
        return {}

    def peer_of(run: Callable[..., Any]) -> Peer:
        return Peer(lambda *tensors: torch.from_numpy(run([each.numpy() for each in tensors])[0]))

    return {name: peer_of(loaders[name](exported.getvalue())) for name in installed}
