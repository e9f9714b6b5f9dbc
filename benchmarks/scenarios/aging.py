"""Whether a table gets slower to load and to read after many small loads."""

import time
from collections.abc import Callable, Iterator

from benchmarks.bench import Bench
from benchmarks.data.changes import TRANSACTION_SIZE, transactions
from benchmarks.data.shapes import lineitem
from benchmarks.processes import Usage
from benchmarks.results import Result
from benchmarks.tools.headrace import Headrace

_YOUNG = 10


def aging(bench: Bench, name: str) -> Iterator[Result]:
    case, table = bench.case(name, "postgres"), lineitem(bench.scaled(1_000_000, at_least=10_000))
    headrace = Headrace(case, [table])
    old = bench.scaled(1000, at_least=2 * _YOUNG)
    pending = transactions(table, old + 2 * bench.repeats)

    def after_a_change(load: Callable[[], Usage]) -> Usage:
        case.source.commit_all([next(pending)])
        return load()

    def scan() -> Usage:
        started = time.monotonic()
        headrace.stored(table).scan().to_arrow()
        return Usage(time.monotonic() - started)

    case.clear()
    headrace.seed()
    for age, loads in ((_YOUNG, _YOUNG), (old, old - _YOUNG)):
        warm = [after_a_change(headrace.load_in_this_process) for _ in range(loads)]
        # The check comes first, as it also warms up the reader.
        headrace.require_exact()
        scans = [scan() for _ in range(bench.repeats)]
        whole = [after_a_change(headrace.load) for _ in range(bench.repeats)]
        for what, runs, note in (
            ("load", whole, f"{TRANSACTION_SIZE} changes to {table.rows:,} rows"),
            ("warm-load", warm[-_YOUNG:], f"the last {_YOUNG} loads, without start-up"),
            ("scan", scans, "by PyIceberg, without start-up"),
        ):
            baseline = f"{name}-{what}-{_YOUNG}" if age == old else None
            yield Result(f"{name}-{what}-{age}", runs=runs, note=note, baseline=baseline)
    headrace.require_exact()
    case.source.restore_readers()
