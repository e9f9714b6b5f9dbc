"""A source database on MySQL."""

from pathlib import Path
from typing import Any

import pymysql
from pymysql.constants import CLIENT

from benchmarks.data.database import Database
from benchmarks.data.tables import Table


class Mysql(Database):
    engine = "mysql"

    def connect(self) -> Any:
        return pymysql.connect(
            host=self.address.hostname,
            port=self.address.port or 0,
            user=self.address.username,
            password=self.address.password or "",
            database=self.name,
            autocommit=True,
            ssl_disabled=True,
            client_flag=CLIENT.MULTI_STATEMENTS,
        )

    @property
    def schema(self) -> str:
        return self.name

    def _settle(self, *tables: Table) -> None:
        names = ", ".join(table.name for table in tables)
        self.execute(f"ANALYZE LOCAL TABLE {names}", f"FLUSH TABLES {names} FOR EXPORT")

    def save_readers(self) -> None:
        """A reader of the binary log keeps its own position."""

    def restore_readers(self) -> None:
        """A reader of the binary log keeps its own position."""

    def _create(self, table: Table) -> None:
        key = f"PRIMARY KEY ({', '.join(table.key)})"
        self.execute(f"CREATE TABLE {table.name} ({table.definition(self.engine)}, {key})")
        self.fill(table)

    def _import(self, table: Table, file: Path) -> None:
        self.execute("SET sql_log_bin = 0", f"LOAD DATA INFILE '{file}' INTO TABLE {table.name}")

    def _export(self, query: str, file: Path) -> None:
        self.execute(f"{query} INTO OUTFILE '{file}'")
