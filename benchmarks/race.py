"""Times tools on a case, in turn, so that a slow spell of the machine falls on all of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from benchmarks.bench import Bench, say
from benchmarks.case import Case
from benchmarks.processes import RunError, Usage
from benchmarks.results import Result
from benchmarks.tools.tool import Tool


@dataclass(frozen=True)
class Entry:
    tool: Tool
    run: Callable[[], Usage]
    # How the outcome differs from the source, if it does.
    check: Callable[[], str | None]
    note: str = ""


def race(bench: Bench, case: Case, entries: Sequence[Entry]) -> list[Result]:
    entries = [entry for entry in entries if entry.tool.name in bench.tools]
    results = [Result(case.folder.name, entry.tool.name, note=entry.note) for entry in entries]
    for entry in entries:
        bench.versions |= entry.tool.install()
    for repeat in range(bench.repeats):
        for entry, result in zip(entries, results, strict=True):
            has_failed_before = len(result.runs) < repeat
            if not has_failed_before:
                case.rewind(entry.tool)
                _attempt(entry, result)
    return results


def _attempt(entry: Entry, result: Result) -> None:
    try:
        usage = entry.run()
    except RunError as error:
        result.problem = f"failed: {error}"
        say(f"  {result.tool} {result.problem}")
        return
    result.runs.append(usage)
    say(f"  {result.tool}: {usage.seconds:.2f} s")
    if difference := entry.check():
        result.problem = f"inexact: {difference}"
