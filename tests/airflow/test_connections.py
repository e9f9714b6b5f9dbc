import json
import os
import subprocess
import sys

import pytest

from headrace.airflow.connections import resolve_connection
from headrace.demo.local_airflow import AIRFLOW, airflow_environment, without_own_settings
from headrace.model.errors import HeadraceError

pytestmark = pytest.mark.xdist_group("airflow")

VALUES = [
    "postgresql://reader:s3cret@db.example.com:6432/shop",
    "postgres://DB.Example.com",
    "  postgres://reader@[::1]:5432/shop\n",
    "postgres://a%40b:p%2F%3F%23%40%25+x@host/my%20shop%C3%A9",
    "postgres://reader:p@ss@host/shop",
    "postgres://reader:@%2Fvar%2FRun%2Fpostgresql:5433/shop",
    "postgres:///shop?host=/tmp&sslmode=&connect_timeout=5&options=-c+a%3D1",
    "postgres://host/shop?__extra__=%7B%22sslmode%22%3A%22require%22%2C%22keepalives%22%3A1%7D",
    "http://https://reader:s3cret@host:443/v1",
    '{"conn_type": "postgres", "host": "Host", "port": "5432", "schema": "shop", "login": "a", "password": "%40"}',
    '{"host": "host", "port": 1, "description": "Shop", "extra": {"sslmode": "require", "keepalives": 1}}',
    '{"host": "host", "extra": "{\\"sslmode\\": \\"require\\"}"}',
    '{"uri": "postgres://reader:s3cret@host/shop"}',
]
READ_WITH_AIRFLOW = """
import json, sys
from airflow.sdk import Connection
found = [Connection.get(f"c{number}") for number in range(int(sys.argv[1]))]
print(json.dumps([[c.host, c.port, c.schema, c.login, c.password, json.loads(c.extra or "{}")] for c in found]))
"""


def python(code, environment, *arguments):
    return subprocess.run([sys.executable, "-c", code, *arguments], env=environment, capture_output=True, text=True)


def test_variables_are_read_as_airflow_reads_them(monkeypatch, tmp_path):
    variables = {f"AIRFLOW_CONN_C{number}": value for number, value in enumerate(VALUES)}
    environment = without_own_settings(os.environ) | airflow_environment(tmp_path) | variables
    theirs = json.loads(python(READ_WITH_AIRFLOW, environment, str(len(VALUES))).stdout.splitlines()[-1])
    for value, expected in zip(VALUES, theirs, strict=True):
        monkeypatch.setenv("AIRFLOW_CONN_SHOP_DB", value)
        ours = resolve_connection("shop_db")
        fields = [ours.host, ours.port, ours.database, ours.login, ours.password, ours.extra or None]
        assert fields == [field or None for field in expected], value


def test_a_variable_is_read_without_importing_airflow():
    code = (
        "import sys; from headrace.airflow.connections import resolve_connection;"
        "print(resolve_connection('shop_db').host, 'airflow' in sys.modules)"
    )
    assert python(code, os.environ | {"AIRFLOW_CONN_SHOP_DB": VALUES[0]}).stdout == "db.example.com False\n"


@pytest.mark.parametrize(
    ("value", "advice"),
    [
        ("postgres://reader:s3cret/x@host/shop", "percent-encode"),
        ("postgres://reader:s3cret://x@host/shop", "percent-encode"),
        ("postgres://reader:[s3cret@host/shop", "percent-encode"),
        ("host=db password=s3cret", "postgresql://USER"),
        ('{"password": "s3cret"', "JSON object"),
        ('{"password": "s3cret", "hots": "db"}', "Did you mean host?"),
        ('{"password": "s3cret", "database": "shop"}', "goes in schema"),
        ('{"port": "s3cret"}', "must be a number"),
        ('{"extra": "s3cret"}', "must be a JSON object"),
    ],
)
def test_a_malformed_variable_gives_the_fix_and_no_secret(monkeypatch, value, advice):
    monkeypatch.setenv("AIRFLOW_CONN_SHOP_DB", value)
    with pytest.raises(HeadraceError) as raised:
        resolve_connection("shop_db")
    assert advice in str(raised.value)
    assert "s3cret" not in str(raised.value)


def test_without_a_variable_airflow_is_asked_and_prints_nothing(tmp_path, new_airflow_home):
    environment = without_own_settings(os.environ) | new_airflow_home(tmp_path)
    add = [*AIRFLOW, "connections", "add", "stored", "--conn-uri", "postgres://a:s3cret@host:7/shop?sslmode=require"]
    subprocess.run(add, env=environment, check=True, capture_output=True)
    code = (
        "from headrace.airflow.connections import resolve_connection; found = resolve_connection('stored');"
        "print(found.port, found.password, found.extra); resolve_connection('other')"
    )
    result = python(code, environment | {"AIRFLOW__LOGGING__LOGGING_LEVEL": "DEBUG"})
    assert result.stdout == "7 s3cret {'sslmode': 'require'}\n"
    assert "The connection other is not defined. Set AIRFLOW_CONN_OTHER" in result.stderr
