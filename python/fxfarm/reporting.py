"""What each compile did, and the warnings that tell a user of it."""

import logging
import os
import warnings
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from fxfarm.errors import FxfarmWarning

log = logging.getLogger("fxfarm")


@dataclass(frozen=True)
class PassRun:
    stage: str
    name: str
    seconds: float = 0.0
    changed: bool = False
    #: For each op whose count the pass changed, by how much.
    op_changes: dict[str, int] = field(default_factory=dict)
    #: How many nodes it has left as they were, for each "op: reason".
    declined: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Report:
    """What happened to one graph."""

    #: The cache key in hexadecimal, for `fxfarm explain`. If the farm was not asked, a digest of the graph.
    key: str
    #: "joined" means that it waited for the same compile by another client.
    cache: Literal["hit", "miss", "joined", "bypass"]
    compiled_by: Literal["farm", "embedded", "inductor", "eager"]
    #: Why it missed, bypassed the cache, fell back, or could not be stored at level 0.
    reason: str | None = None
    #: None where nothing was traced.
    tracer: Literal["native", "client"] | None = None
    #: Why the native tracer left the graph to the client's.
    declined: str | None = None
    pre_grad_timing: Literal["early", "late"] = "late"
    #: Counts of distinct kernels.
    kernels_built: int = 0
    kernels_reused: int = 0
    #: How often the plan calls each op that it leaves to ATen.
    aten_calls: dict[str, int] = field(default_factory=dict)
    #: By stage, and "total".
    seconds: dict[str, float] = field(default_factory=dict)
    #: The passes that ran for this compile, built-in ones too, in order.
    passes: tuple[PassRun, ...] = ()
    #: For each hint that the compiler acted on, such as "fuse=false", the number of ops that had it.
    honoured_hints: dict[str, int] = field(default_factory=dict)
    #: The model and function that the graph is from, with the file and line.
    function: str = ""
    #: The level of the cache that hit or was joined. At level 0, Dynamo did not run.
    level: Literal[0, 1, 2] | None = None
    #: Why Dynamo ran.
    traced_because: str | None = None

    def __str__(self) -> str:
        reason = f" ({self.reason})" if self.reason else ""
        level = ", without Dynamo" if self.level == 0 else ""
        return f"{self.function}: {self.cache}{reason}, {self.compiled_by}, {self.seconds['total']:.3f} s{level}"


_reports: list[Report] = []
_warned: set[str] = set()
os.register_at_fork(after_in_child=_reports.clear)
os.register_at_fork(after_in_child=_warned.clear)


def reports() -> list[Report]:
    """A report for each graph that this process has compiled, oldest first."""
    return list(_reports)


def record(report: Report) -> None:
    _reports.append(report)
    log.info("%s", report)


def amend(report: Report, **fields: Any) -> None:
    """For what is known only once Dynamo has finished the frame."""
    for index in reversed(range(len(_reports))):
        if _reports[index] is report:
            _reports[index] = replace(report, **fields)
            return


def warn_once(text: str, topic: str | None = None) -> None:
    """Warns, unless this process has warned of `topic` before, which by default is the text."""
    if (topic or text) not in _warned:
        _warned.add(topic or text)
        warnings.warn(f"fxfarm: {text}", FxfarmWarning, stacklevel=2)
