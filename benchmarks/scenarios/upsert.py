"""A few changes to a big table, against dlt's upsert, and to a table ten times as big."""

from collections.abc import Iterator
from dataclasses import replace

from benchmarks.bench import Bench
from benchmarks.case import Expected
from benchmarks.data.changes import TRANSACTION_SIZE, changes, transactions
from benchmarks.data.database import Database
from benchmarks.data.tables import Table
from benchmarks.race import Entry, race
from benchmarks.results import Result
from benchmarks.scenarios.seed import Shape, lineitem, seed
from benchmarks.tools.dlt import Dlt
from benchmarks.tools.headrace import Headrace

_WITHOUT_DELETES = "without deletes"
_IS_CHANGED = "(l_orderkey, l_linenumber) IN (SELECT l_orderkey, l_linenumber FROM aside.changes WHERE kind {})"


def upsert(bench: Bench, name: str, times: int = 1, with_peers: bool = True) -> list[Result]:
    case, table = bench.case(name, "postgres-upsert" if times == 1 else "postgres-large"), lineitem(bench, times)
    headrace, dlt = Headrace(case, [table]), Dlt(case, [table])
    count = bench.scaled(100)
    peers = [dlt] if with_peers and dlt.name in bench.tools else []

    def prepare() -> Expected:
        headrace.seed()
        for peer in peers:
            peer.load()
            _set_aside(case.source, table, count * TRANSACTION_SIZE)
            # Takes Headrace past the log of that.
            headrace.load()
        case.save(headrace, *peers)
        case.source.commit_all(transactions(table, count))
        undeleted = "SELECT * FROM lineitem UNION ALL SELECT * FROM aside.deleted"
        for_dlt = {_WITHOUT_DELETES: case.source.checksums(table, undeleted)} if peers else {}
        return headrace.source_checksums() | for_dlt

    expected = case.prepare_once(prepare, *peers)
    size = f"{count * TRANSACTION_SIZE:,} changes spread over {table.rows:,} rows"
    entries = [
        Entry(headrace, headrace.load, lambda: headrace.difference(expected), size),
        Entry(
            dlt,
            lambda: dlt.load(upsert=True, where=_IS_CHANGED.format("<> 'delete'")),
            lambda: dlt.difference({table.name: expected[_WITHOUT_DELETES]}),
            "is told the changed keys, and spared the deletes",
        ),
    ]
    return race(bench, case, entries if with_peers else entries[:1])


def large(bench: Bench, name: str) -> Iterator[Result]:
    baseline = f"{name}-baseline"
    for result in upsert(bench, "upsert", with_peers=False):
        yield replace(result, case=baseline)
    for result in upsert(bench, name, times=10, with_peers=False):
        yield replace(result, baseline=baseline)


def large_seed(bench: Bench, name: str) -> list[Result]:
    return seed(bench, name, "postgres", Shape(lambda _: [lineitem(bench, times=10)]), with_peers=False)


def _set_aside(source: Database, table: Table, count: int) -> None:
    """Before the changes: the keys for dlt to fetch, and the rows that it will fail to delete."""
    keys = ", ".join(str((change.kind, *change.key)) for change in changes(table, count))
    is_deleted = _IS_CHANGED.format("= 'delete'")
    source.execute(
        "CREATE SCHEMA aside",
        f"CREATE TABLE aside.changes (kind, l_orderkey, l_linenumber) AS VALUES {keys}",
        f"CREATE TABLE aside.deleted AS SELECT * FROM lineitem WHERE {is_deleted}",
        "ANALYZE aside.changes",
    )
