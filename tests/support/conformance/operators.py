"""PyTorch's own operator and module suites, as cases for the backend."""

import copy
import functools
import itertools
import random
from dataclasses import dataclass

import fxfarm
import numpy
import torch
from support.conformance.device import DEVICE, forget_fault
from support.conformance.verdicts import DECLINES, NOT_RUN, Verdict, judge, worst
from support.eager import Mismatch, compare, compile_afresh, observe, seed_generators, tensors_in
from torch.testing._internal import common_methods_invocations, common_utils
from torch.testing._internal.common_modules import module_db
from torch.testing._internal.opinfo import core
from torch.utils import _pytree as pytree

# The suite seeds its random ops inside the call, which would break the graph. The comparison seeds them outside.
common_methods_invocations.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)
# For its own error messages it walks the whole stack at each call for samples, which takes longer than compiling them.
common_utils.extract_test_fn = core.extract_test_fn = lambda: None


def _seed_samples(seed=common_utils.SEED):
    """The suite seeds before each sample, and `torch.manual_seed` then formats the stack for each absent device."""
    seed_generators(seed, DEVICE)
    random.seed(seed)
    numpy.random.seed(seed)


common_utils.set_rng_seed = _seed_samples

OPERATORS = {op.full_name: op for op in common_methods_invocations.op_db}
MODULES = {info.formatted_name: info for info in module_db}

