"""The kinds of source."""

from benchmarks.data.database import Database
from benchmarks.data.mysql import Mysql
from benchmarks.data.postgres import Postgres

ENGINES = (Postgres.engine, Mysql.engine)


def open_database(url: str) -> Database:
    return Mysql(url) if url.startswith("mysql") else Postgres(url)
