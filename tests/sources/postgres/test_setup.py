"""Preflight, privileges, publications that a DBA made, TLS, and the oldest and newest servers."""

import shutil
import subprocess

import pytest

from headrace.demo.programs import unprivileged
from tests.sources.postgres.test_changes import NOTES, PAIRS, READINGS
from tests.support.project import Project

PUBLICATIONS = "SELECT pubname, p.xmin::text, puballtables, prrelid, prattrs FROM pg_publication p LEFT JOIN pg_publication_rel ON prpubid = p.oid ORDER BY 1, 4"


def connect_as(project, url):
    project.environment["AIRFLOW_CONN_SHOP_DB"] = url


def test_one_script_mends_all_that_a_bare_role_lacks(project, db):
    db.execute(
        f"{PAIRS}; {READINGS}; CREATE SCHEMA hr; CREATE TABLE hr.staff(id int PRIMARY KEY); CREATE TABLE keyless(v int)"
    )
    db.execute("INSERT INTO hr.staff VALUES (1); ALTER TABLE hr.staff ENABLE ROW LEVEL SECURITY")
    connect_as(project, db.new_role()[1])
    assert "validate shop --connect" in project.run(code=1).err
    db.script(project.cli("validate", "--connect", code=1).out)
    assert project.cli("validate", "--connect").out == ""
    project.load()
    project.load("UPDATE pairs SET v = 'x'; UPDATE readings SET value = 'y'; UPDATE keyless SET v = 1")
    assert project.reseeds() == []


def test_the_script_speaks_rds_where_the_server_is(own_server, tmp_path):
    project = Project(tmp_path, db := own_server(wal_level="replica"))
    db.execute(f"{PAIRS}; CREATE ROLE rds_replication")
    role, url = db.new_role()
    connect_as(project, url)
    result = project.cli("validate", "--connect", code=1)
    assert 'wal_level is "replica"' in result.err
    assert "max_slot_wal_keep_size is unlimited" in result.err
    assert "rds.logical_replication = 1" in result.out
    assert f'GRANT rds_replication TO "{role}";' in result.out
    db.script(result.out)
    project.blueprint(tables={"*": {"capture": "full"}})
    project.load("DELETE FROM pairs WHERE id = 1")


def test_a_dbas_publication_and_slot_are_used_and_never_altered(project, db):
    role, url = db.new_role("REPLICATION")
    db.execute(f"{PAIRS}; {NOTES}; GRANT SELECT ON ALL TABLES IN SCHEMA public TO {role}")
    db.execute('CREATE PUBLICATION "For Lake" FOR TABLE pairs, notes')
    db.execute(f"SELECT pg_create_logical_replication_slot('{db.name}', 'pgoutput')")
    db.execute("INSERT INTO pairs VALUES (3, 'before the seed')")
    before = db.execute(PUBLICATIONS)
    connect_as(project, url)
    project.blueprint({"publication": "For Lake", "slot": db.name})
    project.load()
    assert project.load("UPDATE notes SET hits = 1").rows[0]["updates"] == 4

    db.execute(f"CREATE TABLE later(id int PRIMARY KEY); GRANT SELECT ON later TO {role}; DELETE FROM pairs")
    assert 'ALTER PUBLICATION "For Lake" ADD TABLE ONLY "public"."later";' in project.run(code=1).err
    project.assert_exact("pairs")
    project.cli("teardown", "shop")
    assert (db.execute(PUBLICATIONS), db.slots()) == (before, [db.name])


@pytest.mark.parametrize(
    "publication", ["ALL TABLES", "TABLES IN SCHEMA public", "TABLE pairs, readings WITH (publish_via_partition_root)"]
)
def test_each_kind_of_publication_is_followed(project, db, publication):
    db.execute(f"{PAIRS}; {READINGS}; CREATE PUBLICATION theirs FOR {publication}")
    project.blueprint({"publication": "theirs"})
    project.load()
    project.load("UPDATE readings SET zone = 's'; TRUNCATE pairs")
    assert project.reseeds() == []
    project.load("TRUNCATE south")


def test_a_publication_that_filters_rows_stops_its_table(project, db):
    db.execute(f"{PAIRS}; CREATE PUBLICATION theirs FOR TABLE pairs WHERE (id > 1)")
    project.blueprint({"publication": "theirs"})
    assert "leaves out rows or columns" in project.run(code=1).err


def test_a_table_that_needs_a_person_stops_alone_and_holds_no_log(project, db):
    role, url = db.new_role("REPLICATION")
    db.execute(
        f"{PAIRS}; {NOTES}; GRANT SELECT ON pairs, notes TO {role}; CREATE PUBLICATION headrace_shop FOR TABLE pairs, notes"
    )
    connect_as(project, url)
    project.load()
    db.execute(f"REVOKE SELECT ON notes FROM {role}; DELETE FROM notes WHERE id = 1; DELETE FROM pairs WHERE id = 1")
    written = db.value("SELECT pg_current_wal_lsn()")
    assert f'GRANT SELECT ON "public"."notes" TO "{role}";' in project.run(code=1).err
    project.assert_exact("pairs")
    assert db.value("SELECT confirmed_flush_lsn >= %s FROM pg_replication_slots WHERE database = %s", written, db.name)
    assert project.status()["formatted_shop.notes"]["state"] == "stopped"
    project.load(f"GRANT SELECT ON notes TO {role}")


