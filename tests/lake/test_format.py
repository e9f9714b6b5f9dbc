import json

import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from headrace.lake import database
from headrace.lake.migrations.upgrade import upgrade
from tests.steps.test_on_call import ACCOUNTS
from tests.support.postgres import PostgresDatabase


def test_the_migrations_lead_to_the_current_layout():
    with sa.create_engine("sqlite://").begin() as connection:
        upgrade(connection)
        context = MigrationContext.configure(connection, opts={"version_table": database.version.name})
        assert context.get_current_revision() == database.REVISION
        assert compare_metadata(context, database.metadata) == []


def test_a_lake_of_a_later_format_is_refused(project):
    project.load(ACCOUNTS)
    marker = project.warehouse / "headrace.json"
    marker.write_text(json.dumps(json.loads(marker.read_text()) | {"format_version": 2}))
    assert "Upgrade Headrace" in project.run(code=1).err


def test_the_catalog_can_be_in_postgresql(project, postgres):
    catalog = PostgresDatabase(postgres)
    project.environment["HEADRACE_CATALOG"] = catalog.url.replace("postgresql:", "postgresql+psycopg2:")
    project.load(ACCOUNTS)
    project.load("DELETE FROM accounts WHERE id = 1")
    assert project.status()["formatted_shop.accounts"]["rows"] == 4
    catalog.drop()


def test_a_warehouse_may_have_any_name(project):
    project.warehouse = project.folder / "it's [a] 100% *lake* #1"
    project.environment["HEADRACE_WAREHOUSE"] = str(project.warehouse)
    project.environment["HEADRACE_CATALOG"] = f"sqlite:///{project.folder}/catalog.db"
    project.load(ACCOUNTS)
    project.load("DELETE FROM accounts WHERE id = 1")
    assert project.sql("SELECT count(*) AS n FROM formatted_shop.accounts") == [{"n": 4}]


def test_bounds_let_no_reader_skip_a_row(project):
    project.load(
        "CREATE TABLE t(id int PRIMARY KEY, v text, f float8);"
        "INSERT INTO t VALUES (1, repeat('z', 9000), 'NaN'), (2, 'a', 1), (3, repeat(U&'\\+10FFFF', 50), NULL)"
    )
    table = project.table("t")
    assert table.scan(row_filter="v > 'y'").to_arrow()["id"].to_pylist() == [1, 3]
    assert project.sql("SELECT id FROM formatted_shop.t WHERE f > 5") == [{"id": 1}]
