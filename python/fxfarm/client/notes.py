"""Small results that come after a compile, in entries of the kind that Inductor's code has.

They are asked for while the program runs. So no lease is held while one is worked out, and every wait is short.
"""

import time

import msgpack

from fxfarm.client import pieces
from fxfarm.client.conversation import client_name
from fxfarm.client.job import Job
from fxfarm.errors import Error, with_type
from fxfarm.ir import Struct, pack
from fxfarm.reporting import log

#: After this many seconds without an answer, the farm is asked for no more of a graph's notes.
PATIENCE = 5.0
#: The farm explains a miss by an entry with the same ops or input sizes. No graph has these.
_GRAPH = {"types": [{"sizes": [0] * 7, "strides": [0] * 7}], "inputs": [0], "nodes": [{"op": "fxfarm.note"}]}


class Notes:
    """Those of one graph. It keeps nothing of the job's graph or tensors, and raises no error of the farm."""

    def __init__(self, job: Job) -> None:
        self._conversation, self._settings, self._function = job.conversation, job.settings, job.function
        self._request = job.platform()
        self._has_given_up = False

    def find(self, what: str, fields: dict[str, str]) -> tuple[str, bytes] | None:
        """Gives the entry's id and its content. `what` is for people, and `fields` for the key."""
        if self._settings["audit"]:
            return None
        answer = self._ask(what, {"inductor": fields}, {"cache": "read_only"}, built={})
        if not answer.get("artifact"):
            return None
        return answer["artifact_id"], pieces.fetch(self._conversation, answer["artifact"])

    def keep(self, what: str, fields: dict[str, str], content: bytes, unusable: str = "") -> None:
        """An entry that is there stays, unless it has the id `unusable`. The content must fit into one piece."""
        if self._settings["cache"] != "read_only":
            request = {"inductor": fields, "unusable": unusable}
            self._ask(what, request, {}, pieces.store(self._conversation, content, []))

    def _ask(self, what: str, request: Struct, options: Struct, built: Struct) -> Struct:
        """Gives the farm's `Compiled`, or nothing. `built` is the answer to a miss."""
        if self._has_given_up:
            return {}
        request = self._request | request | {"label": f"{what} in {self._function}", "client": client_name()}
        request |= {"program": {"level": "dynamo", "graph": _GRAPH}, "state": {"inputs": [{}]}}
        request["options"] = options | {"compiler": "inductor", "cache_tag": self._settings["cache_tag"] or ""}
        deadline = time.monotonic() + PATIENCE
        try:
            with self._conversation.start("CompileRequest", request) as channel:
                while message := channel.receive(timeout=deadline - time.monotonic()):
                    if message[0] == "Compiled":
                        return msgpack.unpackb(message[1])
                    channel.send("Built", pack(built))
            raise Error(f"no answer in {PATIENCE:g} s")
        except Exception as error:
            self._has_given_up = True
            log.warning("fxfarm: the %s in %s is not shared: %s", what, self._function, with_type(error))
            return {}
