"""Whatever form the binary log takes, the lake follows it without a reseed."""

import pytest
from pymysqlreplication import BinLogStreamReader
from pymysqlreplication.row_event import DeleteRowsEvent, UpdateRowsEvent, WriteRowsEvent

from headrace.sources.mysql import binlog
from tests.support.engines import MARIADB, MYSQLS, on
from tests.support.mysql import MysqlDatabase, numbers
from tests.support.project import Project

TABLES = f"""
CREATE TABLE t(id int PRIMARY KEY, v varchar(40), doc json); INSERT INTO t SELECT n, n, '{{"a": [1, 2]}}' FROM {numbers(3)};
CREATE TABLE bare(v varchar(9)); INSERT INTO bare VALUES ('a'), ('a'), (NULL), ('b')
"""
CHANGES = """
BEGIN; UPDATE t SET v = concat(v, '!') WHERE id % 2; DELETE FROM t WHERE id % 10 = 4; UPDATE IGNORE t SET id = -id WHERE id % 7 = 0;
REPLACE INTO t VALUES (1, repeat('x', 20), NULL), (5000, NULL, NULL); COMMIT;
INSERT INTO bare VALUES ('a'), ('b'); DELETE FROM bare WHERE v = 'a' LIMIT 1; UPDATE bare SET v = 'c' WHERE v = 'b'
"""


def compared(project):
    return [(event["table"].partition(".")[2], event["reason"]) for event in project.events("TableCompared")]


def follow(project, *statements):
    project.load(*statements)
    assert project.reseeds() + compared(project) == []


@on(*MYSQLS)
def test_writes_truncates_and_rotations_are_followed(project, monkeypatch):
    monkeypatch.setattr(binlog, "CHUNK_BYTES", 2000)
    project.load(TABLES)
    follow(project, CHANGES, "FLUSH BINARY LOGS", "FLUSH TABLES", CHANGES, "FLUSH BINARY LOGS")
    follow(
        project,
        "INSERT INTO bare VALUES ('x'); TRUNCATE bare; /* ! */ truncate table `t`; INSERT INTO bare VALUES ('y')",
    )
    follow(project, "CREATE TABLE `a b``c`(id int PRIMARY KEY) SELECT 1 AS id")
    follow(project, "UPDATE `a b``c` SET id = 2", "OPTIMIZE TABLE t; ANALYZE TABLE t; CREATE INDEX i ON t(v)")


@on(*MYSQLS)
def test_compressed_events_and_a_log_without_checksums_are_read(engine, own_mysql, tmp_path):
    project = Project(tmp_path, db := MysqlDatabase(own_mysql(engine)))
    project.load(TABLES)
    compress = (
        "GLOBAL log_bin_compress = ON, log_bin_compress_min_len = 10"
        if db.server.is_mariadb
        else "binlog_transaction_compression = ON"
    )
    follow(
        project,
        f"SET {compress}",
        CHANGES,
        "ALTER TABLE bare ADD w int FIRST",
        "UPDATE bare SET w = 1",
        "ALTER TABLE bare DROP w",
    )
    follow(project, CHANGES, "SET GLOBAL binlog_checksum = NONE", CHANGES)
    follow(project, CHANGES, "SET GLOBAL binlog_checksum = CRC32, binlog_row_metadata = FULL", CHANGES)
    for mode in ("fast", "immediate"):
        db.execute("SET GLOBAL sync_binlog = 1, innodb_flush_log_at_trx_commit = 1; " + CHANGES)
        db.server.stop(mode)
        assert "cannot connect" in project.run(code=1).err
        db.server.start()
        db.reconnect()
        follow(project, CHANGES)


@on("mysql-8", "mysql-9")
def test_partial_updates_of_json_are_completed(project):
    project.load("CREATE TABLE t(id int PRIMARY KEY, a json, n int, b json)")
    document = '{"list": [1, 2, 3], "a b": {"x": "some long text"}, "zz": 1, "pad": "%s"}' % ("p" * 300)
    follow(project, f"INSERT INTO t VALUES (1, '{document}', 0, '{document}'), (2, NULL, 0, '{document}')")
    follow(
        project,
        "SET binlog_row_value_options = PARTIAL_JSON",
        "UPDATE t SET a = json_set(a, '$.list[1]', 'two', '$.\"a b\".x', 1.5), b = json_remove(b, '$.list[0]', '$.zz')",
        "UPDATE t SET b = json_set(json_remove(b, '$.\"a b\"'), '$.k', 1, '$.list[last]', 9, '$.list[7]', 0)",
        "UPDATE t SET n = 1",
        "UPDATE t SET id = id + 10, a = json_replace(a, '$.zz', json_object('q', NULL))",
    )


@on(*MYSQLS)
def test_a_transaction_that_is_open_across_a_seed_and_a_load_is_not_lost(project, db):
    db.execute(TABLES)
    for number in (7001, 7002):
        writer = db.begin(f"INSERT INTO t(id) VALUES ({number}); INSERT INTO bare VALUES ('late')")
        project.load("INSERT INTO bare VALUES ('soon')")
        writer.commit()
        follow(project)


