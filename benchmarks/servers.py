"""The source servers. None offers TLS, so every tool connects without it."""

import tempfile
from contextlib import ExitStack

from headrace.demo.mysql import MysqlServer
from headrace.demo.postgres import PostgresServer

# A log that is read again and again has a server to itself, or other scenarios' writes would lengthen it.
SERVERS = (
    "postgres",
    "postgres-cdc",
    "postgres-upsert",
    "postgres-large",
    "postgres-idle",
    "postgres-transaction",
    "mysql",
    "mysql-cdc",
)
URLS_FILE = "servers.json"


def start_server(name: str, cleanup: ExitStack) -> str:
    """Its URL, with `{}` for the database."""
    if name.startswith("mysql"):
        mysql = MysqlServer(
            tls_version="",
            default_time_zone="+00:00",
            innodb_buffer_pool_size="2G",
            innodb_redo_log_capacity="1G",
            secure_file_priv=tempfile.gettempdir(),
        )
        return cleanup.enter_context(mysql).url("{}")
    # Autovacuum would run beside one tool and not another, and add to the log between repeats.
    postgres = PostgresServer(
        autovacuum="off", shared_buffers="1GB", max_wal_size="4GB", max_replication_slots="30", timezone="UTC"
    )
    return cleanup.enter_context(postgres).url("{}?sslmode=disable")
