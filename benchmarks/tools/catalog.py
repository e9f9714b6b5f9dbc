"""Looks into an Iceberg catalog in SQLite, cheaply enough to be polled."""

import sqlite3
from contextlib import closing
from pathlib import Path


def metadata_location(catalog: Path, namespace: str, table: str) -> str:
    query = "SELECT metadata_location FROM iceberg_tables WHERE table_namespace = ? AND table_name = ?"
    with closing(sqlite3.connect(catalog, timeout=60)) as connection:
        [(location,)] = connection.execute(query, (namespace, table)).fetchall()
    return str(location)
