"""The option `background`: calls run op by op, with their passes, until the farm's code arrives.

A thread waits for the farm, and does nothing else. Tracing and passes change PyTorch's global state, so when the farm
asks for them the job is dropped, which frees its lease. The next call works out the answer, and starts the job again.
"""

import contextlib
import functools
import operator
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from typing import Any

import torch
from torch._dynamo.convert_frame import compile_lock
from torch._guards import TracingContext, tracing

from fxfarm import _runtime
from fxfarm.capture.graph import example_value
from fxfarm.capture.state import is_ambient
from fxfarm.client.job import Job, guards_of
from fxfarm.errors import Error, PassError, UnsupportedError, with_type
from fxfarm.fallbacks.uncompiled import Uncompiled
from fxfarm.ir import Compiled, Struct, pack
from fxfarm.ir.symbols import fold
from fxfarm.outcome.conclusion import conclude
from fxfarm.passes import selection
from fxfarm.reporting import log, warn_once

# Sizes whose guards have been checked. Serving sees few distinct ones.
_REMEMBERED_SIZES = 1024


class _Question(Exception):
    """Its arguments are a message from the farm that the client has yet to answer."""


def compile_in_background(job: Job) -> Compiled:
    # A checkpoint repeats the call in the backward pass, and fails unless it saves the same tensors again.
    if torch._C._autograd._top_saved_tensors_default_hooks(True) or job.settings["compiler"] == "inductor":
        return conclude(job, job.run_and_guard)
    try:
        job.request  # noqa: B018 (it is made now, while PyTorch's state is that of the call)
    except Exception:
        return conclude(job, job.run_and_guard)
    if job.passes_at("pre_grad"):
        job.run_passes("pre_grad")  # The first call needs them, and Dynamo can still guard on what they ask.
    return _Switch(job)


class _Switch:
    def __init__(self, job: Job) -> None:
        self._job: Job | None = job
        self._uncompiled = Uncompiled(job)
        self._run: Compiled = self._uncompiled
        # AOTAutograd's gradients are not always eager's.
        self._must_wait = self._uncompiled.needs_trace and _needs_gradients(job)
        self._context = _lasting_context(job)
        self._layouts = _layouts(job)
        self._answers: dict[tuple[str, bytes], tuple[str, Struct]] = {}
        self._start(job)

    def __call__(self, *args: Any) -> Any:
        if self._job and (self._future.done() or self._pid != os.getpid()) and compile_lock.acquire(blocking=False):
            try:
                self._advance()
            finally:
                compile_lock.release()
        while self._job and not self._can_run_uncompiled(args):
            with compile_lock:
                wait([self._future] if self._pid == os.getpid() else [])
                self._advance()
        return self._run(*args)

    def _can_run_uncompiled(self, args: tuple[Any, ...]) -> bool:
        try:
            if not self._must_wait:
                self._uncompiled.code_for(args)
        except PassError:  # If the fault is the pass's own, the compile meets it too.
            log.debug("the passes need the farm", exc_info=True)
            self._must_wait = True
        return not self._must_wait

    def _start(self, job: Job) -> None:
        self._future: Future[Struct] = Future()
        self._pid = os.getpid()
        threading.Thread(target=self._converse, args=(job, self._future), name="fxfarm", daemon=True).start()

    def _converse(self, job: Job, future: Future[Struct]) -> None:
        try:
            future.set_result(job.run(self._recall))
        except Exception as error:
            future.set_exception(error)

    def _recall(self, name: str, message: Struct) -> tuple[str, Struct]:
        if name == "CheckReads" and (job := self._job):  # It changes no state.
            return job.answer(name, message)
        if (name, pack(message)) not in self._answers:
            raise _Question(name, message)
        return self._answers[name, pack(message)]

    def _advance(self) -> None:
        job = self._job
        if job is None or (self._pid == os.getpid() and not self._future.done()):
            return  # Another thread was quicker.
        if not self._future.done():  # The thread stayed behind in a fork.
            self._start(job)
        elif isinstance(question := self._future.exception(), _Question):
            self._answer(job, *question.args)
        else:
            with _compiling(job, self._context):
                self._run = conclude(job, self._future.result, can_guard=False)
            if isinstance(self._run, _runtime.CompiledGraph) and len(job.dynamo_graph.symbols):
                self._run = _guarded(job, self._future.result(), self._run, self._uncompiled)
            self._job = None
            self._answers.clear()
            self._context.tensor_to_context.clear()  # Its weak references would make `torch.utils.swap_tensors` fail.

    def _answer(self, job: Job, name: str, message: Struct) -> None:
        try:
            if not _fits_its_key(job):
                warn_once(f"a pass or PyTorch's state changed in mid-compile, so {job.function} bypasses the cache")
                job.request["options"]["cache"] = "off"
            if _layouts(job) != self._layouts:
                raise UnsupportedError("the layout or dtype of an input changed in place before it could be traced")
            with _compiling(job, self._context):
                self._answers[name, pack(message)] = job.answer(name, message)
        except Error as error:
            self._fail(error)
        except Exception as error:  # Also those that ask Dynamo for a graph break, for which it is too late.
            self._fail(Error(with_type(error)))
        else:
            self._start(job)

    def _fail(self, error: Error) -> None:
        self._future = Future()
        self._future.set_exception(error)


