"""What the server and the user lack, with the statements that a DBA runs to mend it."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

import pymysql

from headrace.sources.base import Finding
from headrace.sources.mysql.catalog import Table
from headrace.sources.mysql.replica import replica_status
from headrace.sources.mysql.server import LogEnd, Server
from headrace.sources.mysql.session import Session, quoted

_ENOUGH_RETENTION_HOURS = 72
_WITHOUT_LOG = "Or use capture: watermark or diff."


def log_findings(server: Server, end: LogEnd, tables: Sequence[Table]) -> list[Finding]:
    schemas = sorted({table.label.schema for table in tables})
    return [*_settings(server), *_filters(end, schemas), *_privileges(server, schemas), *_retention(server)]


def grant_select(session: Session, table: Table) -> Finding:
    user = _account(session)
    return Finding(f"{user} may not read all of {table.label}.", (f"GRANT SELECT ON {table.sql_name} TO {user}",))


def _account(session: Session) -> str:
    name, _, host = session.value("SELECT current_user()").rpartition("@")
    return f"{quoted(name)}@{quoted(host)}"


def _is_rds(server: Server) -> bool:
    return bool(server.variables["basedir"].startswith("/rdsdbbin"))


def _set(server: Server, name: str, value: object) -> tuple[str, ...]:
    if _is_rds(server):
        return (f"-- In the RDS parameter group, set {name} = {value}.",)
    if server.session.is_mariadb:
        return f"SET GLOBAL {name} = {value}", f"-- To keep it after a restart, put {name} = {value} in my.cnf."
    return (f"SET PERSIST {name} = {value}",)


def _settings(server: Server) -> Iterator[Finding]:
    variables = server.variables
    if variables["log_bin"] != "ON":
        fix = "turn automated backups on" if _is_rds(server) else "put log_bin in my.cnf, and restart"
        yield Finding(f"log_bin is OFF, and log capture needs it ON. {_WITHOUT_LOG}", (f"-- For log_bin, {fix}.",))
    for name, needed in (("binlog_format", "ROW"), ("binlog_row_image", "FULL")):
        if variables[name] != needed:
            message = (
                f'{name} is "{variables[name]}", and log capture needs "{needed}". Set it, and let clients reconnect.'
            )
            yield Finding(f"{message} {_WITHOUT_LOG}", _set(server, name, needed))
    if "OFF" in (variables.get("log_replica_updates"), variables.get("log_slave_updates")) and _is_replica(server):
        yield Finding(
            "This server is a replica, and log_slave_updates is OFF, so its log lacks what it replicates.",
            ("-- Put log_slave_updates in my.cnf, and restart.",),
        )


def _is_replica(server: Server) -> bool:
    with suppress(pymysql.MySQLError):
        return bool(replica_status(server.session))
    return server.session.is_mariadb and bool(server.session.value("SELECT @@gtid_slave_pos"))


def _filters(end: LogEnd, schemas: Sequence[str]) -> Iterator[Finding]:
    for schema in schemas:
        if end.only_databases and schema not in end.only_databases.split(","):
            yield Finding(f"binlog_do_db leaves {schema} out of the log. Add it in my.cnf, and restart. {_WITHOUT_LOG}")
        elif not end.only_databases and schema in end.ignored_databases.split(","):
            yield Finding(
                f"binlog_ignore_db leaves {schema} out of the log. Remove it in my.cnf, and restart. {_WITHOUT_LOG}"
            )
    if end.only_databases or end.ignored_databases:
        yield Finding(
            "The log is filtered by database, so DDL that is run from another database may be missed.", is_warning=True
        )


def _privileges(server: Server, schemas: Sequence[str]) -> Iterator[Finding]:
    def has(privileges: str, scope: str = r"\*\.\*") -> bool:
        return any(
            re.match(rf"GRANT .*\b(ALL PRIVILEGES|{privileges})\b.* ON {scope}", grant) for grant in server.grants
        )

    if not (has("REPLICATION (SLAVE|REPLICA)(?! ADMIN)") and has("REPLICATION CLIENT|BINLOG MONITOR|SUPER")):
        user = _account(server.session)
        yield Finding(
            f"{user} may not read the log.", (f"GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {user}",)
        )
    if not (server.session.is_mariadb or has("RELOAD|FLUSH_TABLES") or has("LOCK TABLES", "")):
        user = _account(server.session)
        grants = tuple(f"GRANT LOCK TABLES ON {quoted(schema)}.* TO {user}" for schema in schemas)
        yield Finding(f"{user} may not lock tables, which a seed does for a moment.", grants)


def _retention(server: Server) -> Iterator[Finding]:
    hours = int(server.variables["binlog_expire_logs_seconds"]) / 3600 or float("inf")
    name, fix = "binlog_expire_logs_seconds", f"Set it to {_ENOUGH_RETENTION_HOURS * 3600} or more"
    if _is_rds(server):
        name, fix = (
            "binlog retention hours",
            f"Run CALL mysql.rds_set_configuration('binlog retention hours', {_ENOUGH_RETENTION_HOURS})",
        )
        with suppress(pymysql.MySQLError):
            settings = {row[0]: row[1] for row in server.session.rows("CALL mysql.rds_show_configuration")}
            hours = int(settings.get(name) or 0)
    if hours < _ENOUGH_RETENTION_HOURS:
        yield Finding(
            f"{name} keeps the log for {hours:.3g} hours. "
            f"If no run comes in that time, all tables are seeded anew. {fix}.",
            is_warning=True,
        )
