"""Runs a function in a fresh client process, for tests of what one process leaves to the next.

    keys = processes.run(compile_something, 3, env={"FXFARM_HOME": home})

The function is one at the top level of any file. Its result, or its exception, comes back by pickle. The process is
forked from a server that has imported PyTorch and warmed up Dynamo, which saves seconds each time, but has never
spoken to a farm.
"""

import contextlib
import importlib.util
import multiprocessing
import os
import pickle
import sys
import traceback
from pathlib import Path
from unittest import mock

TESTS = Path(__file__).parent.parent
TIMEOUT = 300

#: Its `Event` and `Barrier` may be passed as arguments.
forked = multiprocessing.get_context("forkserver")
forked.set_forkserver_preload(["support.warm_up"])
_spawned = multiprocessing.get_context("spawn")


class Process:
    """Starts at once, with this process's environment plus `env`. As a context manager it is killed at the end.

    `new_interpreter` starts Python anew, for what is fixed at start-up, such as PYTHONHASHSEED.
    """

    def __init__(self, function, *args, env=None, new_interpreter=False, **kwargs):
        context = _spawned if new_interpreter else forked
        environment = os.environ | {name: str(value) for name, value in (env or {}).items()}
        self._results, sender = context.Pipe(duplex=False)
        call = (function.__globals__["__file__"], function.__name__, args, kwargs)
        self._process = context.Process(target=_main, args=(call, environment, sender))
        at_start = environment if new_interpreter else os.environ
        path = os.pathsep.join(filter(None, (str(TESTS), at_start.get("PYTHONPATH"))))
        with mock.patch.dict(os.environ, {**at_start, "PYTHONPATH": path}), sender:
            self._process.start()
        self.pid = self._process.pid

    def result(self):
        """Waits for the process to end, and returns what the function returned or raises what it raised."""
        with self:
            if not self._results.poll(TIMEOUT):
                raise TimeoutError(f"process {self.pid} gave no result in {TIMEOUT} s")
            try:
                value, error = pickle.loads(self._results.recv_bytes())
            except EOFError:
                self._process.join()
                raise ChildProcessError(f"process {self.pid} died with code {self._process.exitcode}") from None
            self._process.join(TIMEOUT)
        if error is not None:
            raise error
        return value

    def kill(self):
        self._process.kill()
        self._process.join()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()


def run(function, *args, **kwargs):
    """Takes what `Process` takes, and returns the function's result."""
    return Process(function, *args, **kwargs).result()


def _main(call, environment, results):
    os.environ.clear()
    os.environ.update(environment)
    file, name, args, kwargs = call
    try:
        outcome = pickle.dumps((getattr(_load(file), name)(*args, **kwargs), None))
    except BaseException as error:
        outcome = pickle.dumps((None, _portable(error)))
    results.send_bytes(outcome)


def _load(file):
    """By its path, since pytest imports test files under names that only it can resolve."""
    if (path := Path(file)).parent == TESTS / "support":
        return importlib.import_module(f"support.{path.stem}")
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _portable(error):
    """The exception with its traceback as a note, or a stand-in if pickle cannot carry it."""
    text = "".join(traceback.format_exception(error))
    copy = RuntimeError(f"{type(error).__name__}: {error}")
    with contextlib.suppress(Exception):
        if type(error).__module__ == "builtins" or type(error).__module__.startswith("fxfarm"):
            copy = pickle.loads(pickle.dumps(error))
    copy.add_note(f"In the child process:\n{text}")
    return copy