def _lasting_context(job: Job) -> TracingContext:
    """Dynamo's says which sizes of each input are symbolic, and is emptied when the backend returns."""
    context = TracingContext(job.dynamo_graph.fake_mode)
    if dynamos := TracingContext.try_get():
        context.tensor_to_context.update(dynamos.tensor_to_context)
    return context


def _needs_gradients(job: Job) -> bool:
    values = (example_value(node) for node in job.dynamo_graph.gm.graph.nodes if node.op != "placeholder")
    return any(isinstance(each, torch.Tensor) and each.requires_grad for each in values)


def _layouts(job: Job) -> list[Any]:
    inputs = job.dynamo_graph.inputs
    tensors = (each for each in inputs if isinstance(each, torch.Tensor) and each.layout is torch.strided)
    return [(each.dtype, each.shape, each.stride(), each.requires_grad) for each in tensors]


def _fits_its_key(job: Job) -> bool:
    """Whether what is traced now, or passes make now, is what the earlier call asked for."""
    passes = selection.select(job.settings.given)
    same_passes = selection.digest_of(passes) == selection.digest_of(job.all_passes)
    return same_passes and is_ambient(job.request["state"], job.dynamo_graph.capture)


@contextlib.contextmanager
def _compiling(job: Job, context: TracingContext) -> Iterator[None]:
    """Dynamo has frozen the ShapeEnv, since it has its guards. Those that are added now are checked by `_guarded`."""
    shape_env = job.dynamo_graph.symbols.shape_env
    was_frozen, shape_env.frozen = shape_env.frozen, False
    try:
        with tracing(context):
            yield
    finally:
        shape_env.frozen = was_frozen


def _guarded(job: Job, answer: Struct, compiled: Compiled, eager: Compiled) -> Compiled:
    guards, sources = guards_of(answer), _symbol_sources(job.request["program"])
    function = job.function

    @functools.lru_cache(_REMEMBERED_SIZES)
    def holds(*values: Any) -> bool:
        symbol: Callable[[int], Any] = dict(zip(sources, values, strict=True)).__getitem__
        if all(fold(guard, symbol, operator.call) for guard in guards):
            return True
        warn_once(
            f"the code that was compiled in the background for {function} does not fit some sizes: they run eagerly"
        )
        return False

    def run(*args: Any) -> Any:
        values = (args[index] if isinstance(args[index], int) else args[index].item() for index in sources.values())
        return (compiled if holds(*values) else eager)(*args)

    return run if guards else compiled


def _symbol_sources(program: Struct) -> dict[int, int]:
    """For each symbol the input that holds it: an integer, or for a float a 0-d tensor."""
    graph = program["graph"]
    holders = {value: index for index, value in enumerate(graph["inputs"])}
    for node in graph["nodes"]:
        if node["op"] == "method.item" and node["args"][0].get("value") in graph["inputs"]:
            holders[node["results"][0]] = holders[node["args"][0]["value"]]
    values = ((graph["types"][value].get("value"), index) for value, index in holders.items())
    return {expr[1]: index for expr, index in values if isinstance(expr, list) and expr[0] in ("symbol", "fsymbol")}
