"""One of AOTAutograd's forward, backward or inference graphs, as a program without gradients."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_leaves

from fxfarm.errors import UnsupportedError
from fxfarm.ir import Struct
from fxfarm.ir.symbols import SYMBOLIC, SymbolTable, is_ragged
from fxfarm.ir.values import encode_type, storage_of
from fxfarm.tracing.graph import encode_graph


class TracedProgram:
    """It edits the graph."""

    def __init__(self, gm: GraphModule, symbols: SymbolTable, parameters: Sequence[int]) -> None:
        self._symbols, graph = symbols, gm.graph
        given, results = graph.find_nodes(op="placeholder"), list(graph.output_node().args[0])
        #: The positions of the arguments that the program takes. A mesh or a ragged size only passes through.
        self._taken = [position for position, node in enumerate(given) if _is_data(node.meta.get("val"))]
        self._inputs = [given[position] for position in self._taken]
        new_values = self._take_writes(gm, results)
        #: For each result that is an argument itself, the position of that.
        self._passed = {at: given.index(each) for at, each in enumerate(results) if _is_input(each)}
        results = [None if _is_input(each) else each for each in results]

        for node in self._inputs:  # Symbols are numbered by their first appearance in the inputs.
            encode_type(node.meta["val"], symbols, root=node.meta["val"])
        firsts: dict[Node, int] = {}
        outputs = [self._output(each, position, firsts) for position, each in enumerate(results)]
        fresh = [None if "alias" in output else each for each, output in zip(results, outputs, strict=True)]
        graph.output_node().args = ((*new_values.values(), *fresh),)
        for node in set(given) - set(self._inputs):
            if node.users:
                raise UnsupportedError(f"an op takes a {type(node.meta.get('val')).__name__}, which is not plain data")
            graph.erase_node(node)
        mutations = [{"input": each, "bumps_version": False} for each in new_values]  # AOTAutograd counts the writes.
        self.input_states = [{"is_parameter": position in parameters} for position in self._taken]
        self.encoded: Struct = {
            "level": "joint",
            "convention": {"mutations": mutations, "outputs": outputs},
            "graph": encode_graph(gm, symbols),
            "symbols": symbols.export_symbols(),
            "guards": symbols.export_guards(),
        }

    def boxed(self, run: Callable[..., Any]) -> Callable[[list[Any]], list[Any]]:
        """The program's code, as AOTAutograd calls that of the graph."""
        taken, passed = self._taken, self._passed.items()

        def call(args: list[Any]) -> list[Any]:
            results = list(run(*map(args.__getitem__, taken)))
            for result, argument in passed:
                results[result] = args[argument]
            args.clear()
            return results

        call._boxed_call = True  # type: ignore[attr-defined]
        return call

    def _take_writes(self, gm: GraphModule, results: list[Any]) -> dict[int, Node]:
        """The graph ends in a copy to each input that it writes to. The IR has those in its convention."""
        new_values = {}
        for write in gm.graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default):
            written, new = write.args[:2]
            if written not in self._inputs:
                raise UnsupportedError("the traced graph writes to a tensor that is no input")
            write.target, write.meta["val"] = torch.ops.aten.copy.default, torch.empty_like(write.meta["val"])
            new_values[self._inputs.index(written)] = new if _type_of(new) == _type_of(written) else write
            results[:] = [written if each is write else each for each in results]
        return new_values

    def _output(self, result: Any, position: int, firsts: dict[Node, int]) -> Struct:
        value = result.meta.get("val") if isinstance(result, Node) else None
        if not isinstance(value, torch.Tensor):
            return {}
        if firsts.setdefault(result, position) != position:
            return {"alias": "is_output", "base": firsts[result]}
        if (base := _viewed_input(result)) is None:
            return {}
        layout = encode_type(value, self._symbols, root=base.meta["val"])
        view = {"alias": "view_of_input", "base": self._inputs.index(base), "layout": layout}
        return view | {"conj": value.is_conj(), "neg": value.is_neg()}


def _is_input(result: Any) -> bool:
    return isinstance(result, Node) and result.op == "placeholder"


def _is_data(value: Any) -> bool:
    return isinstance(value, (torch.Tensor, int, float, *SYMBOLIC)) and not is_ragged(value)


def _type_of(node: Node) -> str:
    return f"{node.meta['val'].dtype} {node.meta['val'].shape}"


def _viewed_input(node: Node) -> Node | None:
    """By the way to it, since inputs that share a storage in the trace need not in a later call."""
    storage = storage_of(node.meta["val"])
    viewed: Node | None = node if storage else None
    while viewed is not None and viewed.op != "placeholder":
        operands = ((each, tree_leaves(each.meta.get("val"))) for each in viewed.all_input_nodes)
        viewed = next((each for each, values in operands if storage in map(storage_of, values)), None)
    return viewed
