"""A source database on PostgreSQL."""

from pathlib import Path
from typing import Any

import psycopg2

from benchmarks.data.database import Database
from benchmarks.data.tables import Table

_SAVED = "saved_"


class Postgres(Database):
    engine = "postgres"

    def connect(self) -> Any:
        connection = psycopg2.connect(self.url)
        connection.autocommit = True
        return connection

    @property
    def schema(self) -> str:
        return "public"

    def _settle(self, *tables: Table) -> None:
        self.execute(*(f"VACUUM (FREEZE, ANALYZE) {table.name}" for table in tables), "CHECKPOINT")

    def save_readers(self) -> None:
        for slot in self._slots():
            self.execute(f"SELECT pg_copy_logical_replication_slot('{slot}', '{_SAVED}{slot}')")

    def restore_readers(self) -> None:
        slots = self._slots()
        saved = [slot for slot in slots if slot.startswith(_SAVED)]
        self.execute(
            *(f"SELECT pg_drop_replication_slot('{slot}')" for slot in slots if slot not in saved),
            *(f"SELECT pg_copy_logical_replication_slot('{slot}', '{slot.removeprefix(_SAVED)}')" for slot in saved),
        )

    def _slots(self) -> list[str]:
        query = "SELECT slot_name FROM pg_replication_slots WHERE database = current_database()"
        return [slot for (slot,) in self.execute(query)]

    def _create(self, table: Table) -> None:
        self.execute(f"CREATE TABLE {table.name} ({table.definition(self.engine)})")
        self.fill(table)
        self.execute(f"ALTER TABLE {table.name} ADD PRIMARY KEY ({', '.join(table.key)})")

    def _import(self, table: Table, file: Path) -> None:
        self.execute(f"COPY {table.name} FROM '{file}'")

    def _export(self, query: str, file: Path) -> None:
        self.execute(f"COPY ({query}) TO '{file}'")
