"""`type: sql` keeps the values that drivers would change."""

import json

from tests.sources.mysql.test_types import VALUES as MYSQL_VALUES
from tests.support.engines import on
from tests.support.pagila import CHANGES, load_pagila


@on("sql/sqlite")
def test_sqlite_values_that_do_not_fit_their_column_are_rescued(project, db):
    db.execute(
        """
        CREATE TABLE t(id integer PRIMARY KEY, n integer, d date, r real, cost numeric(5,2), b blob, anything);
        INSERT INTO t VALUES (1, 9223372036854775807, '2024-02-29', 0.1, 1.5, x'00ff', 'text'),
                             (2, 'many', 'yesterday', 'x', 1.005, NULL, 7), (3, 1.5, 20240101, 1e999, 1e9, x'', 0.1)
        """
    )
    project.load()
    assert [json.loads(row["_rescued"] or "{}") for row in project.rows("t")] == [
        {},
        {"n": "many", "d": "yesterday", "r": "x", "cost": "1.005"},
        {"n": "1.5", "d": "20240101", "cost": "1000000000"},
    ]
    project.load("UPDATE t SET n = 'few' WHERE id = 2")
    assert project.load().rows == []


@on("sql/sqlite")
def test_names_stay_text(project):
    project.load('''CREATE TABLE "a:b %s ""c"""(":x" integer PRIMARY KEY, "100%" text, "select" text)''')
    project.load('''INSERT INTO "a:b %s ""c""" VALUES (1, '', NULL)''')


@on("sql/postgres")
def test_postgresql_values_are_kept(project):
    project.load(
        """
        CREATE TABLE t(id int PRIMARY KEY, "100%s" numeric, d date, at timestamptz, i interval, j jsonb, a int[], c char(3), f real, b bytea, ip inet);
        INSERT INTO t VALUES (1, 'NaN', 'infinity', '2024-01-01 00:00:00.000001+05', '1 mon', '{"a": 1.10}', '{1,NULL}', 'a', 1.1, '\\x00', '::1'),
                             (2, 1e-30, '0001-01-01 BC', '-infinity', NULL, 'null', '{{1}}', '', 'NaN', '', NULL)
        """
    )
    assert project.load().rows == []


@on("sql/postgres")
def test_pagila_equals_its_source(project, db, sample_data):
    load_pagila(db, sample_data)
    project.load()
    project.load(CHANGES)


@on("sql/mysql-9")
def test_mysql_values_are_kept(project, db):
    db.execute("SET sql_mode = 'ALLOW_INVALID_DATES'")
    db.execute(f"CREATE TABLE t({', '.join(f'c{number} {kind}' for number, kind in enumerate(MYSQL_VALUES))})")
    for row in range(6):
        db.execute(f"INSERT INTO t VALUES ({', '.join([*each, *['NULL'] * 6][row] for each in MYSQL_VALUES.values())})")
    project.load()
    assert project.load().rows == []
