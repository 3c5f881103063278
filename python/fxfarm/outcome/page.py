"""The option `report_dir`: a self-contained HTML page for each compile, and its timeline as a Chrome trace."""

import collections
import functools
import html
import json
import linecache
import subprocess
import time
import urllib.parse
from collections.abc import Iterable, Iterator
from pathlib import Path
from string import Template
from typing import Any

import msgpack

from fxfarm.client import farms
from fxfarm.client.job import Job
from fxfarm.ir import Struct
from fxfarm.outcome.saved import write_whole
from fxfarm.reporting import PassRun, Report

_TEMPLATE = Path(__file__).with_name("page.html")


class Markup(str):
    """Text that is HTML already. All other text is escaped."""


def _escaped(content: Any) -> str:
    return content if isinstance(content, Markup) else html.escape(str(content))


def _tag(name: str, *children: Any, **attributes: str) -> Markup:
    listed = "".join(f' {key.rstrip("_")}="{html.escape(value)}"' for key, value in attributes.items())
    return Markup(f"<{name}{listed}>{''.join(map(_escaped, children))}</{name}>")


def _table(head: Iterable[str], rows: Iterable[Iterable[Any]]) -> Markup:
    body = [_tag("tr", *(_tag("td", cell) for cell in row)) for row in rows]
    if not body:
        return _tag("p", "None.", class_="quiet")
    return _tag("table", _tag("tr", *(_tag("th", cell) for cell in head)), *body)


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:,.2f} ms"


def write_page(folder: Path, job: Job, report: Report, answer: Struct) -> Path:
    spans = _spans(job, answer)
    trace = json.dumps(_chrome_trace(spans))
    artifact = msgpack.unpackb(answer["artifact"]) if answer else {}
    parts = {
        "title": report.function,
        "summary": _summary(report),
        "timeline": _timeline(spans, report.seconds["total"]),
        "trace": "data:application/json," + urllib.parse.quote(trace),
        "passes": _passes(report),
        "kernels": _kernels(artifact, answer),
        "aten": _table(("Op", "Calls"), collections.Counter(report.aten_calls).most_common()),
        "hints": _hints(job, report),
    }
    page = Template(_TEMPLATE.read_text()).substitute({name: _escaped(part) for name, part in parts.items()})
    stem = f"{time.strftime('%Y%m%d-%H%M%S')}-{report.key[:12]}-{report.cache}"
    write_whole(folder / f"{stem}.trace.json", trace.encode())
    return write_whole(folder / f"{stem}.html", page.encode(errors="replace"))


def _summary(report: Report) -> Markup:
    facts = {
        "Cache": _tag("b", report.cache, class_=report.cache),
        "Reason": report.reason,
        "Key": _tag("code", report.key),
        "Compiled by": report.compiled_by,
        "Tracer": f"{report.tracer} (the native one declined: {report.declined})" if report.declined else report.tracer,
        "Pre-grad timing": report.pre_grad_timing,
        "Kernels": f"{report.kernels_built} built, {report.kernels_reused} reused",
        "Time": _milliseconds(report.seconds["total"]),
    }
    return _tag("dl", *(part for name, fact in facts.items() if fact for part in (_tag("dt", name), _tag("dd", fact))))


def _spans(job: Job, answer: Struct) -> list[Struct]:
    """The farm counts from the request's arrival, which is taken to be when it was sent."""
    sent = max((span["start"] for span in job.timeline if span["name"] == "request"), default=0.0)
    blank = {"name": "", "where": "", "seconds": 0.0}
    remote = [blank | span | {"start": sent + span.get("start", 0.0)} for span in answer.get("timeline", ())]
    return sorted([*job.timeline, *remote], key=lambda span: span["start"])


def _chrome_trace(spans: list[Struct]) -> Struct:
    places = {where: index for index, where in enumerate(dict.fromkeys(span["where"] for span in spans))}
    names = [
        {"ph": "M", "name": "thread_name", "pid": 0, "tid": index, "args": {"name": where}}
        for where, index in places.items()
    ]
    events = [
        {"ph": "X", "name": span["name"], "pid": 0, "tid": places[span["where"]]}
        | {"ts": span["start"] * 1e6, "dur": span["seconds"] * 1e6}
        for span in spans
    ]
    return {"traceEvents": names + events, "displayTimeUnit": "ms"}


