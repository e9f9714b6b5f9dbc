"""Finds the tables whose rows foreign keys may have changed. Before MySQL 9.6, that leaves nothing in the log."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from headrace.model.doubt import Doubt
from headrace.sources.mysql.catalog import Name
from headrace.sources.mysql.session import Session, quoted

_FOREIGN_KEYS = """
SELECT table_name, constraint_name, referenced_table_schema, referenced_table_name, column_name, referenced_column_name
FROM information_schema.key_column_usage WHERE table_schema = %s AND referenced_table_name IS NOT NULL
"""


@dataclass(frozen=True)
class Change:
    table: Name
    is_delete: bool
    # Of an update: the columns that it may have changed, in lower case. None for any.
    columns: frozenset[str] | None = None


@dataclass(frozen=True)
class _ForeignKey:
    name: str
    child: Name
    columns: frozenset[str]
    referenced: frozenset[str]


class Cascades:
    def __init__(self, session: Session, schemas: Iterable[str]) -> None:
        self._session = session
        self._definitions: dict[Name, str | None] = {}
        self._by_parent: dict[Name, list[_ForeignKey]] = defaultdict(list)
        read: set[str] = set()
        while unread := {*schemas, *(schema for schema, _ in self._by_parent)} - read:
            read.add(schema := unread.pop())
            pairs = defaultdict(list)
            for child, name, parent_schema, parent, column, referenced in session.rows(_FOREIGN_KEYS, schema):
                pairs[child, name, (parent_schema, parent)].append((column.lower(), referenced.lower()))
            for (child, name, parent), found in pairs.items():
                columns, referenced = map(frozenset, zip(*found, strict=True))
                self._by_parent[parent].append(_ForeignKey(name, (schema, child), columns, referenced))

    def referenced_columns(self, table: Name) -> set[str]:
        return {column for key in self._by_parent.get(table, []) for column in key.referenced}

    def doubts(self, changes: set[Change]) -> Iterator[tuple[Name, Doubt]]:
        seen, waiting = set(changes), list(changes)
        while waiting:
            change = waiting.pop()
            for key in self._by_parent.get(change.table, []):
                if result := self._result(change, key):
                    reason = f"the log leaves out what its foreign key {key.name} cascades"
                    yield key.child, Doubt(reason, only_deletes=result.is_delete)
                    waiting += {result} - seen
                    seen.add(result)

    def _result(self, change: Change, key: _ForeignKey) -> Change | None:
        if not change.is_delete and change.columns is not None and not change.columns & key.referenced:
            return None
        action = self._action(key, "DELETE" if change.is_delete else "UPDATE")
        if action == "CASCADE" and change.is_delete:
            return Change(key.child, is_delete=True)
        return Change(key.child, False, key.columns) if action else None

    def _action(self, key: _ForeignKey, event: str) -> str | None:
        # MariaDB hides a key's rules in information_schema from those who may only read.
        if key.child not in self._definitions:
            shown = self._session.if_allowed(f"SHOW CREATE TABLE {quoted(*key.child)}")
            self._definitions[key.child] = shown[0][1] if shown else None
        line = re.search(rf"CONSTRAINT {re.escape(quoted(key.name))} FOREIGN KEY.*", self._definitions[key.child] or "")
        found = re.search(rf"ON {event} (CASCADE|SET)", line[0]) if line else None
        return found[1] if found else None if line else "SET"
