"""A backlog of changes, against Debezium only reading them."""

from benchmarks.bench import Bench
from benchmarks.case import Expected
from benchmarks.data.changes import TRANSACTION_SIZE, transactions
from benchmarks.race import Entry, race
from benchmarks.results import Result
from benchmarks.scenarios.seed import lineitem
from benchmarks.tools.debezium import Debezium
from benchmarks.tools.headrace import Headrace


def cdc(bench: Bench, name: str, engine: str) -> list[Result]:
    case, table = bench.case(name, f"{engine}-cdc"), lineitem(bench)
    headrace, debezium = Headrace(case, [table]), Debezium(case, [table])
    count = bench.scaled(10_000)
    changes = count * TRANSACTION_SIZE
    peers = [debezium] if debezium.name in bench.tools else []

    def prepare() -> Expected:
        headrace.seed()
        for peer in peers:
            peer.mark_start()
        case.save(headrace, *peers)
        case.source.commit_all(transactions(table, count))
        return headrace.source_checksums()

    expected = case.prepare_once(prepare, *peers)
    entries = [
        Entry(headrace, headrace.load, lambda: headrace.difference(expected), f"{changes:,} changes"),
        Entry(debezium, lambda: debezium.read(changes), lambda: debezium.difference(changes), "only counts events"),
    ]
    return race(bench, case, entries)
