"""Inductor's compiles, done once under the farm's lease and shared through its cache."""
