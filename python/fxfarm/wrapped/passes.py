"""Runs a job's joint and post-grad passes on AOTAutograd's graphs, and keeps one `PassRun` a pass."""

import collections
from collections.abc import Sequence

from torch.fx import GraphModule

from fxfarm.capture.identity import digest
from fxfarm.client.job import Job
from fxfarm.ir import Struct
from fxfarm.passes.running import stages
from fxfarm.passes.selection import Selected


class PassRunner:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._runs: dict[tuple[str, str], Struct] = {}
        self._digests: dict[tuple[str, str], str] = collections.defaultdict(str)

    def run(self, passes: Sequence[Selected], gm: GraphModule, is_inference: bool, with_nested: bool = True) -> None:
        if not passes:
            return
        job = self._job
        done = stages.run_on_modules(
            list(passes), [gm], job.dynamo_graph, job.manifest, is_inference, with_nested=with_nested
        )
        for run, graph in zip(done["runs"], done["digests"], strict=True):
            name = run["stage"], run["name"]
            self._digests[name] = digest(self._digests[name].encode(), graph.encode())
            if (earlier := self._runs.setdefault(name, run)) is not run:
                changes = collections.Counter[str](earlier["op_changes"])
                changes.update(run["op_changes"])
                earlier["op_changes"] = {op: change for op, change in changes.items() if change}
                earlier["seconds"] += run["seconds"]
                earlier["changed"] |= run["changed"]

    def take(self) -> Struct:
        """The `PassesDone` of the runs since the last call."""
        done = {"runs": list(self._runs.values()), "digests": list(self._digests.values())}
        self._runs.clear()
        self._digests.clear()
        return done | {"manifest": self._job.manifest.encode()}
