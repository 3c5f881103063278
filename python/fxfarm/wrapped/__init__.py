"""Graphs that AOTAutograd traces in the client and wraps at run time, while a compiler builds what it has traced."""
