"""Inductor times a Triton kernel's configs at its first launch, which is too late for the graph's entry.

So each choice is an entry of its own. Timing waits for the GPU, and so perhaps for another rank's collective: no
process waits for another's choice.
"""

import contextlib
import pickle
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from torch._inductor.async_compile import AsyncCompile
from torch._inductor.codecache import PyCodeCache
from torch._inductor.runtime.compile_tasks import _set_triton_ptxas_path
from torch._inductor.runtime.runtime_utils import triton_config_to_hashable
from torch._inductor.triton_bundler import TritonBundler

from fxfarm.capture.identity import short_digest
from fxfarm.client import pieces
from fxfarm.client.job import Job
from fxfarm.client.notes import Notes
from fxfarm.inductor.settings import Setup
from fxfarm.patching import replaced
from fxfarm.reporting import log

#: The searches that go on from the best candidate: what asks for each, and its mark on the config that it ends at.
_SEARCHES = {"coordinate_descent_tuning": "found_by_coordesc", "combo_tuning_groups": "found_by_combo_autotune"}
_WITHOUT_DESCENT = ("TEMPLATE", "USER_AUTOTUNE", "FIXED")


@contextlib.contextmanager
def shared(job: Job, setup: Setup) -> Iterator[None]:
    """Around a build or a load of Inductor's code, whose kernels then ask the farm at their first launch."""
    if setup.devices == ["cpu"] and setup.fields["cpu_backend"] != "triton":
        yield
        return
    # Inductor does this itself, but in a build only after Triton has put the version of another ptxas into its keys.
    _set_triton_ptxas_path()
    kernels: list[Any] = []
    usual = AsyncCompile.wait

    def wait(compiler: AsyncCompile, scope: dict[str, Any]) -> None:
        """Each of Inductor's modules calls it with its globals, once it has defined its kernels."""
        usual(compiler, scope)
        # Code without Triton has not imported it.
        if heuristics := sys.modules.get("torch._inductor.runtime.triton_heuristics"):
            own = [each for each in scope.values() if type(each) is heuristics.CachingAutotuner]
            _keep_in_bundle(own)
            kernels.extend(own)

    # Otherwise another compile of the same kernel, even one without fxfarm, would get the same object.
    with replaced(AsyncCompile, "wait", wait), replaced(PyCodeCache, "modules_no_attr", {}):
        yield
    if job.settings["cache"] != "off" and (waiting := [*filter(_will_tune, kernels)]):
        notes, settings = Notes(job), short_digest(repr(sorted(setup.fields.items())))
        for kernel in waiting:
            kernel.run = _FirstLaunch(kernel, notes, settings)


def _keep_in_bundle(kernels: list[Any]) -> None:
    """Once any kernel has run during a compile, as with max-autotune, Inductor drops the files of all that have not."""
    if getattr(TritonBundler, "_winners", None):
        for kernel in kernels:
            for launcher in kernel.launchers:
                TritonBundler.put_winner(launcher.cache_hash)


def _will_tune(kernel: Any) -> bool:
    """As `CachingAutotuner.run` decides."""
    if not kernel.kernel_hash or not kernel.launchers:
        return False
    marks = [mark for setting, mark in _SEARCHES.items() if kernel.inductor_meta.get(setting)]
    is_settled = all(getattr(kernel.launchers[0].config, mark, False) for mark in marks)
    return len(kernel.launchers) > 1 or not (is_settled or kernel.heuristic_type.name in _WITHOUT_DESCENT)


def _tritons_folder(key: str) -> Any:
    from triton.runtime.cache import FileCacheManager  # type: ignore[import-untyped]

    return FileCacheManager(key)


class _FirstLaunch:
    """Hides a kernel's method `run` for one call."""

    def __init__(self, kernel: Any, notes: Notes, settings: str) -> None:
        self._kernel, self._notes, self._candidates = kernel, notes, list(kernel.launchers)
        self._what = f"tuning of {kernel.inductor_meta.get('kernel_name', 'a kernel')}"
        configs = sorted(repr(triton_config_to_hashable(each.config)) for each in self._candidates)
        self._fields = {
            "tuned kernel": kernel.kernel_hash,
            "configs": short_digest(repr(configs)),
            "settings": settings,
        }

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        kernel = self._kernel
        if vars(kernel).pop("run", None) is None:  # Another thread was first.
            return kernel.run(*args, **kwargs)
        entry, launcher = self._find()
        if launcher:
            self._settle([launcher], is_final=True)
            try:
                return kernel.run(*args, **kwargs)
            except RuntimeError:  # The driver may refuse the config's grid for these sizes.
                if kernel.mutated_arg_names:  # It must not run twice.
                    raise
                self._settle(self._candidates, is_final=False)
        result = kernel.run(*args, **kwargs)
        try:
            self._notes.keep(self._what, self._fields, self._pack(), unusable=entry)
        except Exception:
            log.debug("cannot store the %s", self._what, exc_info=True)
        return result

    def _find(self) -> tuple[str, Any]:
        """The id of the stored choice, and its launcher if it can be used here."""
        entry = ""
        try:
            if found := self._notes.find(self._what, self._fields):
                entry, choice = found
                config, files = pickle.loads(zlib.decompress(choice))
                return entry, self._candidate_with(config) or self._load(config, files)
        except Exception:
            log.debug("cannot use the stored %s", self._what, exc_info=True)
        return entry, None

    def _settle(self, launchers: list[Any], is_final: bool) -> None:
        self._kernel.launchers = launchers
        for launcher in launchers:
            vars(launcher.config).update(dict.fromkeys(_SEARCHES.values(), is_final))

    def _candidate_with(self, config: Any) -> Any:
        return next((each for each in self._candidates if each.config == config), None)

    def _pack(self) -> bytes:
        """The config, and if a search has built it, its files in Triton's cache."""
        (launcher,) = self._kernel.launchers
        files = {}
        if not self._candidate_with(launcher.config):
            paths = _tritons_folder(launcher.cache_hash).get_group(self._group) or {}
            files[launcher.cache_hash] = {name: Path(path).read_bytes() for name, path in paths.items()}
        packed = zlib.compress(pickle.dumps((launcher.config, files)))
        return packed if len(packed) <= pieces.PIECE_BYTES else zlib.compress(pickle.dumps((launcher.config, {})))

    def _load(self, config: Any, files: dict[str, dict[str, bytes]]) -> Any:
        """As the search does. Triton looks for the files by its own key, and compiles if they do not fit."""
        kernel = self._kernel
        if kernel.fn.fn is None:  # It has been pickled. This also tells Triton where its cache is.
            kernel.fn = kernel._reload_kernel().fn
        for key, group in files.items():
            if group and not (cache := _tritons_folder(key)).get_group(self._group):
                cache.put_group(self._group, {name: cache.put(content, name) for name, content in group.items()})
        with kernel.lock:
            return kernel._precompile_config(config).make_launcher()

    @property
    def _group(self) -> str:
        """Triton's name for a kernel's files."""
        return f"{self._kernel.fn.__name__[:150]}.json"
