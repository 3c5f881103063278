"""The messages of one job. If a shared farm cannot be used, the job moves to the embedded one."""

import os

import msgpack

from fxfarm import _runtime
from fxfarm.client import farms
from fxfarm.client.options import Settings
from fxfarm.errors import RefusedError, error_of_kind
from fxfarm.ir import Struct, pack
from fxfarm.reporting import log, warn_once

#: After this many seconds without a message a compile says what it waits for, and then at twice the interval each time.
PATIENCE = 5.0


def client_name() -> str:
    return f"{os.uname().nodename}:{os.getpid()}"


class Conversation:
    def __init__(self, settings: Settings, function: str) -> None:
        self._settings, self._function = settings, function
        #: Why it went to the embedded farm, although the options name another.
        self.moved_because: str | None = None

    @property
    def is_remote(self) -> bool:
        return bool(self._settings["url"]) and not self.moved_because

    def start(self, name: str, request: Struct) -> _runtime.Job:
        farm = farms.remote(self._settings) if self.is_remote else farms.embedded(self._settings)
        return farm.start(name, pack(request))

    def ask(self, name: str, request: Struct) -> Struct:
        """For one message and its answer, on the farm that the job is on."""
        try:
            with self.start(name, request) as channel:
                return msgpack.unpackb(self._wait(channel)[1])
        except _runtime.FarmError as failure:
            raise error_of_kind(*failure.args) from None

    def receive(self, channel: _runtime.Job, awaits_plan: bool = False) -> tuple[str, bytes, Struct]:
        try:
            name, body = self._wait(channel)
            log.debug("received %s, %d bytes", name, len(body))
            message = msgpack.unpackb(body)
            # Loading checks it too, but by then the job cannot move.
            if name == "Compiled" and awaits_plan and self.is_remote:
                _runtime.check_artifact(message.get("artifact", b""))
            return name, body, message
        except (_runtime.FarmError, RefusedError) as error:
            kind, cause = (error.kind, str(error)) if isinstance(error, RefusedError) else error.args
            if kind not in ("unavailable", "refused") or not self.is_remote or self._settings["strict"]:
                raise
        urls = ", ".join(self._settings["url"])
        self.moved_because = f"the farm at {urls} cannot be used: {cause}"
        warn_once(f"{self.moved_because}; compiling on this machine instead", topic=f"{kind} {urls}")
        channel.move_to(farms.embedded(self._settings))
        return self.receive(channel, awaits_plan)

    def _wait(self, channel: _runtime.Job) -> tuple[str, bytes]:
        waited = 0.0
        while (message := channel.receive(timeout=waited or PATIENCE)) is None:
            waited += waited or PATIENCE
            what = channel.waiting_for or "the farm to answer"
            log.warning("fxfarm: the compile of %s has waited %.0f s, now for %s", self._function, waited, what)
        return message
