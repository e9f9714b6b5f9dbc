"""Follows a table's columns through the log's DDL. Row events have neither names nor ids, only positions."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from headrace.model.doubt import Doubt
from headrace.sources.base import NotInLogError
from headrace.sources.mysql.catalog import Field, Name
from headrace.sources.mysql.statements import Effect, Statement, Tokens, split_list, unquoted
from headrace.sources.mysql.types import Definition

_INDEXES = {"INDEX", "KEY", "UNIQUE", "FULLTEXT", "SPATIAL", "VECTOR", "CHECK", "CONSTRAINT", "FOREIGN"}
# Clauses that start with these change no row.
_HARMLESS = {
    "ALGORITHM", "LOCK", "FORCE", "COMMENT", "AUTO_INCREMENT", "ROW_FORMAT", "KEY_BLOCK_SIZE", "DISABLE", "ENABLE",
    "DEFAULT", "CHARACTER", "CHARSET", "COLLATE", "STATS_PERSISTENT", "STATS_AUTO_RECALC", "STATS_SAMPLE_PAGES",
    "ANALYZE", "OPTIMIZE", "REBUILD", "REORGANIZE", "COALESCE", "PARTITION", "REMOVE", "ENCRYPTION", "COMPRESSION", "",
}  # fmt: skip


@dataclass(frozen=True)
class Slot:
    id: str
    name: str


@dataclass(frozen=True)
class _Placing:
    slot: Slot
    # None to leave it where it is, and empty to put it first.
    after: str | None


class History:
    def __init__(self, name: Name, columns: Sequence[tuple[str, Definition]], fold: Callable[[str], str]) -> None:
        """`fold` gives the spelling under which the server takes two table names for one."""
        self._name, self._fold = name, fold
        self._before = dict(columns)
        self.slots = [Slot(identity, definition.name) for identity, definition in columns]
        self._alterations: Counter[str] = Counter()

    def concerns(self, statement: Statement) -> bool:
        schema, name = map(self._fold, self._name)
        if statement.effect is Effect.DROP_DATABASE:
            return self._fold(statement.database) == schema
        if any(
            (self._fold(its_schema), self._fold(its_name)) == (schema, name)
            for its_schema, its_name in statement.tables
        ):
            return True
        # A statement in another character set may spell the name in bytes that we cannot read.
        if not f"{schema}{name}".isascii() and any(
            "\ufffd" in word for word in (*statement.words, *sum(statement.tables, ()))
        ):
            return True
        words = {token.upper() for token in statement.rest}
        may_name_another = statement.effect is Effect.UNKNOWN or (
            statement.effect is Effect.ALTER and words & {"TABLE", "RENAME"}
        )
        in_schema = self._fold(statement.database) == schema or schema.lower() in statement.words
        return bool(may_name_another and in_schema and self._is_named_as_table(statement))

    def follow(self, statement: Statement, position: int) -> Doubt | None:
        """Take in a statement that concerns the table, other than a TRUNCATE of it."""
        if statement.effect in (Effect.REPLACE, Effect.DROP_DATABASE):
            raise NotInLogError("another table has taken its name")
        if statement.effect is not Effect.ALTER or not self.is_target(statement):
            raise NotInLogError("a statement in the log names it, and may have changed any row")
        doubt, placings = None, []
        # Each clause means a column by the name that it had before the statement.
        named = {slot.name.lower(): slot for slot in self.slots}
        for clause in map(Tokens, split_list(statement.rest)):
            if clause.take("TRUNCATE", "PARTITION") or clause.take("DROP", "PARTITION"):
                return Doubt("a partition was emptied, and the log does not name its rows", only_deletes=True)
            if clause.take("DROP", "FOREIGN") or clause.take("DROP", "CONSTRAINT"):
                doubt = Doubt("a foreign key was dropped, and the log leaves out what it had cascaded")
            else:
                placings += self._clause(clause, named, position)
        for placing in placings:
            self._place(placing)
        return doubt

    def is_target(self, statement: Statement) -> bool:
        return tuple(map(self._fold, statement.tables[0])) == tuple(map(self._fold, self._name))

    def check(self, fields: Sequence[Field]) -> None:
        """That the statements lead to these columns, and that none of them changed a stored value."""
        if [slot.name.lower() for slot in self.slots] != [field.definition.name.lower() for field in fields]:
            raise NotInLogError("its columns were altered in a way that the log does not show")
        for slot, field in zip(self.slots, fields, strict=True):
            if self._alterations[slot.id] > 1:
                raise NotInLogError(f"{slot.name} was altered more than once, which may have changed any value")
            if slot.id in self._before and not field.definition.keeps_values_of(self._before[slot.id]):
                raise NotInLogError(f"the type of {slot.name} was changed, which may have changed any value")
            if slot.id not in self._before and not (
                field.has_constant_default and (field.default is not None or field.definition.is_nullable)
            ):
                raise NotInLogError(
                    f"the new column {slot.name} has no constant default, and the log leaves out its values"
                )

    def _is_named_as_table(self, statement: Statement) -> bool:
        tokens = statement.rest
        return any(
            unquoted(token).lower() == self._name[1].lower()
            and (statement.effect is Effect.UNKNOWN or before.upper() in ("TABLE", "RENAME", "TO", "AS", "."))
            for before, token in zip(("", *tokens), tokens, strict=False)
        )

    def _clause(self, clause: Tokens, named: dict[str, Slot], position: int) -> list[_Placing]:
        words = {token.upper() for token in clause.rest}
        verb = clause.identifier().upper()
        if "PRIMARY" in words:
            raise NotInLogError("its primary key was replaced")
        is_engine_kept = verb == "ENGINE" and "INNODB" in words
        if (
            verb in _HARMLESS
            or is_engine_kept
            or (verb in ("ADD", "DROP", "ALTER", "RENAME") and clause.peek() in {*_INDEXES, "PARTITION"})
        ):
            return []
        if not clause.take("COLUMN") and verb not in ("ADD", "DROP", "ALTER", "CHANGE", "MODIFY"):
            raise NotInLogError(f"it was altered with {verb}, which may have changed any row")
        may_be_idle = clause.take("IF", "EXISTS") or clause.take("IF", "NOT", "EXISTS")
        if verb == "ADD":
            added = list(split_list(clause.rest[1:-1])) if clause.peek() == "(" else [clause.rest]
            added = [each for each in added if each and not (may_be_idle and unquoted(each[0]).lower() in named)]
            return [self._altered(Slot(f"{unquoted(each[0])}@{position}", unquoted(each[0])), each) for each in added]
        if (slot := named.get(clause.identifier().lower())) is None:
            if may_be_idle:
                return []
            raise NotInLogError("its columns were altered in a way that the log does not show")
        if verb == "DROP":
            self.slots = [each for each in self.slots if each.id != slot.id]
            return []
        if verb == "ALTER":
            # A default matters only for the rows that were there when the column was added.
            return [] if slot.id in self._before else [self._altered(slot, ())]
        clause.take("TO")
        slot = slot if verb == "MODIFY" else replace(slot, name=clause.identifier())
        self.slots = [slot if each.id == slot.id else each for each in self.slots]
        return [] if verb == "RENAME" else [self._altered(slot, clause.rest)]

    def _altered(self, slot: Slot, definition: tuple[str, ...]) -> _Placing:
        self._alterations[slot.id] += 1
        words = [token.upper() for token in definition]
        if len(words) > 2 and words[-2] == "AFTER":
            return _Placing(slot, unquoted(definition[-1]))
        return _Placing(slot, "" if len(words) > 1 and words[-1] == "FIRST" else None)

    def _place(self, placing: _Placing) -> None:
        others = [slot for slot in self.slots if slot.id != placing.slot.id]
        names = ["", *(slot.name.lower() for slot in others)]
        if placing.after is None:
            self.slots += [placing.slot] if len(others) == len(self.slots) else []
        elif placing.after.lower() in names:
            index = names.index(placing.after.lower())
            self.slots = [*others[:index], placing.slot, *others[index:]]
        else:
            raise NotInLogError("its columns were altered in a way that the log does not show")
