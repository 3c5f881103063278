"""Graphs that are derived from one of Dynamo's: gradients of higher order, and transforms of `torch.func`."""
