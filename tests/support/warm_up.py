"""Imported by the fork server of `processes`, so that its children skip what a first compile imports and tabulates."""

import gc

import fxfarm.backend
import fxfarm.tracing  # noqa: F401
import pytest  # noqa: F401  (test files import it)
import torch

# Too small to start threads, which a fork would lose.
torch.compile(lambda x: x.sin() + 1, backend="aot_eager")(torch.ones(2, requires_grad=True))
torch.compiler.reset()
gc.freeze()
