"""One frame's conversation with the cache: it ends in a stored frame, or in a trace that is then stored."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Sequence
from typing import Any

import msgpack
from torch._dynamo.exc import Unsupported
from torch._dynamo.types import ConvertFrameReturn, GuardedCode, wrap_guarded_code
from torch._guards import CompileContext

from fxfarm import _runtime, reporting
from fxfarm.client import busy_gpus
from fxfarm.client.job import Job, without_collection
from fxfarm.dynamo import guards
from fxfarm.dynamo.labels import label_of_frame
from fxfarm.errors import Error, UnstorableError, with_type
from fxfarm.frames import compilers, graphs
from fxfarm.frames.loading import StoredFrame
from fxfarm.frames.record.observations import Difference, Frame
from fxfarm.ir import Struct, pack
from fxfarm.passes import selection
from fxfarm.reporting import log, warn_once

_NOTHING_ALIKE = "no process has traced this code"
_STORE_SECONDS = 10.0


def _essence(record: Struct) -> tuple[Any, ...]:
    """All that decides what a call does. The names of globals have numbers that each process chooses."""
    code = record.get("code", {})
    return record.get("strategy"), record["keys"], code.get("co_code"), code.get("constants")


class Lookup:
    def __init__(self, frame: Frame, job: Job, surroundings: guards.Surroundings, name: str | None) -> None:
        """The job has no graph, and stands for those that the frame may have."""
        self._frame, self._job, self._surroundings, self._name = frame, job, surroundings, name
        self._channel: _runtime.Job | None = None
        #: The last record that was checked, and how it differs.
        self._record = b""
        self._stored: StoredFrame | None = None
        self._difference: Difference | None = None
        self._done: Struct = {}
        #: Whether the farm waits for this client's trace.
        self._is_awaited = False
        #: The backend's jobs for this frame, each with the callable that it gave Dynamo.
        self.compiles: list[tuple[Job, Any]] = []
        #: Why it missed. Empty if nothing like it is stored.
        self.reason = ""
        self.obstacle: str | None = None

    def close(self) -> None:
        if self._channel:
            self._channel.close()
        self.compiles.clear()  # Their jobs refer to this, and such a cycle would keep the call's tensors alive.

    def search(self, fields: list[Struct], gpus: Sequence[str]) -> bool:
        """Whether the frame can be loaded. It does not keep the frame's lease while one of `gpus` is busy."""
        for seconds in (busy_gpus.WITHOUT_A_LEASE, 0):
            is_stored = self._search(fields)
            if not (self._is_awaited and busy_gpus.stay_busy(gpus, busy_gpus.WITH_A_LEASE)):
                return is_stored
            self.close()  # The next rank in the queue takes over.
            self._is_awaited, self._stored, self._difference = False, None, None
            busy_gpus.stay_busy(gpus, seconds)
        self.obstacle = busy_gpus.OBSTACLE
        return False

    def _search(self, fields: list[Struct]) -> bool:
        """A farm that fails here is left for the graph's own job to report."""
        job = self._job
        try:
            request = {"fields": fields, "compile": job.request_without_graph()}
            self._channel = channel = job.conversation.start("FrameRequest", request)
            while (received := job.conversation.receive(channel))[0] == "CheckFrame":
                channel.send("FrameChecked", pack(self._check(received[2]["record"])))
        except (_runtime.FarmError, Error) as error:
            self.reason = f"it could not be looked up: {error.args[-1]}"
            return False
        self._done, self._is_awaited = received[2], received[0] == "TraceFrame"
        self.reason = self._done.get("reason", "")
        if self._is_awaited and self._stored and not self._difference and job.settings["audit"]:
            self.reason = "the option audit is on"
        return self._done.get("cache") in ("hit", "joined")

    def _check(self, record: bytes) -> Struct:
        try:
            with without_collection():
                self._record, self._stored = record, StoredFrame(record, self._frame)
                difference = self._stored.first_difference(self._job.manifest)
                difference = difference or compilers.first_difference(self._stored.data, self._job)
        except Exception as error:
            log.debug("cannot check the frame", exc_info=True)
            self._stored, difference = None, Difference(f"checking it raised {type(error).__name__}", "", 0)
        self._difference = difference
        return {"difference": difference.words, "digest": difference.digest} if difference else {}

    def load(self, cache_entries: list[Any], on_guard_failure: Any) -> Any:
        """What Dynamo would have returned, or None if the frame must be traced after all."""
        assert self._stored
        try:
            with without_collection():
                result = self._load(self._stored, cache_entries, on_guard_failure)
                self._stored.repeat_effects()
        except Exception as error:
            log.debug("cannot load the frame", exc_info=True)
            self.reason = f"the stored frame could not be loaded: {with_type(error)}"
            return None
        return result

    def _load(self, stored: StoredFrame, cache_entries: list[Any], on_guard_failure: Any) -> Any:
        if stored.is_skipped:
            return stored.skip()
        frame, loaded = self._frame, []
        for answer, part in zip(self._done.get("graphs", ()), stored.data["graphs"], strict=True):
            label = label_of_frame(frame.code, frame.locals, part["model"], self._name)
            loaded.append(graphs.load(answer, part, stored.values, dataclasses.replace(self._job, function=label)))
        code = stored.install([compiled for compiled, _ in loaded])
        tree = stored.guards()
        if loaded:
            frame.globals[guards.ALIAS] = guards
            for path in guards.note_compile(frame.code, self._surroundings, self._job.manifest.test_for_later()):
                tree.guard_on_result(guards.ALIAS, path)
        manager = tree.finish(cache_entries, on_guard_failure)
        if not manager.check(frame.locals):
            raise Error(f"its guard fails: {manager.check_verbose(frame.locals).verbose_code_parts}")
        for _, report in loaded:
            report.seconds["total"] = (time.perf_counter() - self._job.start) / len(loaded)
            reporting.record(report)
        compile_id = CompileContext.current_compile_id()
        return wrap_guarded_code(GuardedCode(code, manager, compile_id, f"Torch-Compiled Region: {compile_id}"))

    def trace(self, run_dynamo: Callable[[], Any], may_skip: Callable[[], bool]) -> Any:
        """`may_skip` says whether Dynamo will answer the error that it has just raised by skipping the frame."""
        from fxfarm.frames.recording.assembly import Assembly
        from fxfarm.frames.recording.watch import Trace, watching

        trace = Trace() if self._is_awaited else None
        try:
            with watching(trace) if trace else contextlib.nullcontext():
                result = run_dynamo()
        except Unsupported as error:
            if trace and may_skip():
                strategy = error.frame_exec_strategy or ConvertFrameReturn().frame_exec_strategy
                self._store(lambda: Assembly(trace, self._frame, ()).of_skipped(strategy))
            raise
        else:
            if trace and result.guarded_code:
                self._store(lambda: Assembly(trace, self._frame, self.compiles).of_compiled(result.guarded_code.code))
            elif trace:
                self._store(lambda: Assembly(trace, self._frame, ()).of_skipped(result.frame_exec_strategy))
            return result
        finally:
            self.give_up("the trace failed", is_reported=False)
            if trace:
                trace.events.clear()
            self._amend_reports()

    def give_up(self, obstacle: str, is_reported: bool = True) -> None:
        """Those who wait for this trace start their own at once."""
        if self._is_awaited:
            self.obstacle = obstacle if is_reported else None
            self._answer({"obstacle": obstacle})

    def _store(self, assemble: Callable[[], Struct]) -> None:
        if not self._is_awaited:
            return
        try:
            with without_collection():
                links = [self._link_of(job) for job, _ in self.compiles]
                record = assemble() | {"keys": [link["key"] for link in links]}
                self._refuse_changed_state()
                packed = msgpack.packb(record)
        except Exception as error:
            log.debug("cannot store the frame", exc_info=True)
            self.give_up(str(error) if isinstance(error, UnstorableError) else with_type(error))
            return
        if self._job.settings["audit"] and self._stored and not self._difference:
            self._audit(self._stored.data, msgpack.unpackb(packed))
        self._answer({"record": packed, "graphs": links})

    def _link_of(self, job: Job) -> Struct:
        answer = job.answer_of_farm or {}
        if answer.get("cache") == "bypass" or not answer.get("artifact_id"):
            raise UnstorableError("its graph is not cached")
        if answer.get("level", 1) != 1:
            raise UnstorableError("its graph calls Python that only a trace of the graph shows")
        if selection.digest_of(job.all_passes) != selection.digest_of(self._job.all_passes):
            raise UnstorableError("a pass changed while the frame was traced")
        if read := job.manifest.read_of_graph():
            raise UnstorableError(f"the pass {read.pass_name} reads the {read.what}")
        return {"key": answer["key"], "artifact": answer["artifact_id"]}

    def _refuse_changed_state(self) -> None:
        """A record has what is there after the trace. If tracing has changed that, no process would find it before."""
        if self._difference and self._difference.position < len(self._stored.data["expected"] if self._stored else ()):
            now = StoredFrame(self._record, self._frame).first_difference(self._job.manifest)
            if now is None or now.position > self._difference.position:
                raise UnstorableError(f"tracing itself changes what it reads ({self._difference.words})")

    def _audit(self, stored: Struct, fresh: Struct) -> None:
        if _essence(stored) != _essence(fresh):
            self.reason = "audit: the frame's code or graphs differ from the stored ones"
            warn_once(f"{self.reason}, for {self._job.function}. The fresh result is used. This is a fault of fxfarm")

    def _answer(self, traced: Struct) -> None:
        assert self._channel
        self._is_awaited = False
        with contextlib.suppress(_runtime.FarmError):
            self._channel.send("FrameTraced", pack(traced))
            self._channel.receive(timeout=_STORE_SECONDS)  # So that a process that starts after this call finds it.

    def _amend_reports(self) -> None:
        for job, _ in self.compiles:
            if job.report:
                why = f"the frame cannot be stored at level 0: {self.obstacle}" if self.obstacle else None
                reason = "; ".join(filter(None, (job.report.reason, why))) if job.report.cache != "bypass" else None
                traced_because = self.obstacle or self.reason or _NOTHING_ALIKE
                reporting.amend(job.report, traced_because=traced_because, reason=reason or job.report.reason)
