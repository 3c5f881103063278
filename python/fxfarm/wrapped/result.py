"""One report for a graph whose forward and backward graphs may have had a job each."""

import collections
from dataclasses import dataclass, field
from typing import Any

from fxfarm.client.job import Job
from fxfarm.ir import Compiled, Struct
from fxfarm.wrapped.calls import Facts

#: The first of these that any job has had is that of the whole.
_WORST_FIRST = ("bypass", "miss", "joined", "hit")


@dataclass
class Result:
    job: Job
    facts: Facts
    level: int
    run: Compiled = field(init=False)
    #: Each job, with the farm's `Compiled`.
    answers: list[tuple[Job, Struct]] = field(default_factory=list)
    #: The `PassRun`s that no answer has.
    runs: list[Struct] = field(default_factory=list)
    aten_calls: collections.Counter[str] = field(default_factory=collections.Counter)

    def __post_init__(self) -> None:
        if self.level == 2:
            self.runs += self.job.passes_done.get("pre_grad", {}).get("runs", ())

    def add(self, job: Job, answer: Struct, plan: Any = None) -> None:
        self.answers.append((job, answer))
        if plan:
            self.aten_calls.update(plan.aten_calls)
            self.facts.count_hints(plan.honoured_hints)

    def merged(self) -> Struct:
        """As a `Compiled`, without an artifact."""
        answers = [answer for _, answer in self.answers]
        worst = min(answers, key=lambda answer: _WORST_FIRST.index(answer.get("cache", "miss")))
        seconds: collections.Counter[str] = collections.Counter()
        for answer in answers:
            seconds.update(answer.get("seconds", {}))
        merged: Struct = {name: worst[name] for name in ("key", "cache", "reason") if name in worst}
        for name in ("kernels_built", "kernels_reused"):
            merged[name] = sum(answer.get(name, 0) for answer in answers)
        return merged | {
            "level": self.level,
            "seconds": dict(seconds),
            "pre_grad_timing": self.job.pre_grad_timing,
            "passes": [*self.runs, *(run for answer in answers for run in answer.get("passes", ()))],
            "warnings": [text for answer in answers for text in answer.get("warnings", ())],
        }
