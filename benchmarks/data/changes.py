"""Writes to lineitem: 60% updates, 30% inserts and 10% deletes, a row to a statement, 100 to a transaction."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import duckdb

from benchmarks.data.shapes import LINES_PER_ORDER, price, quantity
from benchmarks.data.tables import Table

TRANSACTION_SIZE = 100
_ROUND = ("update",) * 6 + ("insert",) * 3 + ("delete",)
# Every tenth row may be deleted and only the others are updated, so that each statement finds its row.
_BLOCK = 10


@dataclass(frozen=True)
class Change:
    kind: str
    key: tuple[int, int]
    sql: str


@dataclass(frozen=True)
class Transaction:
    sql: str
    # Higher in each transaction, so a table's highest order tells which transactions it holds.
    highest_order: int


def changes(table: Table, count: int) -> Iterator[Change]:
    chance = random.Random(0)
    blocks = table.rows // _BLOCK
    doomed = iter(chance.sample(range(blocks), count // len(_ROUND)))
    new_rows = enumerate(_rows(table.generator(table.rows, table.rows + count)), table.rows)
    new_values = _rows(f"SELECT {quantity(101)}, {price(102)} FROM range({count}) numbers(i)")
    for number in range(count):
        kind = _ROUND[number % len(_ROUND)]
        if kind == "insert":
            row, values = next(new_rows)
            literals = ", ".join(f"'{value}'" for value in values)
            yield Change(kind, _key(row), f"INSERT INTO lineitem VALUES ({literals})")
            continue
        if kind == "update":
            key = _key(chance.randrange(blocks) * _BLOCK + chance.randrange(1, _BLOCK))
            sql = "UPDATE lineitem SET l_quantity = {}, l_extendedprice = {}, l_linestatus = 'F'"
            sql = sql.format(*next(new_values))
        else:
            key, sql = _key(next(doomed) * _BLOCK), "DELETE FROM lineitem"
        yield Change(kind, key, f"{sql} WHERE l_orderkey = {key[0]} AND l_linenumber = {key[1]}")


def transactions(table: Table, count: int) -> Iterator[Transaction]:
    pending = changes(table, count * TRANSACTION_SIZE)
    while batch := list(islice(pending, TRANSACTION_SIZE)):
        statements = ["BEGIN", *(change.sql for change in batch), "COMMIT"]
        yield Transaction("; ".join(statements), max(change.key[0] for change in batch))


def _key(row: int) -> tuple[int, int]:
    order, line = divmod(row, LINES_PER_ORDER)
    return order + 1, line + 1


def _rows(query: str) -> Iterator[tuple[object, ...]]:
    with duckdb.connect() as engine:
        engine.execute(query)
        while rows := engine.fetchmany(10_000):
            yield from rows
