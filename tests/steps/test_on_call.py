"""verify, rebuild, pause, rollback, approvals and recover."""

import shutil
from datetime import UTC, datetime

import pyarrow as pa
import pytest

from tests.support.postgres import PostgresDatabase

ACCOUNTS = "CREATE TABLE accounts(id int PRIMARY KEY, balance int); INSERT INTO accounts SELECT g, 10 FROM generate_series(1, 5) g"
TABLE = "formatted_shop.accounts"


def behind_the_logs_back(db, sql):
    """As if the log had missed the change: it is made while the publication's row says to leave it out."""
    db.execute(
        "UPDATE pg_publication_rel SET prrelid = prrelid::int + 1000000; ALTER TABLE accounts SET (fillfactor = 90)"
    )
    db.execute(sql)
    db.execute(
        "UPDATE pg_publication_rel SET prrelid = prrelid::int - 1000000; ALTER TABLE accounts RESET (fillfactor)"
    )


def now():
    return datetime.now(UTC).isoformat()


def test_verify_names_the_rows_that_differ_and_repair_mends_just_those(project, db):
    project.load(ACCOUNTS)
    behind_the_logs_back(
        db,
        "UPDATE accounts SET balance = NULL WHERE id = 2; DELETE FROM accounts WHERE id = 3; INSERT INTO accounts VALUES (9, 9)",
    )
    found = project.cli("verify", "shop", "--format", "jsonl", code=1).rows
    assert [(row["difference"], row["key"]) for row in found] == [
        ("different", {"id": 2}),
        ("extra", {"id": 3}),
        ("missing", {"id": 9}),
    ]
    project.cli("verify", "shop", "--repair")
    project.assert_exact()
    assert project.sql("SELECT DISTINCT id FROM raw_shop.accounts WHERE _op <> 'seed' ORDER BY 1") == [
        {"id": n} for n in (2, 3, 9)
    ]
    project.cli("rebuild", "shop")
    project.cli("verify", "shop")
    assert project.reseeds() == []


def test_repair_counts_equal_rows_of_a_table_without_a_key(project, db):
    project.load(
        "CREATE TABLE accounts(balance int); ALTER TABLE accounts REPLICA IDENTITY FULL; INSERT INTO accounts VALUES (1), (1), (NULL)"
    )
    behind_the_logs_back(db, "DELETE FROM accounts WHERE ctid = '(0,1)'; INSERT INTO accounts VALUES (NULL)")
    project.cli("verify", "shop", code=1)
    project.cli("verify", "shop", "--repair")
    project.assert_exact()


@pytest.mark.filterwarnings("ignore")
def test_verify_finds_what_another_writer_did_to_the_lake(project):
    project.load(ACCOUNTS)
    table = project.table("accounts")
    table.append(pa.Table.from_pylist([{"id": 1, "balance": 10}, {"id": 77, "balance": 0}], table.schema().as_arrow()))
    table.delete("id = 4")
    assert len(project.cli("verify", "shop", "--format", "jsonl", code=1).rows) == 3
    project.cli("verify", "shop", "--repair")
    project.assert_exact()


def test_rebuild_needs_neither_the_source_nor_the_old_table(project):
    project.load(ACCOUNTS)
    project.load("UPDATE accounts SET balance = 0 WHERE id < 3; ALTER TABLE accounts ADD owner text DEFAULT 'bank'")
    shutil.rmtree(project.warehouse / "formatted_shop")
    url = project.environment.pop("AIRFLOW_CONN_SHOP_DB")
    project.cli("rebuild", "shop")
    project.assert_exact()
    project.environment["AIRFLOW_CONN_SHOP_DB"] = url
    project.load("DELETE FROM accounts WHERE id = 1")


def test_rebuild_until_stops_between_two_transactions_of_one_load(project, db):
    project.load(ACCOUNTS)
    db.execute("UPDATE accounts SET balance = 20")
    before_the_accident = now()
    project.load("DELETE FROM accounts")
    project.cli("rebuild", "shop", "--until", before_the_accident)
    project.run()
    assert [row["balance"] for row in project.rows("accounts")] == [20] * 5
    project.cli("resume", TABLE)
    project.load()
    assert "goes back to" in project.cli("rebuild", "shop", "--until", "2001-01-01", code=2).err


def test_a_paused_table_waits_while_raw_goes_on(project, db):
    project.load(ACCOUNTS)
    project.cli("pause", TABLE, "--reason", "month end")
    db.execute("DELETE FROM accounts WHERE id > 1")
    project.run()
    assert len(project.rows("accounts")) == 5
    assert (project.status()[TABLE]["state"], project.status()[TABLE]["note"]) == ("paused", "month end")
    project.cli("resume", TABLE)
    project.load()
    assert project.reseeds() == []
    assert [event["type"] for event in project.events() if "principal" in event] == ["TablePaused", "TableResumed"]


def test_rollback_restores_rows_and_columns_and_resume_catches_up(project):
    project.load(ACCOUNTS)
    good, snapshot = project.rows("accounts"), project.table("accounts").current_snapshot().snapshot_id
    project.load("ALTER TABLE accounts DROP balance; DELETE FROM accounts WHERE id = 1")
    project.cli("rollback", TABLE, "--to", snapshot)
    project.run()
    assert project.rows("accounts") == good
    project.cli("resume", TABLE)
    project.load("INSERT INTO accounts VALUES (6)")
    assert len(project.events("TableRolledBack")) == 1


def test_a_large_reseed_waits_for_approval(project, db):
    project.blueprint({"approve_reseeds_over": "1KB"})
    project.load(ACCOUNTS)
    db.execute("ALTER TABLE accounts ALTER balance TYPE bigint USING 0")
    assert project.cli("plan", "shop", "--format", "jsonl").rows[0]["action"] == "stop"
    for _ in range(2):
        assert "headrace run shop --reseed accounts" in project.run(code=1).err
    assert project.rows("accounts")[0]["balance"] == 10
    project.run("--reseed", "accounts")
    project.assert_exact()


def test_a_different_database_replaces_nothing_without_approval(project, postgres):
    project.load(ACCOUNTS)
    project.db = other = PostgresDatabase(postgres)
    other.execute("CREATE TABLE accounts(id int PRIMARY KEY, balance int)")
    project.environment["AIRFLOW_CONN_SHOP_DB"] = other.url
    assert "different server or database" in project.run(code=1).err
    assert (len(project.rows("accounts")), other.slots()) == (5, [])
    project.run("--reseed", "*")
    project.load("INSERT INTO accounts VALUES (1, 1)")
    other.drop()


@pytest.mark.parametrize("has_backup", [False, True])
def test_recover_restores_the_catalog_from_storage(project, has_backup):
    project.blueprint(transforms={"total": {"sql": f"SELECT sum(balance) AS total FROM {TABLE}"}})
    project.load(ACCOUNTS)
    catalog = project.warehouse / "catalog.db"
    backup = catalog.read_bytes()
    for number in (1, 2, 3):
        project.load(f"DELETE FROM accounts WHERE id = {number}")
    catalog.write_bytes(backup) if has_backup else catalog.unlink()
    files = set(project.warehouse.rglob("*.parquet"))
    for command in ("maintain", "run"):
        assert "headrace recover" in project.cli(command, "shop", code=1).err
    assert set(project.warehouse.rglob("*.parquet")) == files
    project.cli("recover")
    project.assert_exact()
    project.load("UPDATE accounts SET balance = 1")
    assert project.sql("FROM transformed_shop.total") == [{"total": "2"}]
    assert (project.reseeds(), len(project.events("CatalogRecovered"))) == ([], 1)
