"""Connections to MySQL and MariaDB, all set up alike, and their errors in our terms."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import pymysql

from headrace.model.connection import Connection
from headrace.model.errors import HeadraceError, did_you_mean
from headrace.sources.base import connection_failure, query_failure

_SETTINGS = (
    # These change how values are printed.
    "time_zone = '+00:00', sql_mode = '', character_set_results = utf8mb4, sql_quote_show_create = 1, "
    "sql_select_limit = 18446744073709551615, sql_big_selects = 1, lock_wait_timeout = 600, "
    # The server waits while we convert what it has sent.
    "net_write_timeout = 3600, wait_timeout = 604800"
)
_TLS_FILES = {"ssl_ca": "ca", "ssl_cert": "cert", "ssl_key": "key"}
_TLS_MODES = ("DISABLED", "PREFERRED", "REQUIRED", "VERIFY_CA", "VERIFY_IDENTITY")
_OPTIONS = ("ssl", "ssl_mode", "unix_socket", "connect_timeout", *_TLS_FILES)
# Extras that Airflow's own hook has, and that mean nothing here.
_NOT_FOR_US = ("charset", "cursor", "client", "local_infile", "use_unicode")
# Too many connections, shutdowns, lock waits, deadlocks, kills, and lost connections.
_TRANSIENT = {1040, 1053, 1152, 1158, 1159, 1160, 1161, 1203, 1205, 1213, 1317, 1927, 2003, 2006, 2013, 3024, 4031}
ACCESS_DENIED = {1044, 1045, 1142, 1143, 1227, 1370}


class Session:
    def __init__(self, connection: Connection) -> None:
        self.id = connection.id
        self.link: Any = _connect(connection)
        self.is_mariadb: bool = "MariaDB" in self.link.server_version
        no_time_limit = "max_statement_time = 0" if self.is_mariadb else "max_execution_time = 0"
        self.rows(f"SET {_SETTINGS}, {no_time_limit}")

    def rows(self, sql: str, *parameters: object) -> list[tuple[Any, ...]]:
        with self.link.cursor() as cursor:
            cursor.execute(sql, parameters or None)
            return list(cursor.fetchall())

    def value(self, sql: str, *parameters: object) -> Any:
        return self.rows(sql, *parameters)[0][0]

    def if_allowed(self, sql: str) -> list[tuple[Any, ...]] | None:
        try:
            return self.rows(sql)
        except pymysql.MySQLError as error:
            if code_of(error) not in ACCESS_DENIED:
                raise
            return None

    def constant(self, value: object) -> str:
        return f"X'{value.hex()}'" if isinstance(value, bytes) else str(self.link.escape(value))

    def close(self) -> None:
        with suppress(pymysql.MySQLError):
            self.link.close()


def quoted(*names: str) -> str:
    return ".".join("`" + name.replace("`", "``") + "`" for name in names)


def code_of(error: pymysql.MySQLError) -> int:
    return error.args[0] if error.args and isinstance(error.args[0], int) else 0


def _connect(connection: Connection) -> Any:
    extra = connection.extra
    for name in extra.keys() - {*_OPTIONS, *_NOT_FOR_US}:
        hint = did_you_mean(name, _OPTIONS) or f" The options are {', '.join(_OPTIONS)}."
        raise HeadraceError(f"{connection.id}: {name} is not an option of a MySQL connection.{hint}")
    try:
        link: Any = pymysql.connect(
            host=connection.host,
            port=connection.port or 3306,
            database=connection.database,
            user=connection.login,
            password=(connection.password or "").encode(),
            unix_socket=extra.get("unix_socket"),
            connect_timeout=int(extra.get("connect_timeout", 15)),
            autocommit=True,
            program_name="headrace",
            defer_connect=True,
            # Else PyMySQL loads the system's certificates for each connection, only to ignore them.
            ssl_disabled=True,
        )
        _set_up_tls(link, connection)
        link.connect()
    except pymysql.MySQLError as error:
        cause = str(error.args[-1])
        is_refusal = code_of(error) not in _TRANSIENT or "SSL" in cause
        raise connection_failure(connection.id, cause, is_refusal) from None
    except (OSError, ValueError) as error:
        raise connection_failure(connection.id, f"its options cannot be used: {error}", is_refusal=True) from None
    return link


def _set_up_tls(link: Any, connection: Connection) -> None:
    extra = connection.extra
    nested = extra.get("ssl") or {}
    if not isinstance(nested, dict):
        raise ValueError("ssl must be a JSON object. In a URI, write ssl_mode, ssl_ca, ssl_cert and ssl_key")
    files = {short: extra.get(name) or nested.get(short) for name, short in _TLS_FILES.items()}
    implied = "VERIFY_IDENTITY" if files["ca"] else "REQUIRED" if nested or files["cert"] else "PREFERRED"
    mode = str(extra.get("ssl_mode", implied)).upper()
    if mode not in _TLS_MODES:
        raise ValueError(f"ssl_mode must be one of {', '.join(_TLS_MODES)}")
    if mode != "DISABLED":
        link.ssl, link.ctx, link._ssl_required = True, _tls_context(mode, **files), mode != "PREFERRED"


@cache
def _tls_context(mode: str, ca: str | None, cert: str | None, key: str | None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = mode == "VERIFY_IDENTITY"
    if not mode.startswith("VERIFY"):
        context.verify_mode = ssl.CERT_NONE
    elif ca:
        context.load_verify_locations(ca)
    else:
        context.load_default_certs()
    if cert:
        context.load_cert_chain(cert, key)
    return context


@contextmanager
def translated_errors(connection_id: str) -> Iterator[None]:
    try:
        yield
    except pymysql.MySQLError as error:
        is_transient = code_of(error) in _TRANSIENT or isinstance(error, pymysql.InterfaceError)
        raise query_failure(connection_id, str(error.args[-1]) or "the connection was lost", is_transient) from None


def lost_connection(connection_id: str) -> HeadraceError:
    return query_failure(connection_id, "the connection was lost", is_transient=True)