@on(*MYSQLS)
@pytest.mark.parametrize(
    ("statements", "reason"),
    [
        (["SET binlog_row_image = MINIMAL", CHANGES], "binlog_row_image"),
        (["SET binlog_format = STATEMENT", "UPDATE t SET v = 'x' WHERE id < 9"], "binlog_format"),
        (["XA START 'x'; DELETE FROM t; XA END 'x'; XA PREPARE 'x'; XA ROLLBACK 'x'"], "undid"),
    ],
)
def test_what_a_session_leaves_out_of_the_log_is_found_by_comparing(project, statements, reason):
    project.load(TABLES)
    project.load(*statements)
    assert reason in dict(compared(project))["t"]


@on(*MYSQLS)
def test_a_prepared_transaction_shows_only_once_it_is_committed(project, db):
    project.load(TABLES)
    follow(project, "XA START 'a'; DELETE FROM t WHERE id = 1; XA END 'a'; XA PREPARE 'a'; XA COMMIT 'a'")
    follow(project, "XA START 'b'; DELETE FROM t WHERE id = 2; XA END 'b'; XA COMMIT 'b' ONE PHASE")
    link = db.begin("XA START 'c'; DELETE FROM t WHERE id = 3; XA END 'c'; XA PREPARE 'c'")
    try:
        project.load()
    finally:
        link.cursor().execute("XA COMMIT 'c'")
    project.load()


@on(*MYSQLS)
def test_what_foreign_keys_cascade_reaches_the_lake(project, db):
    project.blueprint(source={"exclude": ["top"]})
    db.execute(
        """
        CREATE TABLE top(id int PRIMARY KEY); INSERT INTO top VALUES (1), (2);
        CREATE TABLE parent(id int PRIMARY KEY, top int, v int, FOREIGN KEY (top) REFERENCES top(id) ON DELETE CASCADE);
        CREATE TABLE child(id int PRIMARY KEY, p int, FOREIGN KEY (p) REFERENCES parent(id) ON DELETE CASCADE ON UPDATE CASCADE);
        CREATE TABLE note(c int, FOREIGN KEY (c) REFERENCES child(id) ON DELETE SET NULL);
        INSERT INTO parent VALUES (1, 1, 0), (2, 2, 0), (3, 2, 0); INSERT INTO child VALUES (1, 1), (2, 2), (3, 3);
        INSERT INTO note VALUES (1), (2), (3)
        """
    )
    project.run()
    db.execute("UPDATE parent SET v = 1")
    project.run()
    assert compared(project) == []
    for statement in (
        "UPDATE parent SET id = 9 WHERE id = 3",
        "DELETE FROM parent WHERE id = 2",
        "DELETE FROM top WHERE id = 1",
    ):
        db.execute(statement)
        project.run()
        project.assert_exact("parent", "child", "note")
    assert project.reseeds() == []
    assert bool(compared(project)) != db.value("SELECT version()").startswith("9")


@on("mysql-9", MARIADB)
def test_a_second_decoder_reads_the_same_changes(project, db):
    project.load(TABLES)
    file, offset, *_ = db.execute("SHOW MASTER STATUS" if db.server.is_mariadb else "SHOW BINARY LOG STATUS")[0]
    project.load(CHANGES.replace("UPDATE IGNORE t SET id = -id WHERE id % 7 = 0;", ""))
    address = {"host": "127.0.0.1", "port": db.server.port, "user": "admin", "password": db.server.password}
    ops = {WriteRowsEvent: "insert", UpdateRowsEvent: "update", DeleteRowsEvent: "delete"}
    stream = BinLogStreamReader(
        address, 4242, resume_stream=True, log_file=file, log_pos=offset, only_events=list(ops), only_tables=["t"]
    )
    theirs = [
        (ops[type(event)], *list((row.get("after_values") or row["values"]).values())[:2])
        for event in stream
        for row in event.rows
    ]
    stream.close()
    ours = project.sql("SELECT _op, id, v FROM raw_shop.t WHERE _op <> 'seed' ORDER BY _batch, _sequence")
    assert [tuple(row.values()) for row in ours] == theirs


@on("mysql-9", MARIADB)
def test_sakila_equals_its_source(engine, mysql_servers, tmp_path, sample_data):
    admin = MysqlDatabase(server := mysql_servers(engine.rpartition("-")[2]))
    for part in ("schema", "data"):
        admin.script((sample_data / "sakila" / f"sakila-mv-{part}.sql").read_bytes())
    project = Project(tmp_path, db := MysqlDatabase(server, "sakila"))
    project.load()
    assert len(project.rows("rental")) == 16044
    project.load(
        "INSERT INTO actor (first_name, last_name) VALUES ('ÅSE', 'O''HARA')",
        "UPDATE film SET rental_rate = rental_rate + 0.01, special_features = 'Trailers', title = lower(title) WHERE film_id <= 100",
        "UPDATE staff SET picture = 0x00ff5c",
        "UPDATE customer SET customer_id = 9000 WHERE customer_id = 1",
        "DELETE FROM rental WHERE rental_id < 50",
    )
    assert project.reseeds() == []
    db.drop()
