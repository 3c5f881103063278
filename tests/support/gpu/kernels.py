"""Runs one CUDA op with the CPU's kernel: at once, or at each replay of the graph that is being captured."""

import hashlib
import re
from contextlib import contextmanager
from functools import reduce

import torch
from support.gpu import library
from support.gpu.layouts import Layout, as_results, layouts_of, map_results
from support.gpu.mirrors import CPU, Mirrors
from support.gpu.ops import map_tensors, tensors_in
from support.gpu.replacements import REPLACEMENTS
from torch._C import DispatchKey, DispatchKeySet

INCLUDED_KEYS = DispatchKeySet(DispatchKey.BackendSelect)
EXCLUDED_KEYS = reduce(
    DispatchKeySet.add,
    [
        DispatchKey.ADInplaceOrView,
        DispatchKey.AutocastCPU,
        DispatchKey.AutocastCUDA,
        DispatchKey.AutogradNestedTensor,
        DispatchKey.AutogradOther,
        DispatchKey.Python,
        DispatchKey.PythonTLSSnapshot,
    ],
    DispatchKeySet(DispatchKey.AutogradFunctionality),
)
WIDER = {torch.float16: torch.float32, torch.bfloat16: torch.float32, torch.complex32: torch.complex64}
LACKS_DTYPE = re.compile("not implemented for|doesn't support tensors of type")
# On a GPU their statistics are float32 for any narrower input.
KEEP_WIDE_STATISTICS = ("layer_norm", "batch_norm", "weight_norm")
# Batch norm writes these, and not every schema says so.
RUNNING_STATISTICS = ["running_mean", "running_var"]
# The least by which a CUDA generator's offset can move.
PHILOX_STEP = 4


@contextmanager
def below_dispatcher():
    """No mode, transform or autocast sees what happens within a kernel."""
    with torch._C._ForceDispatchKeyGuard(INCLUDED_KEYS, EXCLUDED_KEYS), torch._C.DisableTorchFunction():
        yield


def run_on_host(op, args, kwargs):
    arguments = op.bind(args, kwargs)
    device = op.device_of(arguments)
    with torch.cuda.device(device.index):
        waits = op.waits(arguments)
        if waits:
            torch.cuda.current_stream().synchronize()
        stream = torch._C._cuda_getCurrentRawStream(device.index)
        if library.is_capturing(stream):
            results = _capture(op, arguments, device, stream)
        else:
            # Pointwise kernels of all devices get their layouts from the same TensorIterator.
            layouts = None if waits or op.pointwise or op.in_place or op.outs else layouts_of(op, arguments)
            results = _run_now(op, arguments, device, layouts)
    return results[0] if len(results) == 1 else tuple(results) or None


def _run_now(op, arguments, device, layouts):
    values = HostCall(op, arguments, device).run()
    results = []
    for name, value, layout in zip(op.returned, values, layouts or [None] * len(values), strict=True):
        if name is None:
            results.append(_to_device(value, layout, device))
            continue
        if name in op.outs:
            _resize(arguments[name], Layout.of(value))
            Mirrors().of(arguments[name]).copy_(value)
        results.append(arguments[name])
    return results


def _to_device(value, layout, device):
    if isinstance(value, list):
        return [_to_device(*pair, device) for pair in zip(value, layout or [None] * len(value), strict=True)]
    if not isinstance(value, torch.Tensor):
        return value
    if value.layout != torch.strided:
        return value.to(device)
    if not isinstance(layout, Layout) or layout.shape != value.shape:
        layout = Layout.for_copy_of(value)
    result = layout.allocate(device)
    Mirrors().of(result).copy_(value)
    return result


def _resize(out, layout):
    if out.shape != layout.shape:
        out.resize_(layout.shape).as_strided_(layout.shape, layout.strides)


def _capture(op, arguments, device, stream):
    layouts = [None] * len(op.returned) if op.in_place else layouts_of(op, arguments)
    if layouts is None:
        raise RuntimeError(f"the stand-in GPU cannot capture {op.name}: no meta kernel takes these arguments")
    results = []
    for name, layout in zip(op.returned, layouts, strict=True):
        if name in op.outs:
            _resize(arguments[name], layout)
        results.append(arguments[name] if name else _allocate(layout, device))
    call = HostCall(op, arguments, device)
    destinations = map_results(Mirrors().of, results)

    def replay():
        with below_dispatcher():
            for name, destination, value in zip(op.returned, destinations, call.run(), strict=True):
                if name is None or name in op.outs:
                    for to, source in zip(tensors_in(destination), tensors_in(value), strict=False):
                        if to.numel():
                            to.copy_(source)

    library.enqueue(device.index, stream, replay)
    return results


def _allocate(layout, device):
    if isinstance(layout, list):
        return [_allocate(each, device) for each in layout]
    return layout.allocate(device) if isinstance(layout, Layout) else layout


class HostCall:
    """A call on the addresses of its arguments. Like a node of a graph, it keeps none of their memory alive."""

    def __init__(self, op, arguments, device):
        self.op = op
        self.arguments = map_tensors(Mirrors().of, arguments)
        if "device" in arguments:
            self.arguments["device"] = CPU
        self.philox = None
        if op.random and arguments.get("dropout_p") != 0 and arguments.get("training") is not False:
            generator = arguments.get("generator") or torch.cuda.default_generators[device.index]
            if generator.device.type != "cuda":
                raise RuntimeError(f"Expected a 'cuda' device type for generator but found '{generator.device.type}'")
            # Within a graph, the seed and the offset lie on the device, and each replay sets them.
            self.philox = [Mirrors().of(each) for each in generator.philox_state(PHILOX_STEP)]

    def run(self):
        # A mirror cannot be resized.
        arguments = self.arguments | {name: self.arguments[name].clone() for name in self.op.outs}
        if self.philox:
            seed, *offsets = (each.item() for each in self.philox)
            mixed = hashlib.blake2b(f"{seed} {sum(offsets)}".encode(), digest_size=7).hexdigest()
            arguments["generator"] = torch.Generator().manual_seed(int(mixed, 16))
        narrow = [each.dtype for value in arguments.values() for each in tensors_in(value) if each.dtype in WIDER]
        if narrow and any(part in self.op.family for part in KEEP_WIDE_STATISTICS):
            return self._run_wide(arguments)
        try:
            return self._run(arguments)
        except RuntimeError as error:
            if not narrow or not LACKS_DTYPE.search(str(error)):
                raise
        # A GPU has kernels for more of the narrow dtypes.
        back = {WIDER[dtype]: dtype for dtype in narrow}
        return map_results(lambda each: each.to(back.get(each.dtype, each.dtype)), self._run_wide(arguments))

    def _run_wide(self, arguments):
        wide = map_tensors(lambda each: each.to(WIDER.get(each.dtype, each.dtype)), arguments)
        results = self._run(wide)
        for name in {*self.op.written, *RUNNING_STATISTICS} - {*self.op.outs}:
            for to, source in zip(tensors_in(arguments.get(name)), tensors_in(wide.get(name)), strict=True):
                to.copy_(source)
        return results

    def _run(self, arguments):
        if replacement := REPLACEMENTS.get(self.op.name):
            return as_results(self.op, replacement(*arguments.values()))
        if not torch._C._dispatch_has_computed_kernel_for_dispatch_key(self.op.name, "CPU"):
            raise NotImplementedError(f"{self.op.name} exists only for CUDA: add it to support.gpu.replacements")
        return as_results(self.op, self.op.overload(**arguments))
