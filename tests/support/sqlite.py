"""A SQLite database of a test's own."""

import sqlite3
from urllib.parse import quote

from tests.support.values import plain_name


class SqliteDatabase:
    def __init__(self, path):
        self.path, self.url = path, f"sqlite:///{quote(str(path))}"
        self._link = sqlite3.connect(path, isolation_level=None)
        self._link.execute("PRAGMA journal_mode = WAL")

    def execute(self, sql):
        self._link.executescript(sql)

    def tables(self):
        names = self._link.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        return {plain_name(name): '"' + name.replace('"', '""') + '"' for (name,) in names}

    def texts(self, table):
        cursor = self._link.execute(f"SELECT * FROM {table}")
        return [each[0] for each in cursor.description], [tuple(map(_text, row)) for row in cursor]

    def drop(self):
        self._link.close()


def _text(value):
    return None if value is None else f"\\x{value.hex()}" if isinstance(value, bytes) else str(value)
