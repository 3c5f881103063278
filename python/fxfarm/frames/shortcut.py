"""Spares the calls of a large model most of Dynamo's guards, while its modules stay as they are.

Those guards visit thousands of objects, which the last call's weights have pushed out of the caches. The shortcut can
only say that they pass. Whatever it does not vouch for, Dynamo's own tree decides.
"""

import weakref
from typing import Any

import torch
from torch._C._dynamo.guards import RootGuardManager

from fxfarm.errors import with_type
from fxfarm.frames import settled
from fxfarm.reporting import log

#: The bytecode fetches each of the graph's inputs. With under 150 or so, a shortcut would save nothing.
_LEAST_BYTECODE = 4096
#: Finding a shortcut costs what it saves in about so many calls.
_CALLS_THAT_REPAY = 64
_FIRST_PATIENCE = 2
#: Dynamo may drop a frame's guards while they run, when the collector frees a guarded object. These must outlive that.
_roots: list[RootGuardManager] = []


def attach(guarded_code: Any) -> None:
    """Call it before Dynamo caches the code."""
    if not guarded_code or len(guarded_code.code.co_code) < _LEAST_BYTECODE:
        return
    guards = guarded_code.guard_manager
    guards.fxfarm_shortcut = Shortcut(guards)
    shortcut = weakref.proxy(guards.fxfarm_shortcut)
    guards.root = RootGuardManager()
    guards.root.add_lambda_guard(lambda scope: shortcut.check(scope), ["Dynamo's guards"], None)
    _roots.append(guards.root)


class Shortcut:
    """The root that calls it lets one thread in at a time."""

    def __init__(self, guards: Any) -> None:
        self._guards, self._whole = weakref.ref(guards), guards.root
        self._rest: Any = None
        self._keys_of_rest = self._keys_of_whole = _dispatch_keys()
        self._patience, self._passes_of_whole = _FIRST_PATIENCE, 0
        self.passes = 0

    def check(self, scope: dict[str, Any]) -> bool:
        keys = _dispatch_keys()
        # The guards on tensors in a copy of the tree take the thread's keys from the last run of the original.
        if self._rest and keys == self._keys_of_rest == self._keys_of_whole and self._rest.check(scope):
            self.passes += 1
            self._passes_of_whole = 0
            return True
        if guards := self._guards():
            guards.root = self._whole  # The cache has its root by now. This one explains a recompile.
        self._keys_of_whole = keys
        if not self._whole.check(scope):
            return False
        self._passes_of_whole += 1
        if self._passes_of_whole >= self._patience:
            self._renew(scope)
        return True

    def _renew(self, scope: dict[str, Any]) -> None:
        self._patience = _FIRST_PATIENCE if self.passes >= _CALLS_THAT_REPAY else 4 * self._patience
        self._passes_of_whole = self.passes = 0
        self._rest = None
        try:
            rest = settled.rest_of(self._whole, scope)
        except Exception as error:  # Dynamo would take it for a guard that fails, and compile again.
            log.debug("fxfarm: the guards have no shortcut: %s", with_type(error))
            return
        if self._whole.check(scope):  # Another thread may have changed a module before its snapshot.
            self._rest, self._keys_of_rest = rest, self._keys_of_whole


def _dispatch_keys() -> tuple[Any, Any]:
    return torch._C._dispatch_tls_local_include_set(), torch._C._dispatch_tls_local_exclude_set()
