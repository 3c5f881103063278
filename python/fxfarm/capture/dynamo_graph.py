"""The graph of one compile, as the client holds it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch._guards import TracingContext, detect_fake_mode
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx import GraphModule
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from fxfarm import hinting
from fxfarm.capture import drawn_floats, prepare
from fxfarm.capture.graph import Capture, encode_graph, example_value
from fxfarm.capture.state import encode_state
from fxfarm.capture.writes import refuse_mistraced_writes
from fxfarm.ir import Struct
from fxfarm.ir.symbols import SymbolTable


@dataclass
class DynamoGraph:
    gm: GraphModule
    #: The arguments of the call that caused the compile, and then `weights`.
    inputs: list[Any]
    #: Tensors that the graph held as attributes, and now takes after the caller's arguments.
    weights: list[Any]
    fake_mode: Any
    symbols: SymbolTable
    #: `gm` before the pre-grad passes, if they have run.
    original: GraphModule | None = None
    #: As in `Capture`.
    takes_any_device: bool = False
    #: Whether `refuse_if_mistraced` has passed `gm` since a pass last edited it.
    is_checked: bool = False
    #: Of the latest `encode`.
    capture: Capture = field(init=False)

    @classmethod
    def of(cls, gm: GraphModule, inputs: Sequence[Any]) -> "DynamoGraph":
        prepare.inline_repeated_regions(gm)
        prepare.settle_hints(gm, hinting.ambient_hints())
        gm, weights = prepare.lift_weights(gm)
        values = [example_value(node) for node in gm.graph.find_nodes(op="placeholder")]
        context = TracingContext.try_get()
        fake_mode = context.fake_mode if context else detect_fake_mode(values) or FakeTensorMode(shape_env=ShapeEnv())
        dynamo_graph = cls(gm, [*inputs, *weights], weights, fake_mode, SymbolTable(fake_mode.shape_env))
        if any(example_value(node, ...) is ... for node in gm.graph.find_nodes(op="placeholder")):
            dynamo_graph._add_example_values()
        prepare.specialize_module_floats(gm)
        return dynamo_graph

    @classmethod
    def without_values(cls, gm: GraphModule | None, gpu: torch.device | None = None) -> "DynamoGraph":
        """For a frame that Dynamo has not traced here."""
        return cls(gm, [], [], None, SymbolTable(None, gpu))

    def _add_example_values(self) -> None:
        """For a graph that did not come straight from Dynamo."""
        from fxfarm.capture.fakes import run_on_fakes  # Late, since a hit does not need it.

        for node, value in zip(self.gm.graph.find_nodes(op="placeholder"), self.inputs, strict=True):
            is_real = isinstance(value, torch.Tensor) and not hasattr(value, "fake_mode")
            node.meta["example_value"] = self.fake_mode.from_tensor(value, static_shapes=True) if is_real else value
        run_on_fakes(self.gm, self.fake_mode)

    def refuse_if_mistraced(self) -> None:
        self.is_checked = False
        refuse_mistraced_writes(self.gm)
        drawn_floats.refuse_if_too_narrow(self.gm)
        self.is_checked = True

    def encode(self, is_covered: Callable[[Any], bool] | None = None) -> tuple[Struct, Struct]:
        """The `Program` at Dynamo's level, and the `CallState`."""
        self.capture = Capture(self.symbols, is_covered, self.takes_any_device)
        if hasattr(self.gm, "saved_tensors_hooks_pack_0"):
            self.capture.note_opaque("saved-tensor hooks")
        self.refuse_if_mistraced()
        graph = encode_graph(self.gm, self.capture)
        state = encode_state(self.gm.graph.find_nodes(op="placeholder"), self.inputs, self.capture)
        guards = self.symbols.export_guards()
        return {"level": "dynamo", "symbols": self.symbols.export_symbols(), "guards": guards, "graph": graph}, state
