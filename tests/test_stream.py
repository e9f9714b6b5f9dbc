"""`headrace stream` follows the source until it is stopped."""

from contextlib import contextmanager, suppress

from pyiceberg.exceptions import NoSuchTableError

from tests.support.engines import on
from tests.support.postgres import wait_until
from tests.support.project import Project

TABLE = "CREATE TABLE t(id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 0)"


@contextmanager
def streaming(project):
    project.run(code=None)
    with project.start("stream", "shop") as process:
        try:
            yield process
        finally:
            process.terminate()
        assert process.wait() == 0
        assert "Traceback" not in process.stderr.read()


def change_and_await(project, value, table="t"):
    def has_arrived():
        with suppress(NoSuchTableError):
            return project.rows(table)[0]["v"] == value

    project.db.execute(f"UPDATE {table} SET v = {value}")
    wait_until(has_arrived)


@on("postgres", "mysql-9")
def test_changes_ddl_and_new_tables_arrive_and_sigterm_ends_it_cleanly(project, db):
    db.execute(TABLE)
    with streaming(project):
        change_and_await(project, 1)
        db.execute("ALTER TABLE t ADD w int DEFAULT 4")
        change_and_await(project, 2)
        db.execute(TABLE.replace(" t", " u"))
        change_and_await(project, 3, "u")
    project.assert_exact()
    kinds = [
        event["type"]
        for event in project.events()
        if "/" in event["runId"] and "loadType" in event and "table" not in event
    ]
    assert kinds == ["IngestionStarted", "IngestionCompleted"]
    assert project.reseeds() == []


def test_it_goes_on_after_a_restart_of_the_source(own_server, tmp_path):
    project = Project(tmp_path, db := own_server())
    db.execute(TABLE)
    with streaming(project):
        change_and_await(project, 1)
        db.server.stop("fast")
        wait_until(lambda: project.events("IngestionFailed"))
        db.server.start()
        db.reconnect()
        change_and_await(project, 2)
    assert project.reseeds() == []


def test_other_tables_are_compared_and_failures_reported_once_a_run(project, db):
    project.blueprint(tables={"compared": {"capture": "diff"}, "broken": {"key": "v", "capture": "diff"}})
    db.execute(
        f"{TABLE}; CREATE TABLE compared AS SELECT 1 AS v; CREATE TABLE broken AS SELECT 1 AS v FROM generate_series(1, 2)"
    )
    with streaming(project):
        for value in (1, 2, 3):
            change_and_await(project, value)
            db.execute("UPDATE compared SET v = v + 1")
    assert project.rows("compared")[0]["v"] == 1
    assert len(project.events("StepFailed")) == 2
    project.load("TRUNCATE broken")
    assert project.reseeds() == []


def test_a_source_that_needs_a_person_ends_it(project, db):
    project.environment["AIRFLOW_CONN_SHOP_DB"] = f"{db.url}_absent"
    process = project.start("stream", "shop")
    assert "does not exist" in process.communicate()[1]
    assert process.returncode == 1
