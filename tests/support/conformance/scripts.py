"""What the scripts that run whole suites share."""

import contextlib
import gc
import os
from pathlib import Path

import torch._dynamo.guards
import torch._dynamo.symbolic_convert
from support.conformance import device
from support.farm import own_embedded_farm

#: Python's own threshold is 700 objects, which has it walk most of a compile's objects several times.
OBJECTS_A_COLLECTION = 100_000
#: 1 MiB, which is far more than the frames of a compile take.
STACK_WORDS = 1 << 17


def add_farm_arguments(parser):
    parser.add_argument(
        "--requests", default=os.environ.get("FXFARM_REQUEST_DIR", ""), metavar="DIR", help="the option `request_dir`"
    )
    parser.add_argument(
        "--home", type=Path, help="the FXFARM_HOME of a farm that the caller stops; by default a new one"
    )


@contextlib.contextmanager
def farm_of(args, tracer):
    """Compiles are `strict`. Yields a folder that is removed afterwards."""
    with own_embedded_farm(FXFARM_TRACER=tracer, FXFARM_REQUEST_DIR=args.requests, **device.VARIABLES) as home:
        os.environ["FXFARM_HOME"] = str(args.home or home)
        try:
            yield home
        finally:
            os.environ["FXFARM_HOME"] = str(home)


def cheapen_compiles():
    """To be called after the imports. It changes nothing in what is traced or checked."""
    # Only to log how long the guards take, Dynamo flushes the CPU's caches after each compile.
    torch._dynamo.guards.profile_guard_manager = lambda *_: 0
    # For another line of its log, it tokenizes each source file that it enters.
    torch._dynamo.symbolic_convert.get_funcname = lambda *_: None
    torch._dynamo.config.run_gc_after_compile = False
    gc.freeze()
    gc.set_threshold(OBJECTS_A_COLLECTION)


def with_large_stack(function):
    """CPython maps and unmaps 16 KiB whenever a call crosses the end of a piece of its stack, as Dynamo's often do.

    One large frame makes it allocate a piece of twice that size, which then holds all deeper frames.
    """
    function.__code__ = function.__code__.replace(co_stacksize=STACK_WORDS)
    return function