#: With float32, the dtypes that kernels are generated for.
OTHER_DTYPES = (
    *(torch.float64, torch.bfloat16, torch.float16, torch.bool),
    *(torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
)
HALF_DTYPES = (torch.bfloat16, torch.float16)
#: Their elements are whatever the memory held.
UNINITIALISED = ("empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided")
#: Dynamo's fixed cost is paid once for this many samples.
SAMPLES_A_GRAPH = 12
#: Some entries have thousands of samples, and making them all would take longer than testing the chosen ones.
MOST_CANDIDATES = 300


@dataclass
class Sample:
    label: str
    function: object
    args: tuple
    kwargs: dict
    gradients: bool = False


def _call_each(functions, calls):
    return [function(*args, **kwargs) for function, (args, kwargs) in zip(functions, calls, strict=True)]


def _apply(module, *args, **kwargs):
    return module(*args, **kwargs)


def _check(samples, dynamic, backend):
    functions = [sample.function for sample in samples]

    def run(calls):
        return _call_each(functions, calls)

    def make_args():
        return ([copy.deepcopy((sample.args, sample.kwargs)) for sample in samples],)

    compiled = compile_afresh(run, backend, dynamic=dynamic)
    compare(compiled, run, make_args, gradients=any(sample.gradients for sample in samples))


def _runs_in_eager(sample):
    try:
        observe(lambda call: sample.function(*call[0], **call[1]), copy.deepcopy(((sample.args, sample.kwargs),)))
    except Exception:
        forget_fault()
        return False
    return True


def _judge_samples(samples, dynamic=False):
    """A verdict for each sample that does not pass, or else one for all."""
    samples = [sample for sample in samples if _runs_in_eager(sample)]
    verdicts = []
    for start in range(0, len(samples), SAMPLES_A_GRAPH):
        batch = samples[start : start + SAMPLES_A_GRAPH]
        try:
            _check(batch, dynamic, "fxfarm")
            verdicts.append(Verdict("pass", cases=len(batch)))
        except Exception:
            forget_fault()
            singles = [judge(functools.partial(_check, [sample], dynamic), sample.label) for sample in batch]
            if all(verdict.status == "pass" for verdict in singles):
                singles.append(
                    judge(functools.partial(_check, batch, dynamic), f"{batch[0].label} and others together")
                )
            verdicts += singles
    return verdicts


def _choose(candidates, count, rng):
    """`count` None takes all."""
    if count is None:
        return list(candidates)
    candidates = list(itertools.islice(candidates, MOST_CANDIDATES))
    return rng.sample(candidates, min(count, len(candidates)))


def _share(count, divisor):
    return None if count is None else max(1, count // divisor)


def _detached(tree):
    """Leaves, which can be copied. Samples are often views of tensors that require a gradient."""
    return pytree.tree_map_only(torch.Tensor, lambda t: t.detach().requires_grad_(t.requires_grad), tree)


def _operator_samples(op, dtype, count, rng, gapped=False, gradients=True):
    if not op.supports_dtype(dtype, DEVICE):
        return []
    gradients = gradients and op.supports_autograd and dtype in op.supported_backward_dtypes(DEVICE)
    function = op.get_op()
    if op.name in UNINITIALISED:
        function = lambda *args, **kwargs: op.op(*args, **kwargs).fill_(1)  # noqa: E731
    samples = []
    for index, given in _choose(enumerate(op.sample_inputs(DEVICE, dtype, requires_grad=gradients)), count, rng):
        is_strided = all(tensor.layout is torch.strided for tensor in tensors_in((given.input, given.args)))
        sample = given.noncontiguous() if gapped and is_strided else given
        label = f"{dtype} sample {index}{', not contiguous' if gapped else ''}"
        samples.append(Sample(label, function, *_detached(((sample.input, *sample.args), sample.kwargs)), gradients))
    return samples


def _in_place_samples(op, count, rng):
    samples = _operator_samples(op, torch.float32, count, rng, gradients=False) if op.inplace_variant else []
    return [Sample(f"{sample.label}, in place", op.inplace_variant, sample.args, sample.kwargs) for sample in samples]


def _check_error(function, sample, backend):
    call = copy.deepcopy(_detached(((sample.input, *sample.args), sample.kwargs)))
    try:
        function(*call[0], **call[1])
    except Exception:
        try:
            compile_afresh(_call_each, backend)([function], [call])
            torch.get_device_module(DEVICE).synchronize()
        except Exception as error:
            forget_fault()
            if DECLINES in str(error):
                raise
            return
        raise Mismatch("eager raises an error, and the compiled function does not") from None


def _judge_errors(op, count, rng):
    errors = _choose(enumerate(op.error_inputs(DEVICE)), count, rng) if op.error_inputs_func else []
    return [
        judge(functools.partial(_check_error, op.get_op(), error.sample_input), f"error input {index}")
        for index, error in errors
    ]


def _few_dtypes(op, first, rng):
    """The half types, and one more that the entry has."""
    rest = [each for each in OTHER_DTYPES if each not in (first, *HALF_DTYPES) and op.supports_dtype(each, DEVICE)]
    return [*HALF_DTYPES, *_choose(rest, 1, rng)]


def _one_that_runs(samples, rng):
    """One with gradients, if there is any."""
    ordered = sorted(rng.sample(samples, len(samples)), key=lambda sample: not sample.gradients)
    return list(itertools.islice(filter(_runs_in_eager, ordered), 1))


def judge_operator(name, count, seed, thin=False):
    """`count` samples in float32, and a share of that in each other form. `thin` has fewer of those forms."""
    op, rng = OPERATORS[name], random.Random(f"{seed} {name}")
    torch.manual_seed(seed)
    known = len(fxfarm.reports())
    dtype = next((each for each in (torch.float32, torch.int64) if op.supports_dtype(each, DEVICE)), torch.complex64)
    verdicts = _judge_samples(
        _operator_samples(op, dtype, count, rng)
        + _operator_samples(op, dtype, _share(count, 3), rng, gapped=True)
        + _in_place_samples(op, _share(count, 6), rng)
    )
    if all(verdict.status in NOT_RUN for verdict in verdicts):
        return worst(verdicts)
    verdicts += _judge_errors(op, _share(count, 3), rng)
    dynamic = _operator_samples(op, dtype, _share(count, 6), rng, gapped=rng.random() < 0.5)
    if any(report.kernels_built + report.kernels_reused for report in fxfarm.reports()[known:]):
        others = [
            sample
            for other in (_few_dtypes(op, dtype, rng) if thin else OTHER_DTYPES)
            for sample in _operator_samples(op, other, _share(count, 6), rng, gapped=rng.random() < 0.5)
        ]
        verdicts += _judge_samples(others)
        dynamic = _one_that_runs(dynamic + others, rng) if thin else dynamic + _choose(others, _share(count, 6), rng)
    for sample in dynamic:
        sample.label += ", dynamic"
    return worst(verdicts + _judge_samples(dynamic, dynamic=True))


def _module_samples(info, training, count, rng):
    given = info.module_inputs_func(info, device=DEVICE, dtype=torch.float32, requires_grad=True, training=training)
    samples = []
    for index, case in _choose(enumerate(case for case in given if case.forward_input is not None), count, rng):
        module = info.module_cls(*case.constructor_input.args, **case.constructor_input.kwargs).to(DEVICE)
        module.train(training)
        args, kwargs = _detached((case.forward_input.args, case.forward_input.kwargs))
        if info.is_lazy:
            module(*args, **kwargs)
        gradients = any(tensor.requires_grad for tensor in tensors_in((module, args, kwargs)))
        label = f"{'training' if training else 'eval'} sample {index}"
        samples.append(Sample(label, _apply, (module, *args), kwargs, gradients))
    return samples


def judge_module(name, count, seed):
    info, rng = MODULES[name], random.Random(f"{seed} {name}")
    torch.manual_seed(seed)
    modes = (True, False) if info.train_and_eval_differ else (True,)
    samples = [sample for training in modes for sample in _module_samples(info, training, _share(count, 2), rng)]
    dynamic = _module_samples(info, True, _share(count, 6), rng)
    for sample in dynamic:
        sample.label += ", dynamic"
    return worst(_judge_samples(samples) + _judge_samples(dynamic, dynamic=True))
