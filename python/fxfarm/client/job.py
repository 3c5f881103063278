"""One compile's conversation with a farm. docs/internals/protocol.md gives the messages and their order."""

import contextlib
import functools
import gc
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import msgpack

from fxfarm import _runtime
from fxfarm.capture.dynamo_graph import DynamoGraph
from fxfarm.capture.gpus import target_of
from fxfarm.capture.graph import Capture, gpu_of
from fxfarm.capture.identity import client_build, torch_build
from fxfarm.capture.names import input_names
from fxfarm.capture.prepare import inline_constants
from fxfarm.capture.state import ambient_state, thaw_unwatched
from fxfarm.client.conversation import Conversation, client_name
from fxfarm.client.options import Settings
from fxfarm.errors import Error, PassError, UnsupportedError, error_of_kind, failure_of
from fxfarm.ir import Struct, pack
from fxfarm.ir.symbols import SymbolTable
from fxfarm.passes.reads.manifest import Manifest
from fxfarm.passes.selection import Selected, pinning_changes_of, without
from fxfarm.reporting import Report

Answerer = Callable[[str, Struct], tuple[str, Struct]]


def guards_of(answer: Struct) -> list[Any]:
    """Those of the artifact in a `Compiled`. It skips the other fields, among which the plans are large."""
    unpacker = msgpack.Unpacker(max_buffer_size=len(answer["artifact"]))
    unpacker.feed(answer["artifact"])
    for _ in range(unpacker.read_map_header()):
        if unpacker.unpack() == "guards":
            return unpacker.unpack()
        unpacker.skip()
    return []