def test_our_publication_cannot_break_the_source_and_teardown_removes_it(project, db):
    project.blueprint(tables={"pairs": {"columns": {"v": {"exclude": True}}}})
    db.execute(f"{PAIRS}; CREATE TABLE keyless(v int)")
    project.run()
    [(_, _, all_tables, table, columns)] = db.execute(PUBLICATIONS)
    assert (all_tables, table, columns) == (False, db.value("SELECT 'pairs'::regclass::oid"), None)
    project.cli("teardown", "shop")
    assert (db.execute(PUBLICATIONS), db.slots(), len(project.rows("pairs"))) == ([], [], 2)


def test_two_lakes_never_share_a_slot(project, db, tmp_path_factory):
    other = Project(tmp_path_factory.mktemp("other"), db)
    project.load(PAIRS)
    other.load()
    project.load("DELETE FROM pairs WHERE id = 1")
    other.load()
    assert (len(db.slots()), other.reseeds()) == (2, [])

    shutil.copytree(project.warehouse, copy := project.folder / "copy")
    project.environment["HEADRACE_WAREHOUSE"] = str(copy)
    assert "was made in" in project.run(code=1).err


def test_tls_options_hold_for_every_connection(own_server, tmp_path):
    project = Project(tmp_path, db := own_server())
    data = db.server.folder / "data"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=127.0.0.1 -keyout server.key -out server.crt"
    subprocess.run([db.server.programs / "openssl", *request.split()], cwd=data, check=True, capture_output=True)
    shutil.chown(data / "server.key", data.stat().st_uid)
    (data / "pg_hba.conf").write_text("hostssl all all 127.0.0.1/32 scram-sha-256\n")
    db.execute("ALTER SYSTEM SET ssl = on")
    db.server.stop()
    db.server.start()
    db.reconnect()
    connect_as(project, f"{db.url}?sslmode=disable")
    assert "no encryption" in project.run(code=1).err
    connect_as(project, f"{db.url}?sslmode=verify-full&sslrootcert={data / 'server.crt'}")
    project.load(
        "CREATE TABLE t AS SELECT g AS id, repeat('x', 1900) AS v FROM generate_series(1, 25000) g; ALTER TABLE t ADD PRIMARY KEY (id)"
    )
    project.load("DELETE FROM t WHERE id > 1")


@pytest.mark.parametrize("version", [14, 18])
def test_the_oldest_and_newest_versions_work(own_server, tmp_path, version):
    project = Project(tmp_path, own_server(version))
    generated = "CREATE TABLE t(id int PRIMARY KEY, twice int GENERATED ALWAYS AS (id * 2) STORED)"
    virtual = "ALTER TABLE t ADD thrice int GENERATED ALWAYS AS (id * 3) VIRTUAL" if version == 18 else "SELECT"
    project.load(NOTES, READINGS, generated, virtual)
    project.load(
        "UPDATE notes SET hits = 1; UPDATE readings SET zone = 'n'; INSERT INTO t VALUES (1); ALTER TABLE notes ADD x int DEFAULT 1"
    )
    project.cli("validate", "--connect")
    assert project.reseeds() == []


def test_a_standby_serves_the_seed_of_keyed_tables(own_server, tmp_path):
    project, standby = Project(tmp_path, db := own_server()), own_server().server
    standby.stop()
    settings = (standby.folder / "data" / "postgresql.conf").read_text()
    shutil.rmtree(standby.folder / "data")
    backup = [
        standby.programs / "pg_basebackup",
        "-RD",
        "data",
        "--checkpoint=fast",
        "--no-sync",
        "-d",
        db.server.url(),
    ]
    subprocess.run(backup, cwd=standby.folder, check=True, **unprivileged())
    (standby.folder / "data" / "postgresql.conf").write_text(f"{settings}\nlog_statement = all\n")
    standby.start()
    project.blueprint({"seed_connection": "standby"})
    project.environment["AIRFLOW_CONN_STANDBY"] = db.url.replace(f":{db.server.port}", f":{standby.port}")
    project.load(
        "CREATE TABLE keyed(id int PRIMARY KEY); INSERT INTO keyed VALUES (1); CREATE TABLE bare AS SELECT 1 AS v"
    )
    project.load("UPDATE keyed SET id = 2")
    copies = [line for line in (standby.folder / "log").read_text().splitlines() if "COPY (" in line]
    assert ["keyed" in line for line in copies] == [True]
    assert project.reseeds() == []
