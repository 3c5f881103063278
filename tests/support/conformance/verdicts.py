"""What became of a case."""

from dataclasses import dataclass, field

import torch
from fxfarm.backend import backend
from fxfarm.errors import UnsupportedError
from support.conformance.device import forget_fault
from support.eager import Mismatch

#: Worst first. `strides`: an output has those of PyTorch's shape rule, and eager's kernel gives others. `upstream`:
#: differs from eager just as `backend="eager"` does. `declined`: by the native tracer, where it is the only one.
#: `excluded`: it does not run in eager, or with `backend="eager"`. `falls back`: `strict` raises the documented error,
#: and without it the graph runs eagerly.
STATUSES = ("crash", "wrong", "raises", "strides", "falls back", "upstream", "pass", "declined", "excluded")
FAULTS = STATUSES[:3]
NOT_RUN = STATUSES[-2:]
DECLINES = "the native tracer declines: "


@dataclass
class Verdict:
    status: str
    causes: list[str] = field(default_factory=list)
    cases: int = 1


def _attempt(check, backend):
    try:
        check(backend)
    except Exception as error:
        forget_fault()
        return error
    return None


def _summary(error):
    lines = [line for line in str(error).splitlines() if line.strip()][:2]
    return " ".join(lines if isinstance(error, Mismatch) else [f"{type(error).__name__}:", *lines])[:400]


def _in_promised_layout(result, example):
    def estimate(stride):
        if isinstance(stride, int):
            return stride
        return int(stride.node.expr.subs(dict.fromkeys(stride.node.expr.free_symbols, 1000)))

    if not isinstance(result, torch.Tensor) or result.stride() == tuple(map(estimate, example.stride())):
        return result
    order = sorted(range(result.dim()), key=lambda dim: -estimate(example.stride(dim)))
    return result.permute(order).contiguous().permute([order.index(dim) for dim in range(result.dim())])


def _eager_with_promised_strides(gm, _inputs):
    examples = [node.meta["example_value"] for node in gm.graph.output_node().args[0]]
    return lambda *args: list(map(_in_promised_layout, gm(*args), examples))


def _forgiving(gm, inputs):
    return backend(gm, inputs, options={"strict": False})


def judge(check, label):
    """Runs `check(backend)`. A wrong result counts against fxfarm unless Dynamo alone gives it too."""
    error = _attempt(check, "fxfarm")
    if error is None:
        return Verdict("pass")
    if DECLINES in str(error):
        return Verdict("declined", [f"declined: {label}: {str(error).partition(DECLINES)[2].splitlines()[0]}"])
    if isinstance(error, Mismatch):
        peer = _attempt(check, "eager")
        same_kind = isinstance(peer, Mismatch) and str(peer).split(" differs")[0] == str(error).split(" differs")[0]
        status = "upstream" if same_kind else "wrong"
        is_layout = status == "wrong" and str(error).startswith("the layout of output")
        if is_layout and str(_attempt(check, _eager_with_promised_strides)) == str(error):
            status = "strides"
    elif _attempt(check, "eager") is not None:
        status = "excluded"
    else:
        # Dynamo wraps what a backend raises.
        refuses = isinstance(getattr(error, "inner_exception", None), UnsupportedError)
        status = "falls back" if refuses and _attempt(check, _forgiving) is None else "raises"
    return Verdict(status, [f"{status}: {label}: {_summary(error)}"])


def worst(verdicts):
    """One verdict for an entry."""
    verdicts = sorted(verdicts, key=lambda verdict: STATUSES.index(verdict.status))
    if not verdicts:
        return Verdict("excluded", ["excluded: no sample runs in eager on this device"], 0)
    causes = [cause for verdict in verdicts for cause in verdict.causes]
    cases = sum(verdict.cases for verdict in verdicts if verdict.status not in NOT_RUN)
    return Verdict(verdicts[0].status, causes, cases)
