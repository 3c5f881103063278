"""One job with the farm: the code is loaded from the cache, or else built here and stored."""

import contextlib
from collections.abc import Sequence
from typing import Generic, TypeVar

from fxfarm.client import busy_gpus, pieces
from fxfarm.client.job import Job
from fxfarm.errors import Error, PassError, UsageError, with_type
from fxfarm.ir import Struct
from fxfarm.reporting import log

Code = TypeVar("Code")
#: After so many entries that it cannot load, a client compiles for itself.
_LOADS = 2


class _BusyGpuError(Exception):
    """It ends the job, and so its lease."""


class Sharing(Generic[Code]):
    """The job's request is for Inductor."""

    def __init__(self, job: Job, devices: Sequence[str]) -> None:
        self.job, self._devices = job, devices
        self._built: Code | None = None
        self._failure: Exception | None = None

    def build(self) -> Code:
        raise NotImplementedError

    def pack(self) -> bytes:
        """After `build`."""
        raise NotImplementedError

    def passes_done(self) -> Struct:
        raise NotImplementedError

    def load(self, code: bytes) -> Code:
        raise NotImplementedError

    def describe_unpackable(self, cause: str) -> Struct:
        """The part of a `PassesDone` that says so."""
        return {"manifest": {"incomplete": f"Inductor's code cannot be saved ({cause})"}}

    def obtain(self) -> tuple[Code | None, Struct]:
        """With the farm's `Compiled`. There is no code if that has `declined`."""
        job, reason = self.job, ""
        for _ in range(_LOADS):
            try:
                answer = self._run_job()
            except (PassError, UsageError):
                raise
            except Error as error:
                if job.settings["strict"] and not self._failure:
                    raise
                reason = f"the farm cannot share it: {error}"
                break
            if self._failure:
                raise self._failure
            if self._built is not None or answer.get("declined"):
                return self._built, answer
            try:
                with job.timing("load"):
                    code = self.load(pieces.fetch(job.conversation, answer["artifact"]))
            except Exception as error:
                log.debug("cannot load Inductor's code", exc_info=True)
                job.request["unusable"] = answer["artifact_id"]
                reason = f"the stored code cannot be loaded: {with_type(error)}"
                continue
            job.guard(answer)
            return code, answer
        return self.unshared(reason)

    def _run_job(self) -> Struct:
        """A hit does not wait for the GPU, and no lease is held through a build that might."""
        with contextlib.suppress(_BusyGpuError):
            return self.job.run(self._answer)
        self.job.on_obstacle(busy_gpus.OBSTACLE)  # The frame has a lease too.
        busy_gpus.stay_busy(self._devices, busy_gpus.WITHOUT_A_LEASE)
        with contextlib.suppress(_BusyGpuError):
            return self.job.run(self._answer)
        try:
            with self.job.timing("inductor"):
                self._build_once()
        except Exception as error:
            self._failure = error
            raise
        return self.job.run(self._answer)  # To store it.

    def unshared(self, reason: str) -> tuple[Code, Struct]:
        with self.job.timing("inductor"):
            code = self._build_once()
        return code, {"cache": "bypass", "reason": reason, "passes": self.passes_done()["runs"]}

    def _build_once(self) -> Code:
        if self._failure:
            raise self._failure
        if self._built is None:
            self._built = self.build()
        return self._built

    def _answer(self, name: str, message: Struct) -> tuple[str, Struct]:
        if name != "Build":
            return self.job.answer(name, message)
        if (
            self._built is None
            and message.get("is_kept")
            and busy_gpus.stay_busy(self._devices, busy_gpus.WITH_A_LEASE)
        ):
            raise _BusyGpuError
        try:
            self._build_once()
        except (PassError, UsageError):
            raise
        except Exception as error:
            self._failure = error  # It may be this machine's fault, so it is no verdict.
            if "unusable" in self.job.request or self.job.settings["audit"]:
                raise Error("Inductor failed") from None  # An answer would replace code that others may still load.
            # The waiters then try side by side, and not in turn.
            return "Built", {"passes": {"manifest": {"incomplete": "Inductor failed"}}}
        done = self.passes_done()
        if not message.get("is_kept") or done["manifest"]["incomplete"]:
            return "Built", {"passes": done}
        try:
            code = self.pack()
        except Exception as error:
            log.debug("cannot pack Inductor's code", exc_info=True)
            return "Built", {"passes": done | self.describe_unpackable(with_type(error))}
        try:
            stored = pieces.store(self.job.conversation, code, self.job.dynamo_graph.symbols.export_guards())
        except Error as error:
            return "Built", {"passes": done | {"manifest": {"incomplete": f"Inductor's code was not stored: {error}"}}}
        return "Built", stored | {"passes": done}
