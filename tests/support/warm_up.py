"""Imported by the fork server of `processes`, so that its children skip what a first compile imports and tabulates."""

import gc

import fxfarm.backend
import fxfarm.tracing  # noqa: F401
import pytest  # noqa: F401  (test files import it)
import torch

# Too small to start threads, and with no gradient: autograd refuses to run after a fork once it has started.
torch.compile(lambda x: x.sin() + 1, backend="aot_eager")(torch.ones(2))
torch.compiler.reset()
gc.freeze()
