"""What a statement in the log does to tables. Whatever is not understood counts as a change to all that it names."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache

from headrace.sources.mysql.catalog import Name

# The server runs what is in a comment that starts with `!`, so only the marks of such a comment are passed over.
_PASSED = r"\s+|/\*M?!\d*|\*/|/\*.*?\*/|(?:--\s|\#)[^\n]*"
_TOKENS = {
    has_escapes: re.compile(
        rf"{_PASSED}|(`(?:[^`]|``)*+`|'(?:{plain % 39}|'')*+'|\"(?:{plain % 34}|\"\")*+\"|[\w$\x80-\U0010ffff]+|.)",
        re.DOTALL,
    )
    for has_escapes, plain in ((True, r"[^%c\\]|\\."), (False, "[^%c]"))
}
_HARMLESS = {
    "BEGIN", "COMMIT", "SAVEPOINT", "RELEASE", "GRANT", "REVOKE", "FLUSH", "ANALYZE", "OPTIMIZE", "REPAIR", "INSTALL",
    "UNINSTALL", "XA",
}  # fmt: skip
_WRITES = {"INSERT", "UPDATE", "DELETE", "REPLACE", "LOAD", "SELECT", "DO", "CALL", "WITH"}
# What CREATE, ALTER and DROP may be of, without changing any table's rows.
_OTHER_OBJECTS = {
    "INDEX", "VIEW", "TRIGGER", "PROCEDURE", "FUNCTION", "EVENT", "USER", "ROLE", "SEQUENCE", "PACKAGE", "SERVER",
    "TABLESPACE", "INSTANCE", "TEMPORARY", "SPATIAL", "LIBRARY",
}  # fmt: skip
_TABLE = {"TABLE", "TABLES"}
_DATABASE = {"DATABASE", "SCHEMA"}


class Effect(Enum):
    NONE = auto()
    TRUNCATE = auto()
    ALTER = auto()
    # The tables are created, dropped or renamed.
    REPLACE = auto()
    DROP_DATABASE = auto()
    # It is logged in place of its rows, and may reach any table through triggers and views.
    WRITE = auto()
    # It undoes rows that are in the log.
    UNDO = auto()
    XA_END = auto()
    XA_COMMIT = auto()
    UNKNOWN = auto()


class Tokens:
    """A cursor over tokens. Keywords are matched in any case, and never in quotes."""

    def __init__(self, tokens: tuple[str, ...]) -> None:
        self._tokens, self._at = tokens, 0

    @property
    def rest(self) -> tuple[str, ...]:
        return self._tokens[self._at :]

    def peek(self) -> str:
        return self._tokens[self._at].upper() if self._at < len(self._tokens) else ""

    def take(self, *words: str) -> bool:
        found = tuple(token.upper() for token in self._tokens[self._at : self._at + len(words)]) == words
        self._at += found * len(words)
        return found

    def identifier(self) -> str:
        self._at += 1
        return unquoted(self._tokens[self._at - 1]) if self._at <= len(self._tokens) else ""

    def table(self, database: str) -> Name:
        first = self.identifier()
        return (first, self.identifier()) if self.take(".") else (database, first)


@dataclass(frozen=True)
class Statement:
    effect: Effect
    database: str
    tables: tuple[Name, ...] = ()
    # What follows the table's name, or the verb.
    rest: tuple[str, ...] = ()

    @property
    def words(self) -> set[str]:
        return {unquoted(token).lower() for token in self.rest}


def unquoted(token: str) -> str:
    return token[1:-1].replace(token[0] * 2, token[0]) if token[0] in '`"' and len(token) > 1 else token


def split_list(tokens: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    depth = start = 0
    for index, token in enumerate(tokens):
        depth += (token == "(") - (token == ")")
        if token == "," and not depth:
            yield tokens[start:index]
            start = index + 1
    yield tokens[start:]


@lru_cache(maxsize=256)
def parse_statement(sql: str, database: str, has_escapes: bool = True) -> Statement:
    tokens = Tokens(tuple(filter(None, _TOKENS[has_escapes].findall(sql.rstrip().rstrip(";")))))
    everything = tokens.rest
    for effect, words in ((Effect.XA_END, ("XA", "END")), (Effect.XA_COMMIT, ("XA", "COMMIT"))):
        if tokens.take(*words):
            return Statement(effect, database, rest=tokens.rest)
    if tokens.take("ROLLBACK") or tokens.take("XA", "ROLLBACK"):
        return Statement(Effect.UNDO, database)
    verb = tokens.identifier().upper()
    if verb == "TRUNCATE":
        tokens.take("TABLE")
        return Statement(Effect.TRUNCATE, database, (tokens.table(database),))
    if verb in ("CREATE", "ALTER", "DROP", "RENAME"):
        return _definition(verb, tokens, database) or Statement(Effect.UNKNOWN, database, rest=everything)
    if verb in _HARMLESS or not verb or (verb == "SET" and tokens.peek() in ("PASSWORD", "DEFAULT")):
        return Statement(Effect.NONE, database)
    return Statement(Effect.WRITE if verb in _WRITES else Effect.UNKNOWN, database, rest=everything)


def _definition(verb: str, tokens: Tokens, database: str) -> Statement | None:
    modifiers = set()
    while (kind := tokens.peek()) and kind not in _TABLE | _DATABASE | _OTHER_OBJECTS:
        modifiers.add(tokens.identifier().upper())
    tokens.identifier()
    only_if_new = tokens.take("IF", "NOT", "EXISTS")
    tokens.take("IF", "EXISTS")
    replaces = verb == "DROP" or "REPLACE" in modifiers
    if kind in _DATABASE and replaces:
        return Statement(Effect.DROP_DATABASE, tokens.identifier())
    if verb == "DROP" and kind == "INDEX" and tokens.identifier().upper() == "PRIMARY":
        return None
    if kind in _DATABASE | _OTHER_OBJECTS or only_if_new:
        return Statement(Effect.NONE, database)
    if not kind or "IGNORE" in modifiers:
        return None
    if verb == "ALTER":
        return Statement(Effect.ALTER, database, (tokens.table(database),), tokens.rest)
    tables = [tokens.table(database)]
    while verb != "CREATE" and tokens.peek():
        if tokens.identifier().upper() in (",", "TO"):
            tables.append(tokens.table(database))
    return Statement(Effect.REPLACE, database, tuple(tables))
