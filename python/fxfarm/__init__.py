"""A compile farm for torch.compile: `torch.compile(model, backend="fxfarm")`."""

from fxfarm.client import torch_check as _torch_check  # noqa: F401  (before anything loads the extension)

# isort: split
from fxfarm import backend as _backend  # noqa: F401  (a file from `aot_compile` imports only the package)
from fxfarm.capture.identity import hash_files
from fxfarm.derived.replaying import keep_inputs
from fxfarm.dynamo import guards as _guards
from fxfarm.dynamo import hints as _hints
from fxfarm.errors import Error, FxfarmWarning, PassError, RefusedError, UnavailableError, UnsupportedError, UsageError
from fxfarm.exported import compile_exported
from fxfarm.hinting import hints
from fxfarm.ir import operators as _operators  # noqa: F401  (plans call them by name)
from fxfarm.passes.registry import PassHandle, register_pass
from fxfarm.reporting import PassRun, Report, reports

__all__ = [
    "Error",
    "FxfarmWarning",
    "PassError",
    "PassHandle",
    "PassRun",
    "RefusedError",
    "Report",
    "UnavailableError",
    "UnsupportedError",
    "UsageError",
    "compile_exported",
    "hash_files",
    "hints",
    "keep_inputs",
    "register_pass",
    "reports",
]

_guards.install()
_hints.install()
