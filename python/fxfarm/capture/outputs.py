"""How AOTAutograd sorts a graph's outputs. A hit needs this, and none of the tracer."""

from torch._functorch._aot_autograd.schemas import OutputType

#: The kinds of output that the graph gives itself, and that may have a tangent. The others are taken from their bases.
FRESH = (OutputType.non_alias, OutputType.unsafe_view_alias, OutputType.custom_function_view)
