"""How long after its commit a transaction can be read, while `headrace stream` follows steady writes."""

import statistics
import time
from collections.abc import Iterator
from contextlib import closing

from benchmarks.bench import Bench
from benchmarks.data.changes import TRANSACTION_SIZE, Transaction, transactions
from benchmarks.data.database import Database
from benchmarks.processes import Process, RunError, Usage
from benchmarks.results import Result
from benchmarks.scenarios.seed import lineitem
from benchmarks.scenarios.versions import VersionWatcher
from benchmarks.tools.headrace import Headrace
from headrace.sources.waiting import wait_for

_TRANSACTIONS_PER_SECOND = 2000 // TRANSACTION_SIZE
_PATIENCE_SECONDS = 120


def stream(bench: Bench, name: str) -> Iterator[Result]:
    case, table = bench.case(name, "postgres"), lineitem(bench)
    headrace = Headrace(case, [table])
    first, *steady = transactions(table, 1 + bench.scaled(600) * _TRANSACTIONS_PER_SECOND)
    case.clear()
    headrace.seed()
    with headrace.start("stream") as process, VersionWatcher(headrace, table) as versions:
        case.source.commit_all([first])
        _await(first, versions, process)
        commits = _write_steadily(case.source, steady)
        _await(steady[-1], versions, process)
        usage = process.stop()
    headrace.require_exact()
    case.source.restore_readers()

    readable = versions.times_of([transaction.highest_order for transaction in steady])
    delays = [seen - committed for seen, committed in zip(readable, commits, strict=True)]
    percentiles = statistics.quantiles(delays, n=100, method="inclusive")
    for label, delay in (("p50", percentiles[49]), ("p95", percentiles[94]), ("max", max(delays))):
        yield Result(f"{name}-delay-{label}", runs=[Usage(delay)], note="from commit to readable")
    rate = (len(commits) - 1) * TRANSACTION_SIZE / (commits[-1] - commits[0])
    memory = [megabytes for when, megabytes in process.memory if commits[0] <= when <= commits[-1]]
    fifth = max(1, len(memory) // 5)
    trend = f"{statistics.median(memory[:fifth]):.0f} MB early, {statistics.median(memory[-fifth:]):.0f} MB late"
    yield Result(name, runs=[usage], note=f"{rate:,.0f} changes a second; {trend}")


def _write_steadily(source: Database, pending: list[Transaction]) -> list[float]:
    """When each was committed."""
    started, commits = time.monotonic(), []
    with closing(source.connect()) as connection, connection.cursor() as cursor:
        for number, transaction in enumerate(pending):
            time.sleep(max(0, started + number / _TRANSACTIONS_PER_SECOND - time.monotonic()))
            cursor.execute(transaction.sql)
            commits.append(time.monotonic())
    return commits


def _await(transaction: Transaction, versions: VersionWatcher, process: Process) -> None:
    def is_readable() -> bool:
        if not process.is_running():
            process.wait()
            raise RunError("the stream ended by itself")
        return versions.highest_order() >= transaction.highest_order

    if not wait_for(is_readable, _PATIENCE_SECONDS):
        raise RunError(f"a transaction was not readable {_PATIENCE_SECONDS} s after its commit")
