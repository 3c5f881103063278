"""A graph of compiled autograd takes all its tensors in one list."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from torch._dynamo.source import GetItemSource
from torch.fx import Graph, GraphModule, Node

from fxfarm.capture.graph import example_value


def _is_list(node: Node) -> bool:
    is_taken_apart = all(user.target is operator.getitem and type(user.args[1]) is int for user in node.users)
    return isinstance(example_value(node), list | tuple) and is_taken_apart


def takes_lists(gm: GraphModule) -> bool:
    return any(map(_is_list, gm.graph.find_nodes(op="placeholder")))


def compile_flat(
    compile_graph: Callable[[GraphModule, list[Any]], Callable[..., Any]], gm: GraphModule, inputs: Sequence[Any]
) -> Callable[..., Any]:
    """Compiles a graph that has an input for each item that is read."""
    graph, copies = Graph(), dict[Node, Any]()
    #: For each new input, the position of an old one, and that of an item.
    paths: list[tuple[int, int | None]] = []
    placeholders = gm.graph.find_nodes(op="placeholder")
    for position, node in enumerate(placeholders):
        source = getattr(node, "_dynamo_source", None)
        if not _is_list(node):
            copies[node] = graph.node_copy(node)
            copies[node]._dynamo_source = source
            paths.append((position, None))
            continue
        copies[node], items = None, dict[int, Node]()
        for user in node.users:
            if (index := user.args[1]) not in items:
                items[index] = item = graph.placeholder(f"{node.name}_{index}")
                item.meta["example_value"] = example_value(node)[index]
                item._dynamo_source = source and GetItemSource(source, index)
                paths.append((position, index))
            copies[user] = items[index]
    graph.output(graph.graph_copy(gm.graph, copies))
    emptied = [position for position, node in enumerate(placeholders) if node.meta.get("steal_arg")]

    def flatten(args: Sequence[Any]) -> list[Any]:
        return [args[position] if index is None else args[position][index] for position, index in paths]

    compiled = compile_graph(GraphModule(gm, graph), flatten(inputs))

    def run(*args: Any) -> Any:
        flat = flatten(args)
        for position in emptied:  # Dynamo counts on that, and has taken out what it needs afterwards.
            args[position].clear()
        return compiled(*flat)

    return run