@contextlib.contextmanager
def without_collection() -> Iterator[None]:
    """A request is many small containers without cycles. They would set off a collection of all of Dynamo's heap."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@dataclass
class Job:
    dynamo_graph: DynamoGraph
    settings: Settings
    #: With those that `disable_passes` names.
    all_passes: list[Selected]
    #: The user's function, in words.
    function: str
    #: What `torch.compile` takes to come here again.
    backend: Callable[..., Any]
    #: By `time.perf_counter`.
    start: float
    #: Why level 0 missed, if something like the frame is stored there.
    traced_because: str = ""
    #: Why level 0 was not tried.
    not_looked_up_because: str | None = None
    #: Told as soon as it is known that no other process could skip Dynamo for this graph.
    on_obstacle: Callable[[str], None] = lambda _: None
    #: Made from the options, unless it is given.
    conversation: Conversation = None  # type: ignore[assignment]
    #: The client's `Span`s, in seconds from `start`.
    timeline: list[Struct] = field(default_factory=list)
    #: What the farm has asked, encoded and by stage.
    questions: dict[str, bytes] = field(default_factory=dict)
    #: What the client has answered: `PassesDone` by stage, `Traced`, and `Failed`.
    passes_done: dict[str, Struct] = field(default_factory=dict)
    traced: Struct | None = None
    own_failure: Struct | None = None
    #: How it has ended: the farm's `Compiled`, and the report.
    answer_of_farm: Struct | None = None
    report: Report | None = None
    #: Whether the code depends on where its inputs lie in memory.
    minds_placement: bool = False
    #: If Inductor has built the code: `CompileRequest.inductor`, the graph's devices, and why the farm has not.
    inductor_fields: dict[str, str] | None = None
    inductor_devices: list[str] = field(default_factory=list)
    went_to_inductor_because: str | None = None
    needs_autograd: bool = False

    def __post_init__(self) -> None:
        """The farm tells its timing only in `Compiled`, and this error must not depend on reaching it."""
        self.conversation = self.conversation or Conversation(self.settings, self.function)
        if self.settings["compiler"] == "native" and self.dynamo_graph.gm is not None:
            self.dynamo_graph.symbols.gpu = gpu_of(self.dynamo_graph.gm)
        wanted = self.settings["pre_grad_pass_timing"] or "default"
        self.pre_grad_timing, forbidden_by = _runtime.choose_timing(
            wanted, pack([each.identity for each in self.passes])
        )
        if forbidden_by is not None:
            raise PassError(
                f"pre_grad_pass_timing is 'late', but the pre-grad pass '{self.passes[forbidden_by].name}' has no "
                "UUID: give it one, or use 'early'"
            )

    @functools.cached_property
    def passes(self) -> list[Selected]:
        return without(self.all_passes, self.settings["disable_passes"] or ())

    @property
    def disabled_passes(self) -> list[Selected]:
        """A further job needs them too, or it would ask the farm to disable passes of those names."""
        return [each for each in self.all_passes if each.name in (self.settings["disable_passes"] or ())]

    @functools.cached_property
    def manifest(self) -> Manifest:
        return Manifest(self.passes)

    @property
    def farm_passes(self) -> list[str]:
        return [
            name for name in self.settings["farm_passes"] or () if name not in (self.settings["disable_passes"] or ())
        ]

    def passes_at(self, stage: str) -> list[Selected]:
        return [each for each in self.passes if each.stage == stage]

    @property
    def has_request(self) -> bool:
        return "request" in vars(self)

    @functools.cached_property
    def request(self) -> Struct:
        with self.timing("capture"), without_collection():
            program, state = self.dynamo_graph.encode()
            if self.settings["frozen"]:
                thaw_unwatched(state, self.dynamo_graph.inputs)
        return self._request_with(state) | {
            "program": program,
            "opaque": self.dynamo_graph.capture.opaque,
            "input_names": input_names(self.dynamo_graph.gm),
        }

    def request_for(self, program: Struct, state: Struct) -> Struct:
        """For a program that AOTAutograd has traced from the graph."""
        return self._request_with(state) | {"program": program, "opaque": None}

    def for_traced_graph(self, passes: list[Selected], symbols: SymbolTable) -> "Job":
        """A further job, which has yet to be given its request."""
        graph = replace(self.dynamo_graph, symbols=symbols)
        named = passes + self.disabled_passes
        job = Job(graph, self.settings, named, self.function, self.backend, self.start, timeline=self.timeline)
        job.conversation, job.manifest = self.conversation, self.manifest
        return job

    def ask_for_inductor(self, fields: dict[str, str]) -> None:
        self.request = self.request | {"inductor": fields}
        self.request["options"] = self.request["options"] | {"compiler": "inductor"}

    def request_without_graph(self) -> Struct:
        capture = Capture(self.dynamo_graph.symbols)
        state = ambient_state(capture)
        if capture.opaque:
            raise UnsupportedError(f"{capture.opaque} is set")
        return self._request_with(state) | {"client": client_name()}

    def _request_with(self, state: Struct) -> Struct:
        options = dict(self.settings.options)
        if disabled := options.get("disable_passes"):
            ours = {each.name for each in self.all_passes}
            options["disable_passes"] = [name for name in disabled if name not in ours]
        passes = [each.encode(self.dynamo_graph.gm) for each in self.passes]
        return self.platform() | {"state": state, "options": options, "passes": passes, "label": self.function}

    def platform(self) -> Struct:
        """The fields of a request that say what its code must run on."""
        return {
            "target": target_of(self.dynamo_graph.symbols.gpu),
            "torch_build": torch_build(),
            "client_build": client_build(),
            "artifact_version": _runtime.ARTIFACT_VERSION,
        }

    @contextlib.contextmanager
    def timing(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            seconds = time.perf_counter() - start
            self.timeline.append({"name": name, "where": "client", "start": start - self.start, "seconds": seconds})

    def run_and_guard(self) -> Struct:
        """`run`, and then makes Dynamo guard on all that the code assumes about sizes."""
        answer = self.run(self.answer)
        self.guard(answer)
        return answer

    def guard(self, answer: Struct) -> None:
        symbols = self.dynamo_graph.symbols
        if len(symbols) and not symbols.install_guards(guards_of(answer)):
            raise Error("the farm sent code whose guards fail for these sizes")

    def run(self, answer: Answerer) -> Struct:
        """Returns the farm's `Compiled`. Leaving in any other way, Ctrl-C too, cancels the job."""
        try:
            return self._converse(answer)
        except _runtime.FarmError as failure:
            raise error_of_kind(*failure.args) from None

    def _converse(self, answer: Answerer) -> Struct:
        request: Struct = self.request | {"client": client_name(), "traced_because": self.traced_because}
        if request["opaque"]:
            self.on_obstacle(f"only a trace of its graph shows what {request['opaque']} does")
        awaits_plan = "inductor" not in request
        # The file must hold the client's answers, which a plain hit does not ask for.
        if self.settings["request_dir"] and awaits_plan:
            request = request | {"options": request["options"] | {"audit": True}}
        with self.timing("request"), self.conversation.start("CompileRequest", request) as channel:
            while True:
                name, body, message = self.conversation.receive(channel, awaits_plan)
                if name == "Compiled":
                    return message
                if name != "CheckReads":
                    self.questions["frontend" if name == "Trace" else message.get("stage", "pre_grad")] = body
                try:
                    reply_name, reply = answer(name, message)
                except Error as error:
                    self.own_failure = failure_of(error)
                    channel.send("Failed", pack(self.own_failure))
                    raise
                channel.send(reply_name, pack(reply))

    def answer(self, name: str, message: Struct) -> tuple[str, Struct]:
        if name == "RunPasses":
            return "PassesDone", self.run_passes(message.get("stage", "pre_grad"), message.get("program"))
        if name == "Trace":
            return "Traced", self._trace(message.get("program"))
        if name == "CheckReads":
            digests = self.manifest.check(message.get("reads", ()), self.dynamo_graph.original or self.dynamo_graph.gm)
            return "ReadsChecked", {"digests": digests}
        raise Error(f"the farm sent a {name}, which has no place in a compile")

    # A hit needs none of the modules below, so they are imported late.

    def run_passes(self, stage: str, program: Struct | None = None) -> Struct:
        from fxfarm.passes.running import stages

        passes, is_late = self.passes_at(stage), self.pre_grad_timing == "late"
        if program is not None:
            done = stages.run_on_program(passes, program, self.dynamo_graph, self.manifest)
        elif stage in self.passes_done:  # They edit the one graph that the client holds.
            done = self.passes_done[stage]
        else:
            done = stages.run_pre_grad(passes, self.dynamo_graph, self.manifest, late=is_late)
        # The graph that early passes leave is in the key. But they may also hand what they read to later passes.
        is_keyed = not is_late and passes == self.passes and stage == "pre_grad"
        self.passes_done[stage] = done | {"manifest": {} if is_keyed else self.manifest.encode()}
        return self.passes_done[stage]

    def run_pre_grad_alone(self) -> None:
        """If the farm has not asked for them. The graph then need not fit the IR."""
        from fxfarm.passes.running import stages

        if (passes := self.passes_at("pre_grad")) and self.dynamo_graph.original is None:
            self.passes_done["pre_grad"] = stages.run_pre_grad(passes, self.dynamo_graph, self.manifest, for_farm=False)

    def _trace(self, program: Struct | None) -> Struct:
        from fxfarm import tracing
        from fxfarm.passes.running.decoding import decode_dynamo_graph

        dynamo_graph = self.dynamo_graph
        gm = dynamo_graph.gm if program is None else decode_dynamo_graph(program, dynamo_graph)
        inline_constants(gm)
        inserters = self._inserters_of_python()
        with pinning_changes_of(self.passes_at("pre_grad")), contextlib.ExitStack() as stack:
            if inserters:
                stack.enter_context(self.manifest.recording(inserters[-1]))
            self.traced = {"program": tracing.trace(gm, dynamo_graph.inputs, dynamo_graph.symbols)}
        if inserters:
            self.traced["manifest"] = self.manifest.encode()
        return self.traced

    def _inserters_of_python(self) -> list[Selected]:
        """The pre-grad passes whose functions and custom ops run in the trace, although no later level keys that."""
        capture, runs = self.dynamo_graph.capture, self.passes_done.get("pre_grad", {}).get("runs", ())
        if capture.opaque or not any(target.opaque for target in capture.targets.values()):
            return []
        return [each for each, run in zip(self.passes_at("pre_grad"), runs, strict=True) if run["changed"]]
