"""The seed and the log give the same value for the same cell, and it is the one that the server prints."""

import json
import random
import struct
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.engines import MARIADB, MYSQLS, on

SHAPE = "ST_GeomFromText('POINT(1 2)')"
VALUES = {
    "tinyint(1)": ["-128", "5"],
    "tinyint unsigned": ["255"],
    "smallint": ["-32768", "32767"],
    "mediumint": ["-8388608", "8388607"],
    "mediumint unsigned": ["16777215"],
    "int": ["-2147483648"],
    "int(6) unsigned zerofill": ["4294967295", "7"],
    "bigint": ["-9223372036854775808", "9223372036854775807"],
    "bigint unsigned": ["18446744073709551615", "0"],
    "bit(1)": ["1", "0"],
    "bit(33)": ["8589934591"],
    "bit(64)": ["18446744073709551615", "1"],
    "year": ["0", "1901", "2155"],
    "decimal(5,5)": ["-0.00001", "0"],
    "decimal(18,0)": ["-999999999999999999"],
    "decimal(32,2)": ["123456789012345678901234567890.01", "-0.01"],
    "decimal(65,30)": [f"-{'9' * 35}.{'9' * 30}", "0", "0.5"],
    "float": ["1.1", "16777217", "-3.4e38", "1e-38"],
    "float(7,2)": ["1.1"],
    "double": ["0.1", "1.7976931348623157e308", "-5e-324"],
    "date": ["'1000-01-01'", "'9999-12-31'", "'0000-00-00'", "'2024-00-09'", "'2023-02-31'", "'0000-01-01'"],
    "datetime": ["'2024-03-01 12:00'", "'0000-00-00'"],
    "datetime(3)": ["'9999-12-31 23:59:59.999'", "'0001-01-01'"],
    "timestamp NULL": ["'1970-01-01 00:00:01'", "0"],
    "timestamp(6) NULL": ["'2038-01-19 03:14:07.999999'"],
    "time": ["'-838:59:59'", "'838:59:59'", "0"],
    "time(1)": ["'-00:00:00.1'", "'-10:00:01.9'"],
    "time(4)": ["'-00:00:01.0001'"],
    "time(6)": ["'-100:00:00.000001'", "'23:59:59.999999'"],
    "char(3)": ["'a '", "''", "' é'"],
    "char(255)": ["repeat('😀', 255)"],
    "varchar(300)": ["'a '", "''", "'NULL'", r"'\0\n\\'", "repeat('é', 300)"],
    "varchar(9) CHARACTER SET latin1": ["'é€'", "0x81"],
    "varchar(9) CHARACTER SET cp1251": ["'жук'"],
    "varchar(9) CHARACTER SET sjis": ["'日本'", "'ab'", r"'\\'"],
    "varchar(9) CHARACTER SET gbk": ["'中文'"],
    "char(4) CHARACTER SET utf16": ["'a😀'", "''"],
    "text CHARACTER SET utf32": ["'é '"],
    "longtext": ["repeat('x', 70000)"],
    "binary(4)": ["0x00ff", "''"],
    "varbinary(4)": ["0xff00", "''"],
    "mediumblob": ["repeat(0xfe, 300)"],
    "enum('new', 'it''s', 'a,b', 'é\\\\')": ["1", "2", "3", "4", "'unknown'"],
    "set('r', 'w', 'x')": ["'x,r'", "''"],
    f"set({', '.join(repr(f's{number}') for number in range(64))})": ["'s63,s0'"],
    "json": ["'null'", '\'{"b": [1, 2.50, true], "aa": "é\\\\n"}\'', "'[]'"],
    "geometry": [SHAPE],
}
ONLY_MYSQL = {
    "json": [
        "json_array(CAST(1.50 AS DECIMAL(20,10)), CAST(-0.1 AS DECIMAL(3,2)), 18446744073709551615, -70000, 70000)",
        "json_array(DATE'2024-02-29', TIME'-10:00:00.5', TIMESTAMP'2024-01-01 01:02:03.4', 0xCAFE, b'101')",
        "json_object('large', repeat('x', 70000), 'n', 100000, 'inner', json_array(repeat('y', 70000), -1, NULL))",
    ]
}
ONLY_MARIADB = {
    "uuid": ["'123e4567-e89b-12d3-a456-426614174000'", "'00000000-0000-0000-0000-000000000000'", "uuid()"],
    "inet6": ["'::ffff:1.2.3.4'", "'2001:db8::'"],
    "inet4": ["'10.0.0.0'"],
}


