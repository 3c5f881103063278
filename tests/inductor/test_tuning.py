"""The configs that Inductor chooses at a Triton kernel's first launch travel through the farm.

Inductor writes Triton kernels for tensors on the CPU, and Triton builds them for sm_90. Only the driver is made up, so
nothing is computed.
"""

import collections
import functools
import gc
import os
import signal
import sys
from pathlib import Path
from unittest import mock

import fxfarm
import pytest
import torch
from fxfarm import releases
from fxfarm.client import notes
from fxfarm.client.job import Job
from fxfarm.frames.current import why_unchecked
from support import processes

triton = pytest.importorskip("triton")


class Driver:
    """Takes the place of a GPU in this process. A kernel is the faster the nearer its block is to `best_block`."""

    def __init__(self, folder, best_block):
        from torch._dynamo.device_interface import CpuInterface
        from torch._inductor.runtime import hints, triton_helpers
        from torch._inductor.runtime.triton_heuristics import CachingAutotuner
        from triton.backends.compiler import GPUTarget

        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder)
        os.environ.pop("TRITON_CACHE_DIR", None)
        torch._inductor.config.compile_threads = 1
        self.best_block, self.counts, self.launched, self.refused = best_block, collections.Counter(), [], None
        self.on_timing = lambda: None

        # For the kernels that Inductor does not launch by itself.
        tritons = mock.Mock(get_current_target=lambda: GPUTarget("cuda", 90, 32), get_current_device=lambda: 0)
        tritons.utils.get_device_properties = lambda _: {"max_shared_mem": 1 << 17}
        tritons.utils.load_binary = lambda _, binary, *__: (1, len(binary), 64, 0, 1024)
        tritons.launcher_cls = lambda *_: lambda x, y, z, stream, function, *_: self._launch_kernel(function)
        triton.runtime.driver.set_active(tritons)
        triton.knobs.compilation.listener = lambda cache_hit, **_: self.counts.update(compiled=int(not cache_hit))
        # With one multiprocessor and so many registers, Inductor finds a reduction's occupancy too low.
        gpu = hints.DeviceProperties("cuda", 0, 1, 90, 9, 65536, 2048, 1024, 32)
        for owner, name, value in (
            (hints.DeviceProperties, "create", lambda _: gpu),
            (CpuInterface, "raise_if_triton_unavailable", lambda *_: None),
            (triton_helpers, "set_driver_to_cpu", lambda: None),
            (triton_helpers, "set_driver_to_gpu", lambda: None),
            (torch._C, "_StaticCudaLauncher", self),
            (torch._C, "_FastCudaLauncher", lambda function, *_: functools.partial(self._launch_kernel, function)),
            (CachingAutotuner, "get_device_interface", lambda _: mock.Mock()),
            (CachingAutotuner, "bench", lambda _, launcher, *__, **___: self._time(launcher)),
        ):
            mock.patch.object(owner, name, value, create=True).start()

    def _time(self, launcher):
        self.counts["timed"] += 1
        self.on_timing()
        return 1 + abs(launcher.config.kwargs["XBLOCK"] - self.best_block)

    def _load_kernel(self, path, *_):
        """Gives a module, a function, its registers and its spills. The function is Triton's key."""
        assert Path(path).read_bytes().startswith(b"\x7fELF")
        loaded = (1, Path(path).parent.name, 64, 0)
        return loaded[1:] if releases.IS_2_11 else loaded

    def _unload_kernel(self, _):
        pass

    def _launch_kernel(self, function, *_):
        if function == self.refused:
            raise RuntimeError("CUDA driver error: invalid argument")
        self.launched.append(function)


def compiled(function, url=None, **options):
    """Without a `url`, by Inductor alone."""
    options |= {"cpu_backend": "triton"} | releases.for_inductor(keep_static_cubin_raw=True)
    if not url:
        return torch.compile(function, options=options)
    options = {"compiler": "inductor", "url": url, "skip_dynamo": False} | options
    return torch.compile(function, backend="fxfarm", options=options)


def train(folder, url, best_block, **options):
    driver = Driver(folder, best_block)
    run = compiled(lambda x: x.sin(), url, coordinate_descent_tuning=True, **options)
    for _ in range(2):
        run(torch.ones(4096, requires_grad=True)).backward(torch.ones(4096))
    return [(each.cache, each.level) for each in fxfarm.reports()], +driver.counts, driver.launched


