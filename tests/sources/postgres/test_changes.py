"""Inserts, updates, deletes and truncates: the lake stays exact, and no table is ever reseeded for them."""

import pytest

LARGE = "(SELECT string_agg(md5(g::text || {}), '') FROM generate_series(1, 400) g)"
NOTES = f"""
CREATE TABLE notes(id int PRIMARY KEY, hits int, body text, scan bytea);
INSERT INTO notes SELECT n, 0, {LARGE.format("n")}, {LARGE.format("-n")}::bytea FROM generate_series(1, 4) n
"""
READINGS = """
CREATE TABLE readings(id int, zone text, value text, PRIMARY KEY (id, zone)) PARTITION BY LIST (zone);
CREATE TABLE north PARTITION OF readings FOR VALUES IN ('n');
CREATE TABLE south(value text, gone int, zone text NOT NULL, id int NOT NULL); ALTER TABLE south DROP gone;
ALTER TABLE readings ATTACH PARTITION south FOR VALUES IN ('s');
INSERT INTO readings VALUES (1, 'n', 'a'), (2, 's', 'b'), (3, 's', 'c')
"""
PAIRS = "CREATE TABLE pairs(id int PRIMARY KEY, v text NOT NULL); INSERT INTO pairs VALUES (1, 'one'), (2, 'two')"