def seed_and_follow(project, db, values):
    """Each row arrives once by the seed, and once by the log."""
    columns = ", ".join(f"c{number} {kind}" for number, kind in enumerate(values))
    db.execute(f"SET sql_mode = 'ALLOW_INVALID_DATES'; CREATE TABLE t(id int PRIMARY KEY, {columns})")
    for row in range(max(map(len, values.values())) + 1):
        db.execute(
            f"INSERT INTO t VALUES ({row}, {', '.join([*each, *['NULL'] * (row + 1)][row] for each in values.values())})"
        )
    project.load()
    project.load(f"INSERT INTO t SELECT id + 1000, {', '.join(f'c{number}' for number in range(len(values)))} FROM t")
    rows = [str(list(row.values())[1:]) for row in project.rows("t")]
    assert rows[: len(rows) // 2] == rows[len(rows) // 2 :]
    assert project.status()["formatted_shop.t"]["capture"] == "log"
    assert project.reseeds() + project.events("TableCompared") == []
    project.cli("verify", "shop")


@on(*MYSQLS)
def test_every_type_keeps_its_values(project, db):
    seed_and_follow(project, db, VALUES | (ONLY_MARIADB if db.server.is_mariadb else {}))


@on("mysql-8", "mysql-9")
def test_json_keeps_values_that_json_has_no_type_for(project, db):
    seed_and_follow(project, db, ONLY_MYSQL)


@on("mysql-9", MARIADB)
def test_random_numbers_and_times_keep_their_values(project, db):
    chance = random.Random(1)

    def digits(count):
        return "".join(chance.choices("0019", k=count))

    def sign():
        return chance.choice(["", "-"])

    values = {}
    for precision in range(1, 66, 2):
        scale = chance.randint(0, min(precision, 30))
        values[f"decimal({precision},{scale})"] = [
            f"{sign()}0{digits(precision - scale)}.{digits(scale)}" for _ in range(20)
        ]
    for scale in range(7):
        values[f"time({scale})"] = [
            f"'{sign()}{chance.randint(0, 837)}:0{digits(1)}:0{digits(1)}.{digits(scale)}'" for _ in range(20)
        ]
        for kind, years in (("datetime", (1, 9999)), ("timestamp", (1971, 2037))):
            values[f"{kind}({scale}) NULL"] = [
                f"'{chance.randint(*years):04}-{chance.randint(1, 12)}-28 23:59:0{digits(1)}.{digits(scale)}'"
                for _ in range(20)
            ]
    values["double"] = [
        f"{struct.unpack('d', chance.randbytes(7) + bytes([chance.randint(1, 126)]))[0]:.17e}" for _ in range(20)
    ]
    values["float"] = [f"{chance.random()}e{chance.randint(-30, 30)}" for _ in range(20)]
    seed_and_follow(project, db, values)


DOCUMENTS = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**64 - 1)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=4), inner),
    max_leaves=12,
)


@on("mysql-9")
def test_any_json_is_printed_as_the_server_prints_it(project, db):
    documents = [
        [float(f"{digits}e{power}") for power in range(-20, 21) for digits in ("1", "1.5", "1.2345678901234567")]
    ]
    settings(max_examples=300)(given(DOCUMENTS)(lambda document: documents.append(document)))()
    project.load("CREATE TABLE t(id int AUTO_INCREMENT PRIMARY KEY, v json)")
    for document in documents:
        db.execute("INSERT INTO t(v) VALUES (%s)", json.dumps(document))
    project.load()
    assert project.reseeds() == []


@on("mysql-9")
def test_the_type_table(project, db):
    expected = {
        "tinyint(1)": "int",
        "int unsigned": "long",
        "bigint unsigned": "decimal(20, 0)",
        "year": "int",
        "bit(8)": "int",
        "decimal(32,2)": "decimal(32, 2)",
        "decimal(39,0)": "string",
        "datetime": "timestamp",
        "timestamp": "timestamptz",
        "time": "string",
        "point": "binary",
    }
    project.load(f"CREATE TABLE t({', '.join(f'c{number} {kind}' for number, kind in enumerate(expected))})")
    assert [str(each.field_type) for each in project.table("t").schema().fields] == list(expected.values())


@on(*MYSQLS)
def test_zero_dates_are_rescued_and_instants_ignore_the_session_zone(project, db):
    db.execute(
        "SET sql_mode = '', time_zone = '+05:30'; CREATE TABLE t(id int PRIMARY KEY, d date NOT NULL, at timestamp(6) NULL)"
    )
    project.load("INSERT INTO t VALUES (1, '0000-00-00', '2024-03-01 12:00:00.000001')")
    project.load("INSERT INTO t SELECT 2, '2024-00-09', at FROM t")
    instant = datetime(2024, 3, 1, 6, 30, 0, 1, UTC)
    assert project.rows("t") == [
        {"id": 1, "d": None, "at": instant, "_rescued": '{"d": "0000-00-00"}'},
        {"id": 2, "d": None, "at": instant, "_rescued": '{"d": "2024-00-09"}'},
    ]


@on("mysql-9")
@pytest.mark.parametrize("override", ["string", "double", "long", "date", "timestamptz", "binary"])
def test_a_type_override_makes_the_same_of_seed_and_log(project, db, override):
    kinds = [
        "decimal(5,5)",
        "float",
        "double",
        "date",
        "datetime(3)",
        "timestamp NULL",
        "bit(64)",
        "year",
        "binary(4)",
        "bigint",
    ]
    project.blueprint(tables={"t": {"columns": {f"c{number}": {"type": override} for number in range(len(kinds))}}})
    project.assert_exact = lambda: None
    seed_and_follow(project, db, {kind: VALUES[kind] for kind in kinds})


@on("mysql-8", MARIADB)
def test_a_row_may_be_larger_than_a_packet(project):
    project.load(
        "CREATE TABLE t(id int PRIMARY KEY, v longblob)", "INSERT INTO t VALUES (1, repeat('ab', 9000000)), (2, '')"
    )
    # With its id and lengths, this one fills a packet of the seed to the last byte.
    project.load("INSERT INTO t VALUES (3, repeat('c', 16777215 - 6)), (4, repeat('d', 34000000))")
    project.run("--reseed", "t")
    project.assert_exact()
