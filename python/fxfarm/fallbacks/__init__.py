"""What runs a graph, or a call, that the farm's code does not."""
