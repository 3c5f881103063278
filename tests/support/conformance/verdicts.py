"""What became of a case."""

from dataclasses import dataclass, field

from support.eager import Mismatch

#: Worst first. `upstream`: differs from eager just as `backend="aot_eager"` does. `excluded`: that raises as well.
STATUSES = ("crash", "wrong", "raises", "upstream", "pass", "excluded")
FAULTS = STATUSES[:3]


@dataclass
class Verdict:
    status: str
    causes: list[str] = field(default_factory=list)
    cases: int = 1


def _attempt(check, backend):
    try:
        check(backend)
    except Exception as error:
        return error
    return None


def _summary(error):
    lines = [line for line in str(error).splitlines() if line.strip()][:2]
    return " ".join(lines if isinstance(error, Mismatch) else [f"{type(error).__name__}:", *lines])[:400]


def judge(check, label):
    """Runs `check(backend)`. A failure counts against fxfarm unless PyTorch's own tracing backend has it too."""
    error = _attempt(check, "fxfarm")
    if error is None:
        return Verdict("pass")
    peer = _attempt(check, "aot_eager")
    if isinstance(error, Mismatch):
        same_kind = isinstance(peer, Mismatch) and str(peer).split(" differs")[0] == str(error).split(" differs")[0]
        status = "upstream" if same_kind else "wrong"
    else:
        status = "raises" if peer is None else "excluded"
    return Verdict(status, [f"{status}: {label}: {_summary(error)}"])


def worst(verdicts):
    """One verdict for an entry."""
    verdicts = sorted(verdicts, key=lambda verdict: STATUSES.index(verdict.status))
    if not verdicts:
        return Verdict("excluded", ["excluded: no sample runs in eager on the CPU"], 0)
    causes = [cause for verdict in verdicts for cause in verdict.causes]
    return Verdict(
        verdicts[0].status, causes, sum(verdict.cases for verdict in verdicts if verdict.status != "excluded")
    )
