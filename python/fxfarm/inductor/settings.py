"""How Inductor is set for a graph, and all that its code depends on beside the graph and PyTorch's state."""

import enum
import functools
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch
from torch._C._dynamo.guards import GlobalStateGuard
from torch._inductor import config, config_comms
from torch.utils._triton import has_triton_package

from fxfarm import releases
from fxfarm.capture.identity import hash_sources, short_digest
from fxfarm.client.options import Settings
from fxfarm.passes import inductor

_SOURCES = [f"_inductor/{folder}*.py" for folder in ("", "codegen/", "fx_passes/", "kernel/", "runtime/")]
#: They name places on this machine, or say only how a compile is run.
_NOT_KEYED = re.compile(
    r"_dir$|_path$|_home$|^aot_inductor|^cpp\.cxx$|^trace\.|^compile_threads$|^worker_|_(local|remote)_cache$"
    r"|^fx_graph_cache$|^force_disable_caches$|^pre_grad_pass_timing$"
)
#: With these, ranks talk while they compile. One that waited for a lease, or loaded, would leave the others hanging.
_NEED_ALL_RANKS = (
    "distributed_max_autotune_gemm",
    "aten_distributed_optimizations.enable_overlap_scheduling",
    "aten_distributed_optimizations.spmd_check",
    "comms.runtime_estimations_align_across_all_distributed_ranks",
)
#: With these, Inductor writes the rank into code that has collectives.
_READ_THE_RANK = ("bucket_all_gathers_fx", "aten_distributed_optimizations.allow_comms_decompositions")
_HIDDEN = "Python code"


class Setup:
    def __init__(self, settings: Settings, devices: Collection[str]) -> None:
        """`devices` are those of the graph, such as "cuda:0"."""
        self._settings, self.devices = settings, sorted(devices)
        #: What differs from `torch._inductor.config` for this graph.
        self.patches: dict[str, Any] = {}
        if set(devices) <= {"cpu"}:  # There it costs no time to draw eager's numbers.
            self.patches["fallback_random"] = True
        else:  # Otherwise an entry names files of the Triton cache that it was built in.
            self.patches |= releases.for_inductor(keep_static_cubin_raw=True)
        self.patches |= torch._inductor.list_mode_options(settings.mode or "default") | settings.for_inductor

    @functools.cached_property
    def _values(self) -> dict[str, Any]:
        values = {name: getattr(config, name) for name in config._config} | self.patches
        return values | {f"comms.{name}": getattr(config_comms, name) for name in config_comms._config}

    @functools.cached_property
    def fields(self) -> dict[str, str]:
        """`CompileRequest.inductor`."""
        keyed = (name for name in self._values if name not in inductor.SLOTS and not _NOT_KEYED.search(name))
        fields = {name: _text_of(self._values[name], config._config.get(name)) for name in keyed}
        fields |= {
            "mode": self._settings.mode or "default",
            "sources": _sources(),
            "Python": f"{sys.version_info.major}.{sys.version_info.minor}{sys.abiflags}",
            "C library": os.confstr("CS_GNU_LIBC_VERSION") or "",
            "Triton": __import__("triton").__version__ if has_triton_package() else "none",
            **_host_compiler(self._values["cpp.cxx"], self._values.get("cpp.march")),
            **{name: str(value) for name, value in json.loads(GlobalStateGuard().__getstate__()).items()},
            "CPU level": torch.backends.cpu.get_cpu_capability(),
            "ATEN_CPU_CAPABILITY": os.environ.get("ATEN_CPU_CAPABILITY", ""),
        }
        if any(self._values.get(name) not in (None, False, "none") for name in _READ_THE_RANK):
            fields["rank"] = str(torch.distributed.get_rank() if torch.distributed.is_initialized() else 0)
        for device in map(torch.device, self.devices):
            fields |= _fields_of_device(device) if device.type not in ("cpu", "meta") else {}
        return fields

    def hidden_setting(self) -> str | None:
        """One whose behaviour hides in Python, so that only Inductor's own key can vouch for it."""
        return next((f"Inductor's setting {name}" for name, text in self.fields.items() if _HIDDEN in text), None)

    def why_unshared(self) -> str | None:
        if self._values["freezing"] and not torch.is_grad_enabled():
            return "Inductor's freezing puts weights into the code"
        talkers = [name for name in _NEED_ALL_RANKS if self._values.get(name)]
        talkers += ["_sync_decision_cross_ranks"] if torch._functorch.config._sync_decision_cross_ranks else []
        return f"with the setting {talkers[0]}, all ranks must compile together" if talkers else None


def _text_of(value: Any, entry: Any = None) -> str:
    if value is None or isinstance(value, int | float | str | torch.dtype | enum.Enum):
        return str(value)
    if isinstance(value, dict):
        return "{" + ", ".join(sorted(f"{_text_of(key)}: {_text_of(item)}" for key, item in value.items())) + "}"
    if isinstance(value, list | tuple | set | frozenset):
        items = [*map(_text_of, value)]
        return "[" + ", ".join(items if isinstance(value, list | tuple) else sorted(items)) + "]"
    return "default" if entry is not None and value is entry.default else _HIDDEN


@functools.cache
def _sources() -> str:
    return hash_sources(Path(torch.__file__).parent, _SOURCES)[:16]


def _host_compiler(names: Any, march: str | None) -> dict[str, str]:
    programs = (shutil.which(name) for name in (names if isinstance(names, list | tuple) else [names]) if name)
    return _ask_compiler(next(filter(None, programs), None), "native" if march is None else march)


@functools.cache
def _ask_compiler(program: str | None, march: str) -> dict[str, str]:
    """Inductor builds for this very CPU. The compiler's macros say which instructions that allows."""
    command = [program or "", *([f"-march={march}"] if march else []), "-dM", "-E", "-x", "c++", os.devnull]
    macros = subprocess.run(command, capture_output=True, text=True).stdout if program else ""
    version = re.search(r'__VERSION__ "(.*)"', macros)
    features = sorted(re.findall(r"#define (__[A-Z]\w*) 1$", macros, re.MULTILINE))
    return {"C++ compiler": version[1] if version else "none", "CPU features": short_digest(" ".join(features))}


def _fields_of_device(device: torch.device) -> dict[str, str]:
    """Inductor writes a device's index into its code, so each index has an entry of its own."""
    module, backends = torch.get_device_module(device), torch.backends
    fields = {f"current {device.type} device": module.current_device()}
    if hasattr(module, "get_device_properties"):
        properties = module.get_device_properties(device)
        traits = ("name", "major", "minor", "gcnArchName", "multi_processor_count", "driver_version")
        fields[str(device)] = " ".join(str(getattr(properties, name)) for name in traits if hasattr(properties, name))
    if device.type == "cuda":
        fields |= {
            "CUDA": torch.version.cuda or torch.version.hip,
            "cuDNN": (backends.cudnn.enabled, backends.cudnn.version(), backends.cudnn.deterministic),
            "precision": (backends.cuda.matmul.fp32_precision, backends.cudnn.conv.fp32_precision),
            "attention": (
                backends.cuda.mem_efficient_sdp_enabled(),
                backends.cuda.cudnn_sdp_enabled(),
                torch._C._get_sdp_priority_order(),
            ),
        }
    return {name: str(value) for name, value in fields.items()}
