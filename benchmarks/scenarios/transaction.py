"""One transaction that is larger than the memory it may take."""

from dataclasses import replace

from benchmarks.bench import Bench
from benchmarks.case import Expected
from benchmarks.data.shapes import lineitem
from benchmarks.race import Entry, race
from benchmarks.results import Result
from benchmarks.tools.headrace import Headrace


def transaction(bench: Bench, name: str) -> list[Result]:
    case, table = bench.case(name, "postgres-transaction"), lineitem(bench.scaled(10_000_000))
    headrace = Headrace(case, [replace(table, rows=0)])

    def prepare() -> Expected:
        headrace.seed()
        case.save(headrace)
        case.source.fill(table)
        return headrace.source_checksums()

    expected = case.prepare_once(prepare)
    entry = Entry(headrace, headrace.load, lambda: headrace.difference(expected), f"{table.rows:,} inserts")
    return race(bench, case, [entry])