SCENARIOS = {
    "large values that an update leaves alone": [
        NOTES,
        "UPDATE notes SET hits = 1 WHERE id < 3; UPDATE notes SET body = NULL WHERE id = 3",
        f"INSERT INTO notes VALUES (5, 0, {LARGE.format(5)}); UPDATE notes SET hits = hits + 1",
        f"UPDATE notes SET body = {LARGE.format(6)}; UPDATE notes SET hits = 7; UPDATE notes SET hits = 8",
    ],
    "large values under a new key": [
        NOTES,
        "UPDATE notes SET id = id + 10; UPDATE notes SET id = id - 9 WHERE id < 13",
        "UPDATE notes SET id = 0 WHERE id = 2; UPDATE notes SET id = 2 WHERE id = 3; UPDATE notes SET id = 3 WHERE id = 0",
    ],
    "large values with a full identity": [
        NOTES + "; ALTER TABLE notes REPLICA IDENTITY FULL",
        "UPDATE notes SET hits = 1; UPDATE notes SET id = 9 WHERE id = 1",
    ],
    "a key that is itself a large value": [
        "CREATE TABLE t(k text PRIMARY KEY, n int); ALTER TABLE t ALTER k SET STORAGE EXTERNAL;"
        "INSERT INTO t VALUES (repeat('ab', 1200), 0)",
        "UPDATE t SET n = 1",
        "DELETE FROM t",
    ],
    "a key moves, and is taken again": [
        PAIRS,
        "UPDATE pairs SET id = 5 WHERE id = 2; INSERT INTO pairs VALUES (2, 'x')",
    ],
    "one key changes many times": [
        PAIRS,
        "INSERT INTO pairs VALUES (3, 'a'); DELETE FROM pairs; INSERT INTO pairs VALUES (3, 'b'); UPDATE pairs SET v = 'c'",
    ],
    "keys swap under a deferred constraint": [
        "CREATE TABLE t(id int PRIMARY KEY DEFERRABLE, v text); INSERT INTO t VALUES (1, 'a'), (2, 'b')",
        "UPDATE t SET id = 3 - id",
        "ALTER TABLE t REPLICA IDENTITY DEFAULT; UPDATE t SET id = 3 - id",
    ],
    "truncates among inserts": [
        PAIRS,
        "INSERT INTO pairs VALUES (3, 'a'); TRUNCATE pairs; INSERT INTO pairs VALUES (1, 'b')",
        "TRUNCATE pairs",
        "TRUNCATE pairs; INSERT INTO pairs VALUES (1, 'c'); TRUNCATE pairs; INSERT INTO pairs VALUES (2, 'd')",
    ],
    "a truncate cascades": [
        PAIRS + "; CREATE TABLE kids(id int PRIMARY KEY REFERENCES pairs); INSERT INTO kids VALUES (1)",
        "TRUNCATE pairs RESTART IDENTITY CASCADE",
    ],
    "work that is rolled back": [
        PAIRS,
        "BEGIN; DELETE FROM pairs; ROLLBACK",
        "BEGIN; UPDATE pairs SET v = 'kept'; SAVEPOINT s; TRUNCATE pairs; ROLLBACK TO s; COMMIT",
    ],
    "rows move between partitions": [
        READINGS,
        "UPDATE readings SET zone = 's' WHERE id = 1; UPDATE readings SET value = 'z' WHERE id = 2",
        "CREATE TABLE west PARTITION OF readings FOR VALUES IN ('w'); INSERT INTO readings VALUES (4, 'w', 'd');"
        "UPDATE readings SET zone = 'w' WHERE id = 3",
        "TRUNCATE readings; INSERT INTO readings VALUES (5, 'n', 'e')",
    ],
    "one partition is truncated": [
        READINGS,
        "INSERT INTO readings VALUES (6, 's', 'x'); TRUNCATE south; INSERT INTO readings VALUES (2, 's', 'y')",
        "TRUNCATE north",
    ],
    "generated columns": [
        "CREATE TABLE t(id int PRIMARY KEY, body text, n numeric, size int GENERATED ALWAYS AS (length(body) + n) STORED);"
        f"INSERT INTO t VALUES (1, {LARGE.format(1)}, 1), (2, 'it''s 100%', 2)",
        "UPDATE t SET n = n * 2; INSERT INTO t VALUES (3, NULL, 3)",
        "UPDATE t SET id = 7 WHERE id = 1; DELETE FROM t WHERE id = 2",
    ],
    "no key and no identity": [
        "CREATE TABLE t(v text); INSERT INTO t VALUES ('x'), ('x'), (NULL), ('y')",
        "DELETE FROM t WHERE ctid = '(0,1)'; UPDATE t SET v = 'z' WHERE v = 'y'",
        "DELETE FROM t",
    ],
    "no key and a full identity": [
        "CREATE TABLE t(v text, f float8, a int[], j json); ALTER TABLE t REPLICA IDENTITY FULL;"
        "INSERT INTO t SELECT 'x', 'NaN', '{1,NULL}', '{}' FROM generate_series(1, 3); INSERT INTO t VALUES (NULL, '-0')",
        "DELETE FROM t WHERE ctid = '(0,1)'; UPDATE t SET f = 0 WHERE v IS NULL; INSERT INTO t SELECT * FROM t",
        "UPDATE t SET v = 'y' WHERE ctid = '(0,2)'; DELETE FROM t WHERE v IS NULL",
    ],
    "a unique index as the identity": [
        "CREATE TABLE t(code text NOT NULL, v int); CREATE UNIQUE INDEX i ON t(code);"
        "ALTER TABLE t REPLICA IDENTITY USING INDEX i; INSERT INTO t VALUES ('a', 1), ('b', 2)",
        "UPDATE t SET code = 'c' WHERE v = 1; DELETE FROM t WHERE v = 2",
    ],
    "keys that the lake must round": [
        "CREATE TABLE t(k numeric PRIMARY KEY, v int);"
        "INSERT INTO t VALUES (1e-30, 1), (2e-30, 2), (0, 3), ('NaN', 4), (1e40, 5), (2e40, 6)",
        "UPDATE t SET v = 0 WHERE k = 1e-30; DELETE FROM t WHERE k = 'NaN' OR k = 1e40",
    ],
    "keys that are equal in the source but print differently": [
        "CREATE TABLE t(k numeric, f float8, v int, PRIMARY KEY (k, f)); INSERT INTO t VALUES (1.0, 0, 1)",
        "UPDATE t SET k = 1.00",
        "UPDATE t SET f = '-0'",
        "DELETE FROM t",
    ],
    "many composite keys": [
        "CREATE TABLE t(a text, b int, v int, PRIMARY KEY (a, b));"
        "INSERT INTO t SELECT md5(g::text), g % 7 FROM generate_series(1, 30000) g",
        "UPDATE t SET v = b; DELETE FROM t WHERE b = 3",
    ],
    "texts that look like NULL": [
        "CREATE TABLE t(id int PRIMARY KEY, v text); INSERT INTO t SELECT n, v FROM unnest(ARRAY["
        r"E'\uFEFFmark', '', NULL, 'NULL', 'null', '\N', '\.', 'NaN', 'N/A', ' ', E'\r\n', '\\N', '\t']) WITH ORDINALITY u(v, n)",
        "INSERT INTO t SELECT -id, v FROM t",
    ],
    "awkward names": [
        'CREATE SCHEMA "Back Office"; CREATE TABLE "Back Office"."Größe/../%s"("from" int PRIMARY KEY, "a ""b\'" int, '
        '"100%" int, _op int, _rescued text, filename text, file_row_number int); '
        'INSERT INTO "Back Office"."Größe/../%s" VALUES (1, 2, 3, 4, 5, 6, 7)',
        'UPDATE "Back Office"."Größe/../%s" SET "from" = 9',
    ],
    "a table that inherits": [
        PAIRS + "; CREATE TABLE more(extra int) INHERITS (pairs); INSERT INTO more VALUES (1, 'child', 0)",
        "UPDATE pairs SET v = v || '!'",
    ],
    "housekeeping that keeps the rows": [
        PAIRS,
        ["UPDATE pairs SET v = 'a'", "VACUUM FULL pairs", "CLUSTER pairs USING pairs_pkey", "REINDEX TABLE pairs"],
        "CREATE INDEX ON pairs(v); ALTER TABLE pairs ALTER v DROP NOT NULL, ALTER v SET DEFAULT 'x'; DELETE FROM pairs",
    ],
    "a prepared transaction": [
        PAIRS,
        ["BEGIN; UPDATE pairs SET v = 'later'; PREPARE TRANSACTION 'two-phase'"],
        "COMMIT PREPARED 'two-phase'",
    ],
    "the writer's session prints values its own way": [
        "CREATE TABLE t(id int PRIMARY KEY, d date, f float8, i interval, b bytea);"
        "DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET DateStyle = ''SQL, DMY''; ALTER DATABASE %1$I SET "
        "extra_float_digits = -3; ALTER DATABASE %1$I SET bytea_output = escape; ALTER DATABASE %1$I SET "
        "IntervalStyle = iso_8601', current_database()); END $$;"
        "INSERT INTO t VALUES (1, '2024-02-03', 0.1::float8 + 0.2, '1 day 2 hours', 'abc')",
        "INSERT INTO t SELECT 2, d, f, i, b FROM t",
    ],
}


