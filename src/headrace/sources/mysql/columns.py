"""Gives a table's columns ids that last through renames, by reading the DDL since its last load."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import astuple, dataclass, field
from typing import Any

from headrace.sources.base import NotInLogError
from headrace.sources.mysql.binlog import Chunk
from headrace.sources.mysql.catalog import Field, Name, Table
from headrace.sources.mysql.history import History
from headrace.sources.mysql.session import Session, quoted
from headrace.sources.mysql.statements import Effect
from headrace.sources.mysql.types import Definition

Origin = dict[str, Any]


@dataclass
class Columns:
    # In the table's order.
    ids: list[str]
    # By id: the text of the value that rows from before a new column have in it.
    fills: dict[str, str] = field(default_factory=dict)
    why_reseed: str | None = None


def to_origin(table: Table, columns: Columns) -> list[list[Any]]:
    return [[identity, *astuple(each.definition)] for identity, each in zip(columns.ids, table.fields, strict=True)]


def from_origin(origin: Origin) -> list[tuple[str, Definition]]:
    return [(identity, Definition(*rest)) for identity, *rest in origin.get("columns", [])]


def is_altered(table: Table, origin: Origin) -> bool:
    return [definition for _, definition in from_origin(origin)] != [each.definition for each in table.fields]


def by_name(table: Table, earlier: Iterable[tuple[str, str]]) -> Columns:
    """`earlier` has ids with their last known names."""
    ids = {name.lower(): identity for identity, name in earlier}
    found = [ids.get(name.lower()) for name in table.definitions]
    # A new column may have a name that a renamed one has as its id.
    return Columns(
        [identity or name + "@" * (name in found) for identity, name in zip(found, table.definitions, strict=True)]
    )


def follow_ddl(
    session: Session,
    chunks: Iterable[Chunk],
    tables: Mapping[Name, tuple[Table, Origin, int]],
    fold: Callable[[str], str],
) -> dict[Name, Columns]:
    """Each table comes with its origin, and the position that that is of."""
    histories = {name: History(name, from_origin(origin), fold) for name, (_, origin, _) in tables.items()}
    reasons: dict[Name, str] = {}
    for chunk in chunks:
        for index, statement in chunk.statements():
            if statement.effect not in (Effect.ALTER, Effect.REPLACE, Effect.UNKNOWN, Effect.DROP_DATABASE):
                continue
            for name, history in histories.items():
                if chunk.positions[index] > tables[name][2] and history.concerns(statement):
                    try:
                        history.follow(statement, int(chunk.positions[index]))
                    except NotInLogError as reason:
                        reasons.setdefault(name, str(reason))
    found = {}
    for name, (table, origin, _) in tables.items():
        found[name] = columns = by_name(table, ((slot.id, slot.name) for slot in histories[name].slots))
        old = dict(from_origin(origin))
        try:
            histories[name].check(table.fields)
            added = {
                identity: each for identity, each in zip(columns.ids, table.fields, strict=True) if identity not in old
            }
            columns.fills = {
                identity: _fill(session, table, each) for identity, each in added.items() if each.default is not None
            }
        except NotInLogError as reason:
            reasons.setdefault(name, str(reason))
        columns.why_reseed = reasons.get(name)
    return found


def _fill(session: Session, table: Table, new: Field) -> str:
    """Only the server prints a default as it prints a value, and only beside a row."""
    column = new.definition
    value = column.selected(f"DEFAULT({quoted(column.name)})")
    text = f"concat('\\\\x', hex({value}))" if column.lake_type == "binary" else f"CAST({value} AS CHAR)"
    with suppress(IndexError):
        return str(session.value(f"SELECT {text} FROM {table.sql_name} LIMIT 1"))
    raise NotInLogError(f"the column {column.name} was added, and its default cannot be read while the table is empty")
