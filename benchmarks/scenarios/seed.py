"""A first load of whole tables."""

from collections.abc import Callable
from dataclasses import dataclass

from benchmarks.bench import Bench
from benchmarks.case import Expected
from benchmarks.data import shapes
from benchmarks.data.tables import Table
from benchmarks.race import Entry, race
from benchmarks.results import Result
from benchmarks.tools.dlt import Dlt
from benchmarks.tools.headrace import Headrace
from benchmarks.tools.ingestr import Ingestr


@dataclass(frozen=True)
class Shape:
    tables: Callable[[Bench], list[Table]]
    by_month: str | None = None
    ingestr_note: str = ""


def lineitem(bench: Bench, times: int = 1) -> Table:
    return shapes.lineitem(bench.scaled(3_000_000, at_least=3000) * times)


SHAPES = {
    "lineitem": Shape(lambda bench: [lineitem(bench)]),
    "app": Shape(lambda bench: [shapes.app(bench.scaled(1_000_000))]),
    "wide": Shape(lambda bench: [shapes.wide(bench.scaled(100_000))]),
    "textkey": Shape(lambda bench: [shapes.text_key(bench.scaled(1_500_000))]),
    "json": Shape(lambda bench: [shapes.large_json(bench.scaled(15_000))]),
    "partitioned": Shape(
        lambda bench: [shapes.lineitem(bench.scaled(1_500_000))],
        by_month="l_shipdate",
        ingestr_note="not partitioned: it has no option for months",
    ),
    "many": Shape(
        lambda bench: shapes.small_tables(bench.scaled(100, at_least=2), rows=1000),
        ingestr_note="a process for each table, in turn",
    ),
}


def seed(bench: Bench, name: str, server: str, shape: Shape, with_peers: bool = True) -> list[Result]:
    case, tables = bench.case(name, server), shape.tables(bench)
    headrace, ingestr, dlt = Headrace(case, tables), Ingestr(case, tables), Dlt(case, tables)

    def prepare() -> Expected:
        case.source.create(*tables)
        headrace.write_project(shape.by_month)
        case.save(headrace)
        return headrace.source_checksums()

    expected = case.prepare_once(prepare)
    size = f"{sum(table.rows for table in tables):,} rows" + (f" in {len(tables)} tables" if len(tables) > 1 else "")
    entries = [
        Entry(headrace, headrace.load, lambda: headrace.difference(expected), size),
        Entry(ingestr, ingestr.load, lambda: ingestr.difference(expected), shape.ingestr_note),
        Entry(dlt, lambda: dlt.load(shape.by_month), lambda: dlt.difference(expected)),
    ]
    # Other cases on this server may have pushed the tables out of its cache.
    case.source.execute_all(f"SELECT count(*) FROM {table.name}" for table in tables)
    results = race(bench, case, entries if with_peers else entries[:1])
    # A slot that stayed would hold the log of all later cases.
    case.source.restore_readers()
    return results
