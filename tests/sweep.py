"""Runs a whole conformance suite against eager, and prints the counts and each exception with its cause.

Results are appended to a file as they come, so a sweep that was stopped goes on where it was.
"""

import argparse
import collections
import dataclasses
import fnmatch
import functools
import itertools
import json
import logging
import multiprocessing.connection
import os
import random
import signal
import sys
import time
import warnings
from pathlib import Path

from support.conformance import device, scripts

#: Dynamo and the reports keep what was compiled, so a process is replaced after this many entries.
ENTRIES_A_PROCESS = 400
#: A part of each one's message. docs/internals/conformance.md gives their causes.
KNOWN_FAULTS = {
    "narrow": "is used before anything gives it a value",
    "tensor_split": "is used before anything gives it a value",
    "addr": "output with shape [] doesn't match",
    "masked.prod": ", and in eager -inf",
    "mixtral": "training=False dynamic=True torch.bfloat16: output 0 differs in 1 of 1",
}
FORKING = multiprocessing.get_context("fork")


def entries_of(args):
    """Each entry's name, and the function that judges it."""
    if args.suite == "programs":
        from support.conformance.generator import PROGRAMS_A_JOB, judge_programs

        jobs = range(args.seed // PROGRAMS_A_JOB, (args.seed + args.count) // PROGRAMS_A_JOB)
        return {str(job * PROGRAMS_A_JOB): functools.partial(judge_programs, job) for job in jobs}
    if args.suite == "models":
        from support.conformance.models import ARCHITECTURES, judge_model

        return {name: functools.partial(judge_model, name) for name in ARCHITECTURES}
    from support.conformance.operators import MODULES, OPERATORS, judge_module, judge_operator

    judge_operator = functools.partial(judge_operator, thin=args.thin)
    names, judge = (OPERATORS, judge_operator) if args.suite == "operators" else (MODULES, judge_module)
    return {name: functools.partial(judge, name, args.samples or None, args.seed) for name in names}


def chosen_names(args):
    names = [name for name in entries_of(args) if any(fnmatch.fnmatch(name, each) for each in args.only)]
    return random.Random(args.seed).sample(names, args.entries) if args.entries else names


def read(path):
    """The last line for each entry."""
    rows = map(json.loads, path.read_text().splitlines() if path.exists() else ())
    return {row["entry"]: row for row in rows}


def crash_of(name):
    return {"entry": name, "status": "crash", "causes": ["crash"], "cases": 1}


def take(names, taken):
    """Yields names that no other process has taken."""
    while True:
        with taken.get_lock():
            index = taken.value
            taken.value += 1
        if index >= len(names):
            return
        yield names[index]


@scripts.with_large_stack
def work(args, names, taken, path):
    import fxfarm
    import torch

    entries = None
    with path.open("a", buffering=1) as results:
        for name in itertools.islice(take(names, taken), ENTRIES_A_PROCESS):
            # This line stands if the process dies. One write for each line keeps those of other processes out of it.
            results.write(json.dumps(crash_of(name)) + "\n")
            if entries is None:
                entries = entries_of(args)
                scripts.cheapen_compiles()
            signal.setitimer(signal.ITIMER_PROF, args.seconds)
            known, began = len(fxfarm.reports()), time.process_time()
            row = {"entry": name} | dataclasses.asdict(entries[name]())
            row["tracers"] = collections.Counter(report.tracer or "cache" for report in fxfarm.reports()[known:])
            results.write(json.dumps(row | {"seconds": round(time.process_time() - began, 2)}) + "\n")
            torch.compiler.reset()


def run(args, names, path):
    done = read(path)
    left, taken, processes = [name for name in names if name not in done], FORKING.Value("i"), []
    while True:
        processes = [process for process in processes if process.is_alive()]
        if taken.value < len(left) and len(processes) < args.jobs:
            processes.append(FORKING.Process(target=work, args=(args, left, taken, path), daemon=True))
            processes[-1].start()
        elif processes:
            multiprocessing.connection.wait([process.sentinel for process in processes], timeout=1)
        else:
            return


def summarise(rows, suite):
    from support.conformance.verdicts import FAULTS, STATUSES

    for row in sorted(rows, key=lambda row: -STATUSES.index(row["status"])):
        if row["status"] != "pass":
            print(f"{row['entry']}: {row['causes'][0]}")
    counts = collections.Counter(row["status"] for row in rows)
    print(f"{len(rows)} entries, {sum(row['cases'] for row in rows)} cases:", end=" ")
    print(", ".join(f"{counts[status]} {status}" for status in reversed(STATUSES)))
    print(sum(cause.startswith("declined") for row in rows for cause in row["causes"]), "further cases were declined")
    tracers = sum((collections.Counter(row.get("tracers")) for row in rows), collections.Counter())
    print("graphs by tracer:", ", ".join(f"{count} {tracer}" for tracer, count in tracers.most_common()))
    # A kind of write that Inductor may get wrong is kept from it, also in the programs that it gets right.
    faults = set(FAULTS) - {"uncompiled"} if suite == "programs" else FAULTS

    def is_known(row):
        causes = [cause for cause in row["causes"] if cause.partition(":")[0] in faults]
        return row["entry"] in KNOWN_FAULTS and all(KNOWN_FAULTS[row["entry"]] in cause for cause in causes)

    return any(row["status"] in faults and not is_known(row) for row in rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=("operators", "modules", "programs", "models"))
    parser.add_argument("--only", nargs="+", default=["*"], metavar="PATTERN", help="entries, by name or pattern")
    parser.add_argument("--entries", type=int, help="this many entries, chosen by the seed")
    parser.add_argument("--jobs", type=int, default=1, help="processes that run entries at once")
    parser.add_argument("--samples", type=int, default=0, help="float32 samples an operator or module; 0 takes all")
    parser.add_argument("--thin", action="store_true", help="four dtypes an operator, and one dynamic sample")
    parser.add_argument("--count", type=int, default=20_000, help="random programs")
    parser.add_argument("--seed", type=int, default=0, help="chooses the samples, or is that of the first program")
    parser.add_argument("--tracer", default="auto", choices=("auto", "native", "client"), help="the option `tracer`")
    parser.add_argument("--seconds", type=int, default=600, help="the CPU time after which an entry counts as a crash")
    parser.add_argument("--most-excluded", type=int, metavar="N", help="fail if more entries than this do not run")
    parser.add_argument("--results", type=Path, help="the file to keep results in, and to resume from")
    parser.add_argument("--retry", action="store_true", help="run again the entries of that file that had a fault")
    scripts.add_farm_arguments(parser)
    args = parser.parse_args()

    with scripts.farm_of(args, args.tracer) as folder:
        os.environ.setdefault("OMP_WAIT_POLICY", "passive")
        warnings.simplefilter("ignore")
        logging.disable(logging.ERROR)  # PyTorch logs a traceback for each input that is meant to fail.
        from support.conformance.verdicts import FAULTS, NOT_RUN

        path = args.results or folder / "results.jsonl"
        if args.retry:
            kept = [row for row in read(path).values() if row["status"] not in FAULTS]
            path.write_text("".join(json.dumps(row) + "\n" for row in kept))
        if device.DEVICE == "cpu":
            names = chosen_names(args)
        else:  # Importing a suite starts CUDA, which no forked process could then use.
            with FORKING.Pool(1) as pool:
                names = pool.apply(chosen_names, (args,))
        run(args, names, path)
        results = read(path)
        rows = [results.get(name, crash_of(name)) for name in names]
        has_faults = summarise(rows, args.suite)
        excluded = sum(row["status"] in NOT_RUN for row in rows)
        if args.most_excluded is not None and excluded > args.most_excluded:
            return f"{excluded} entries did not run, and at most {args.most_excluded} are known not to"
        return has_faults if rows else "no entry was chosen"


if __name__ == "__main__":
    sys.exit(main())