def reduce(folder, url, best_block, **options):
    """At level 2, with Triton's own launcher, and with a candidate that Inductor adds while it loads the kernel."""
    from torch._inductor.triton_bundler import TritonBundler

    @torch.library.custom_op("tuning::copy", mutates_args=())
    def copy(x: torch.Tensor) -> torch.Tensor:
        return x.clone()

    copy.register_fake(torch.empty_like)
    driver, begin = Driver(folder, best_block), TritonBundler.begin_compile
    if not releases.IS_2_11:  # As if max-autotune had timed a product.
        TritonBundler.begin_compile = lambda: (begin(), TritonBundler.put_winner("product"))
    compiled(lambda x: copy(x).sum(1), url, use_static_triton_launcher=False, **options)(torch.ones(256, 4096))
    return [(each.cache, each.level) for each in fxfarm.reports()], +driver.counts, driver.launched


def away_from(folder, name, *args, **options):
    """Runs the program of that name, which must leave `folder` untouched. On another host it would not be there."""
    touched = []

    def note(event, details):
        if event == "open" or event.startswith("os."):
            touched.extend(each for each in details if isinstance(each, str | Path) and str(folder) in str(each))

    sys.addaudithook(note)
    outcome = globals()[name](*args, **options)
    assert touched == []
    return outcome


@pytest.mark.parametrize(("program", "levels"), [(train, (1, 0)), (reduce, (2,))], ids=["train", "reduce"])
def test_a_second_process_times_nothing_and_builds_nothing(farm, tmp_path, program, levels):
    url = farm.serve(workers=0).url
    reports, counts, launched = processes.run(program, tmp_path / "first", url, 512, skip_dynamo=True)
    assert reports == [("miss", None)]
    assert counts["timed"] >= counts["compiled"] > 1
    for level in levels[: 1 if why_unchecked() else None]:
        outcome = processes.run(
            away_from, tmp_path / "first", program.__name__, tmp_path / str(level), url, 1, skip_dynamo=level == 0
        )
        assert outcome == ([("hit", level)], {}, launched)


def go_through_cases(folder, url, farm_pid):
    """Each load stands for a new process."""
    from fxfarm.inductor.tuning import _FirstLaunch
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner

    driver = Driver(folder, 128)
    torch._inductor.config.autotune_local_cache = False

    def load(url=url, **options):
        """Gives the kernel, which has yet to be launched."""
        torch.compiler.reset()
        kernels = []
        with (
            mock.patch.object(_FirstLaunch, "__call__", lambda own, *_, **__: kernels.append(own._kernel)),
            mock.patch.object(CachingAutotuner, "run", lambda kernel, *_, **__: kernels.append(kernel)),
        ):
            compiled(lambda x: x * 2, url, **options)(torch.ones(4096))
        return kernels.pop()

    def tunes(kernel=None, **options):
        kernel, timed = kernel or load(**options), driver.counts["timed"]
        kernel.run(torch.ones(4096), torch.ones(4096), 4096, stream=0)
        assert "run" not in vars(kernel)
        return driver.counts["timed"] > timed

    assert [tunes(cache="read_only"), tunes(), tunes(), tunes(cache="read_only")] == [True, True, False, False]
    assert [tunes(cache="off"), tunes(audit=True), tunes(cache_tag="other"), tunes(url=None)] == [True] * 4

    # A choice that cannot be read, or launched, is replaced.
    with mock.patch("zlib.compress", lambda _: b"rubbish"):
        assert tunes(cache_tag="damaged")
    assert [tunes(cache_tag="damaged"), tunes(cache_tag="damaged")] == [True, False]
    driver.refused, driver.best_block = driver.launched[-1], 256
    assert [tunes(), tunes()] == [True, False]

    # One rank's timing ends only once another has got past the same kernel.
    slow, other = load(cache_tag="both"), [load(cache_tag="both")]
    driver.on_timing = lambda: other and tunes(other.pop())
    with mock.patch.object(notes.log, "warning") as warn:
        assert [tunes(slow), other, warn.called, tunes(cache_tag="both")] == [True, [], False, False]

    kernels, notes.PATIENCE = [load(), load()], 0.3
    torch.compiler.reset()
    gc.collect()
    assert not any(type(each) is Job for each in gc.get_objects())
    for kernel, number in zip(kernels, (signal.SIGSTOP, signal.SIGKILL), strict=True):
        os.killpg(farm_pid, number)
        assert tunes(kernel)


def test_options_apply_and_faults_end_in_tuning_alone(farm, tmp_path):
    coordinator = farm.serve(workers=0)
    processes.run(go_through_cases, tmp_path / "inductor", coordinator.url, coordinator.process.pid)
