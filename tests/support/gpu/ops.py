"""What an op's schema and tags say about its CUDA kernel: where its arguments may lie, and whether it waits."""

from functools import cache
from numbers import Number

import torch

# Besides the pointwise ops, these read a 0-d CPU tensor as a number.
TAKE_CPU_SCALARS = {
    "_index_put_impl",
    "bernoulli",
    "complex",
    "fill",
    "floor_divide",
    "index_fill",
    "masked_fill",
    "mse_loss",
    "normal",
    "polar",
    "where",
}
# Arguments that CUDA kernels read on the host, or move themselves.
HOST_ARGUMENTS = {"input_lengths", "target_lengths", "lr", "philox_seed", "philox_offset"}
WAITING_TAGS = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}


def tensors_in(value):
    if isinstance(value, torch.Tensor):
        return [value]
    return [each for each in value if isinstance(each, torch.Tensor)] if isinstance(value, list | tuple) else []


def map_tensors(function, arguments):
    def mapped(value):
        if isinstance(value, list | tuple):
            return [mapped(each) for each in value]
        return function(value) if isinstance(value, torch.Tensor) else value

    return {name: mapped(value) for name, value in arguments.items()}


class Op:
    def __init__(self, name):
        packet, _, overload = name.removeprefix("aten::").partition(".")
        self.name = name
        self.overload = getattr(getattr(torch.ops.aten, packet), overload or "default")
        self.family = packet if packet.endswith("__") else packet.removesuffix("_")
        # In-place and `out=` variants often lack their family's tags.
        relatives = getattr(torch.ops.aten, self.family, self.overload.overloadpacket)
        tags = {tag for each in relatives.overloads() for tag in getattr(relatives, each).tags}
        self.pointwise = torch.Tag.pointwise in tags and torch.Tag.reduction not in self.overload.tags
        self.random = torch.Tag.nondeterministic_seeded in self.overload.tags
        self._tagged_as_waiting = bool(tags & WAITING_TAGS)
        self._takes_numbers = torch._C._should_allow_numbers_as_tensors(packet)

        parameters, returns = self.overload._schema.arguments, self.overload._schema.returns
        self._defaults = {each.name: each.default_value for each in parameters}
        self._tensors = [each.name for each in parameters if str(each.type) in ("Tensor", "Optional[Tensor]")]
        self._indexes = any(str(each.type) == "List[Optional[Tensor]]" for each in parameters)
        written = [each for each in parameters if each.alias_info and each.alias_info.is_write]
        self.written = [each.name for each in written]
        by_alias = {frozenset(each.alias_info.before_set): each.name for each in written}
        # For each result, the name of the argument that it is, or None.
        self.returned = [each.alias_info and by_alias[frozenset(each.alias_info.before_set)] for each in returns]
        self.outs = [each.name for each in written if each.kwarg_only and each.name in self.returned]
        self.in_place = all(name and name not in self.outs for name in self.returned)

    def bind(self, args, kwargs):
        """All arguments by name, in the schema's order."""
        arguments = self._defaults | dict(zip(self._defaults, args, strict=False)) | kwargs
        if not self._takes_numbers:
            # The dispatcher hands Python a wrapped number as a number, and most ops will not take it back.
            for name in self._tensors:
                if isinstance(number := arguments[name], Number):
                    like = next(arguments[each] for each in self._tensors if isinstance(arguments[each], torch.Tensor))
                    arguments[name] = torch.scalar_tensor(number, dtype=torch.result_type(like, number), device="cpu")
        return arguments

    def device_of(self, arguments):
        """Raises as CUDA's kernels do when devices are mixed."""
        devices = [
            tensor.device
            for name, value in arguments.items()
            for tensor in tensors_in(value)
            if not (tensor.is_cpu and self._may_lie_on_host(name, tensor))
        ]
        if not devices:
            if (device := arguments.get("device")) is None:
                raise RuntimeError(f"{self.name} has no argument on a GPU")
            return device if device.index is not None else torch.device("cuda", torch.cuda.current_device())
        if other := next((device for device in devices if device != devices[0]), None):
            raise RuntimeError(
                "Expected all tensors to be on the same device, but found at least two devices, "
                f"{devices[0]} and {other}! (in {self.name})"
            )
        return devices[0]

    def _may_lie_on_host(self, name, tensor):
        if name in HOST_ARGUMENTS or (self._indexes and name == "indices"):
            return True
        return tensor.dim() == 0 and name not in self.written and (self.pointwise or self.family in TAKE_CPU_SCALARS)

    def waits(self, arguments):
        """Whether the host needs a value from the device, be it only the size of a result."""
        if not self._indexes:
            return self._tagged_as_waiting and arguments.get("output_size") is None
        indices = tensors_in(arguments["indices"])
        masks = [index for index in indices if index.is_cuda and index.dtype in (torch.bool, torch.uint8)]
        values = arguments.get("values")
        is_masked_fill = len(indices) == 1 and values is not None and values.is_cpu and not arguments["accumulate"]
        return bool(masks) and not is_masked_fill


op_named = cache(Op)