def _timeline(spans: list[Struct], total: float) -> Markup:
    def bar(span: Struct) -> Markup:
        style = f"margin-left:{span['start'] / total:.2%};width:{span['seconds'] / total:.2%}"
        return _tag("div", _tag("div", style=style), class_="lane")

    rows = ((span["name"], span["where"], _milliseconds(span["seconds"]), bar(span)) for span in spans)
    return _table(("Stage", "Where", "Time", ""), rows)


def _passes(report: Report) -> Markup:
    def change(run: PassRun) -> Any:
        if not run.changed:
            return _tag("span", "nothing", class_="quiet")
        ops = sorted(run.op_changes.items(), key=lambda item: -abs(item[1]))
        counts = ", ".join(f"{count:+} {op}" for op, count in ops)
        if run.stage == "partition":
            return f"split into forward and backward{counts and ': '}{counts}"
        return counts or "arguments or order"

    def declined(run: PassRun) -> str:
        return "; ".join(f"{count} of {reason}" for reason, count in run.declined.items())

    rows = ((run.stage, run.name, _milliseconds(run.seconds), change(run), declined(run)) for run in report.passes)
    return _table(("Stage", "Pass", "Time", "Changed", "Left to ATen"), rows)


def _kernels(artifact: Struct, answer: Struct) -> Markup:
    kernels, sources = artifact.get("kernels", []), answer.get("kernel_sources", [])
    if not kernels:
        return _table((), ())
    listings = _assembly(answer["artifact"])
    calls = collections.defaultdict(list)
    plans = [(name, artifact.get(name, {})) for name in ("prepare", "forward")]
    for name, plan in plans + [("backward", part["plan"]) for part in artifact.get("backward", ())]:
        for step in _kernel_steps(plan):
            calls[step.get("kernel", 0)].append((name, step.get("op")))
    parts = [] if sources else [_tag("p", "Source lines are known only to the compile that missed.", class_="quiet")]
    for index, kernel in enumerate(kernels):
        lines = "\n".join(map(_source_line, sources[index] if sources else ()))
        assembly = _tag("details", _tag("summary", "Assembly"), _tag("pre", listings.get(kernel["symbol"], "")))
        counts = collections.Counter(plan for plan, _ in calls[index])
        runs = ", ".join(f"{count} in {plan}" for plan, count in counts.items())
        names = dict.fromkeys(name or kernel.get("name", "") for _, name in calls[index])
        title = _tag("h3", ", ".join(names), " ", _tag("small", f"calls: {runs}", class_="quiet"))
        parts.append(_tag("section", title, _tag("pre", lines) if lines else "", assembly))
    return _tag("div", *parts)


def _kernel_steps(plan: Struct) -> Iterator[Struct]:
    for step in plan.get("steps", ()):
        if step.get("kind") == "kernel":
            yield step
        for region in step.get("regions", ()):
            yield from _kernel_steps(region)


@functools.cache
def _source_line(source: str) -> str:
    file, _, number = source.rpartition(":")
    return f"{source}    {linecache.getline(file, int(number)).strip() if number.isdigit() else ''}"


def _assembly(artifact: bytes) -> dict[str, str]:
    """By symbol. The program has LLVM, which this process must not load."""
    done = subprocess.run([farms.PROGRAM, "disassemble", "--json", "-"], input=artifact, capture_output=True)
    if done.returncode:
        raise OSError(0, done.stderr.decode(errors="replace").strip())
    return json.loads(done.stdout)


def _hints(job: Job, report: Report) -> Markup:
    counts = collections.Counter(_hints_in(job.request["program"]["graph"]) if job.has_request else ())
    rows = (
        (_tag("code", hint), calls, f"{report.honoured_hints[hint]} ops" if hint in report.honoured_hints else "no")
        for hint, calls in sorted(counts.items())
    )
    return _table(("Hint", "Calls that have it", "Acted on by the compiler"), rows)


def _hints_in(graph: Struct) -> Iterator[str]:
    for node in graph["nodes"]:
        origin = node.get("origin", {})
        yield from {
            f"{key}={value}" for part in ("hints", "backward_hints") for key, value in origin.get(part, {}).items()
        }
        for region in node.get("regions", ()):
            yield from _hints_in(region)
