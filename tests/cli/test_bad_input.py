"""Bad input gets one clear message, with no traceback or secret, and leaves the lake as it was."""

import pytest

from headrace.demo.programs import free_port
from tests.steps.test_on_call import ACCOUNTS, TABLE


def table_files(project):
    return {path for path in project.warehouse.glob("*/*/**/*") if path.is_file()}


@pytest.mark.parametrize("command", [["run", "shop"], ["validate", "--connect"], ["plan", "shop"], ["verify", "shop"]])
def test_a_bad_connection_is_named(project, db, command):
    project.load(ACCOUNTS)
    before = table_files(project)
    for url, message in [
        (db.url.replace(db.server.password, "wrong-secret"), "password authentication failed"),
        (db.url.replace(str(db.server.port), str(free_port())), "host and port"),
        (f"{db.url}x", "does not exist"),
        (f"{db.url}?colour=red", "colour"),
    ]:
        project.environment["AIRFLOW_CONN_SHOP_DB"] = url
        said = project.cli(*command, code=1).err
        assert message in said
        assert said.startswith("shop_db: ")
        assert not any(secret in said + str(project.events()) for secret in ("wrong-secret", db.server.password))
    assert table_files(project) == before


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"source": {"include": ["public.acounts"]}}, "Did you mean public.accounts?"),
        ({"source": {"exclude": ["*"]}}, "no table"),
        ({"tables": {"acounts": {"capture": "full"}}}, "Did you mean accounts?"),
        ({"tables": {"accounts": {"columns": {"balanse": {"exclude": True}}}}}, "Did you mean balance?"),
        ({"transforms": {"t": {"sql": f"SELECT FROM WHERE {TABLE}"}}}, "transforms.t"),
    ],
)
def test_a_blueprint_that_does_not_fit_changes_nothing(project, db, settings, message):
    db.execute(ACCOUNTS)
    project.blueprint(**settings)
    assert message in project.run(code=2).err
    assert (table_files(project), db.slots()) == (set(), [])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "shp"], "Did you mean shop?"),
        (["run", "shop", "--reseed", "acounts"], "Did you mean accounts?"),
        (["pause", "accounts"], "not a full table name"),
        (["pause", "formatted_shop.acounts"], f"Did you mean {TABLE}?"),
        (["rollback", TABLE, "--to", "12"], "no snapshot"),
        (["rebuild", "shop", "--table", "x"], "no table x"),
    ],
)
def test_a_wrong_call_exits_with_2(project, arguments, message):
    project.load(ACCOUNTS)
    assert message in project.cli(*arguments, code=2).err


def test_plan_shows_the_next_run_and_changes_nothing(project, db):
    db.execute(ACCOUNTS)
    assert [row["action"] for row in project.cli("plan", "shop", "--format", "jsonl").rows] == ["seed"]
    assert (project.warehouse.exists(), db.slots()) == (False, [])
    project.run()
    db.execute("ALTER TABLE accounts ALTER balance TYPE text")
    [row] = project.cli("plan", "shop", "--format", "jsonl").rows
    assert (row["action"], row["bytes"] > 0) == ("reseed", True)
    assert "changed balance from int to string" in row["detail"]
