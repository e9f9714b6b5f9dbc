"""Starts snapshots on several sessions that all show the source as it was at one position of its log."""

from collections.abc import Sequence
from dataclasses import replace

import pymysql

from headrace.model.errors import TransientError
from headrace.sources.base import TableMovedError
from headrace.sources.mysql.server import LogEnd, Server
from headrace.sources.mysql.session import ACCESS_DENIED, Session, code_of
from headrace.sources.waiting import wait_for

# While a lock is waited for, the table's writers wait too.
_LOCK_WAIT_SECONDS = 1
LOCK_SECONDS = 60
_LOCK_TIMED_OUT, _DEADLOCK, _NO_SUCH_TABLE = 1205, 1213, 1146
_LONG_STATEMENTS = (
    "SELECT count(*) FROM information_schema.processlist WHERE command IN ('Query', 'Execute') AND time > 1"
)


def start_snapshot(session: Session) -> None:
    session.rows("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
    session.rows("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")


def shared_snapshot(server: Server, sessions: Sequence[Session], tables: Sequence[str]) -> tuple[LogEnd, list[Session]]:
    """The position, and those of the sessions that are at it. It holds for these tables, if for no others."""
    if server.session.is_mariadb:
        return _without_a_lock(server, sessions)
    locker = server.session
    locker.rows(f"SET lock_wait_timeout = {_LOCK_WAIT_SECONDS}")
    try:
        if not wait_for(lambda: _lock(locker, tables), LOCK_SECONDS, first_pause=_LOCK_WAIT_SECONDS):
            raise TransientError(
                f"{locker.id}: a seed needs its tables to be without writers for a moment, "
                f"and for {LOCK_SECONDS} seconds they were not. "
                "End the long transaction (see information_schema.innodb_trx), or set seed_connection."
            )
        for session in sessions:
            start_snapshot(session)
        return server.log_end(), list(sessions)
    finally:
        locker.rows("UNLOCK TABLES")
        locker.rows("SET lock_wait_timeout = 600")


def _lock(session: Session, tables: Sequence[str]) -> bool:
    """Table locks wait for open writers. The global one does not, but stalls everything behind a long statement."""
    if _tries(session, f"LOCK TABLES {', '.join(f'{table} READ' for table in tables)}"):
        return True
    return not session.value(_LONG_STATEMENTS) and _tries(session, "FLUSH TABLES WITH READ LOCK")


def _tries(session: Session, statement: str) -> bool:
    try:
        session.rows(statement)
    except pymysql.MySQLError as error:
        if code_of(error) == _NO_SUCH_TABLE:
            raise TableMovedError from None
        if code_of(error) not in (_LOCK_TIMED_OUT, _DEADLOCK, *ACCESS_DENIED):
            raise
        return False
    return True


def _without_a_lock(server: Server, sessions: Sequence[Session]) -> tuple[LogEnd, list[Session]]:
    """MariaDB tells each snapshot's position. The sessions that happen to agree with the first are used."""
    end = server.log_end()
    for _ in range(10):
        for session in sessions:
            start_snapshot(session)
        places = [dict(session.rows("SHOW STATUS LIKE 'binlog\\_snapshot\\_%'")) for session in sessions]
        agreeing = [session for session, place in zip(sessions, places, strict=True) if place == places[0]]
        if len(agreeing) == len(sessions):
            break
        for session in sessions:
            session.rows("ROLLBACK")
    else:
        return _without_a_lock(server, sessions[:1])
    file, offset = places[0]["Binlog_snapshot_file"], int(places[0]["Binlog_snapshot_position"])
    return replace(end, file=file, offset=offset), agreeing
