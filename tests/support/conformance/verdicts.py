"""What became of a case."""

from dataclasses import dataclass, field

import fxfarm
import torch
from fxfarm.backend import backend
from fxfarm.errors import UnsupportedError
from support.conformance.device import DEVICE, forget_fault
from support.eager import Mismatch

#: Worst first. `strides`: an output has those of PyTorch's shape rule, and eager's kernel gives others. `upstream`:
#: differs from eager just as `backend="eager"` does. `declined`: by the native tracer, where it is the only one.
#: `excluded`: it does not run in eager, or with `backend="eager"`. `falls back`: `strict` raises the documented error,
#: and without it the results are eager's. `uncompiled`: without `strict` a graph runs op by op, although
#: `backend="inductor"` compiles it and gives eager's results.
STATUSES = (
    "crash",
    "wrong",
    "uncompiled",
    "raises",
    "strides",
    "falls back",
    "upstream",
    "pass",
    "declined",
    "excluded",
)
FAULTS = STATUSES[:4]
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


def _judge_without_strict(check, refuses):
    """Gives the status of a case that raises under `strict`, and why it is worse than that error says, if it is."""
    known = len(fxfarm.reports())
    if _attempt(check, _forgiving) is not None:
        return "raises", None
    op_by_op = [report.reason for report in fxfarm.reports()[known:] if report.compiled_by == "eager"]
    # On a GPU the sweeps ask for the native compiler alone.
    if op_by_op and DEVICE == "cpu" and _attempt(check, "inductor") is None:
        return "uncompiled", op_by_op[0]
    return "falls back" if refuses else "raises", None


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
        status, reason = _judge_without_strict(check, refuses)
        if reason:
            return Verdict(status, [f"{status}: {label}: {reason}"])
    return Verdict(status, [f"{status}: {label}: {_summary(error)}"])


def worst(verdicts):
    """One verdict for an entry."""
    verdicts = sorted(verdicts, key=lambda verdict: STATUSES.index(verdict.status))
    if not verdicts:
        return Verdict("excluded", ["excluded: no sample runs in eager on this device"], 0)
    causes = [cause for verdict in verdicts for cause in verdict.causes]
    cases = sum(verdict.cases for verdict in verdicts if verdict.status not in NOT_RUN)
    return Verdict(verdicts[0].status, causes, cases)
