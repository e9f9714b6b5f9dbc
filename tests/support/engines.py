"""The sources that tests run on. Those that start with `sql/` are read as `type: sql`."""

import pytest

MARIADB = pytest.param("mariadb", marks=pytest.mark.mariadb)
# 9.6 logs what foreign keys cascade, and 8 does not.
MYSQLS = ["mysql-8", "mysql-9", MARIADB]
WITH_A_LOG = ["postgres", "mysql-8", MARIADB]
THROUGH_SQLALCHEMY = ["sql/sqlite", "sql/postgres", "sql/mysql-9"]


def on(*engines):
    return pytest.mark.parametrize("engine", engines)