@pytest.mark.parametrize("steps", SCENARIOS.values(), ids=SCENARIOS)
def test_the_lake_follows_without_a_reseed(project, steps):
    for step in steps:
        project.load(*[step] if isinstance(step, str) else step)
    assert project.reseeds() == []
    project.cli("verify", "shop")
    project.cli("rebuild", "shop")
    project.assert_exact()


def test_a_row_leaves_its_old_lake_partition(project):
    project.blueprint(tables={"t": {"partition_by": ["region", "month(day)", "bucket(3, id)"]}})
    project.load(
        "CREATE TABLE t(id int PRIMARY KEY, region text, day date);"
        "INSERT INTO t VALUES (1, 'a/b', '2024-01-31'), (2, '', '1969-12-31'), (3, NULL, NULL)"
    )
    project.load("UPDATE t SET region = 'c', day = day + 1 WHERE id < 3")
    scan = project.table("t").scan(row_filter="region = 'c' AND day >= '2024-02-01'")
    assert len(list(scan.plan_files())) == 1
    assert scan.to_arrow()["id"].to_pylist() == [1]


def test_a_transaction_that_is_open_across_loads_arrives_whole_after_its_commit(project, db):
    project.load(PAIRS)
    writer = db.begin("INSERT INTO pairs VALUES (3, 'early'); DELETE FROM pairs WHERE id = 1")
    project.load("INSERT INTO pairs VALUES (4, 'late')")
    project.load("INSERT INTO pairs VALUES (5, 'later')")
    writer.commit()
    project.load()
    assert [row["id"] for row in project.rows("pairs")] == [2, 3, 4, 5]
    assert project.reseeds() == []


def test_a_write_from_before_a_table_was_published_is_not_lost(project, db, monkeypatch):
    monkeypatch.setattr("headrace.sources.postgres.source.OPEN_WRITER_SECONDS", 0)
    project.load(PAIRS)
    db.execute("CREATE TABLE later(id int PRIMARY KEY)")
    writer = db.begin("INSERT INTO later VALUES (1)")
    project.load()
    writer.commit()
    project.load()
    assert project.rows("later") == [{"id": 1}]


def test_counts_are_the_sources(project):
    project.load(PAIRS)
    result = project.load(
        "INSERT INTO pairs VALUES (3, 'a'), (4, 'b'); UPDATE pairs SET id = id + 10 WHERE id < 4; DELETE FROM pairs WHERE id = 4"
    )
    assert [(row["inserts"], row["updates"], row["deletes"]) for row in result.rows] == [(2, 3, 1)]
    assert project.load("TRUNCATE pairs").rows[0]["deletes"] == 3


def test_a_transaction_over_many_chunks_and_windows_is_exact(project, monkeypatch):
    monkeypatch.setattr("headrace.sources.postgres.peek.CHUNK_BYTES", 3000)
    monkeypatch.setattr("headrace.sources.postgres.log.WINDOW_BYTES", 20_000)
    monkeypatch.setattr("headrace.steps.extraction.spool.BUFFER_BYTES", 10_000)
    monkeypatch.setattr("headrace.steps.apply.MERGE_BYTES", 10_000)
    project.load(NOTES)
    project.load(
        "INSERT INTO notes SELECT g, g FROM generate_series(10, 500) g",
        "UPDATE notes SET id = -id; UPDATE notes SET hits = 1 WHERE id % 2 = 0",
        "DELETE FROM notes WHERE id < -400",
    )
    assert len(project.table("notes").snapshots()) <= 3


def test_an_idle_run_lets_go_of_the_log_and_commits_nothing(project, db):
    project.blueprint({"include": ["pairs"]})
    db.execute(PAIRS)
    project.run()
    db.execute("CREATE TABLE other AS SELECT generate_series(1, 1000)")
    written = db.value("SELECT pg_current_wal_lsn()")
    assert project.run().rows == []
    assert db.value("SELECT confirmed_flush_lsn >= %s FROM pg_replication_slots WHERE database = %s", written, db.name)
    assert len(project.table("pairs").snapshots()) == 1
