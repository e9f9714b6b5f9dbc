"""Plays random writes and DDL against a database."""

import random
from contextlib import suppress
from itertools import count

# For each type: expressions for its values.
POSTGRES_VALUES = {
    "int": ["0", "-7", "2147483647"],
    "bigint": ["5000000000", "1"],
    "numeric(9,2)": ["1.25", "'NaN'"],
    "numeric": ["1e-25", "3.5", "1e30"],
    "text": ["''", r"E'a\tb\\N'", "(SELECT string_agg(md5(random()::text), '') FROM generate_series(1, 200))"],
    "varchar(9)": ["'x'", "'12'"],
    "date": ["'2024-02-29'", "'infinity'"],
    "timestamptz": ["clock_timestamp()"],
    "float8": ["random()", "'NaN'"],
    "int[]": ["'{1,NULL}'", "'{{1},{2}}'"],
    "jsonb": ["'{\"a\": [1]}'"],
}
POSTGRES_KINDS = {
    "keyed": "CREATE TABLE {t}(id int PRIMARY KEY, c0 text)",
    "full": "CREATE TABLE {t}(id int, c0 text); ALTER TABLE {t} REPLICA IDENTITY FULL",
    "bare": "CREATE TABLE {t}(id int, c0 text)",
    "partitioned": "CREATE TABLE {t}(id int PRIMARY KEY, c0 text) PARTITION BY RANGE (id);"
    "CREATE TABLE {p}_a PARTITION OF {t} FOR VALUES FROM (MINVALUE) TO (20);"
    "CREATE TABLE {p}_b PARTITION OF {t} FOR VALUES FROM (20) TO (MAXVALUE)",
}


MYSQL_VALUES = {
    "int": ["0", "-7", "2147483647"],
    "bigint unsigned": ["18446744073709551615", "1"],
    "decimal(9,2)": ["1.25", "-3"],
    "text": ["''", r"'a\tb\\N'", "repeat('é', 3000)"],
    "varchar(9)": ["'x'", "'12'"],
    "date": ["'2024-02-29'", "'0000-00-00'"],
    "datetime(6)": ["'2024-01-01'", "now(6)"],
    "double": ["0.1", "rand()"],
    "enum('a','b')": ["'b'", "'a'"],
    "json": ["'{\"a\": [1]}'"],
}
MYSQL_KINDS = {
    "keyed": "CREATE TABLE {t}(id int PRIMARY KEY, c0 text)",
    "bare": "CREATE TABLE {t}(id int, c0 text)",
    "myisam": "CREATE TABLE {t}(id int PRIMARY KEY, c0 text) ENGINE = MyISAM",
    "partitioned": "CREATE TABLE {t}(id int PRIMARY KEY, c0 text) PARTITION BY RANGE (id) "
    "(PARTITION a VALUES LESS THAN (20), PARTITION b VALUES LESS THAN MAXVALUE)",
}


class Player:
    def __init__(self, db, seed):
        self.db, self.random, self._numbers = db, random.Random(seed), count(1)
        self.history = []
        for kind in self.kinds:
            self._create(kind)

    def write(self):
        self._execute("; ".join(self._write() for _ in range(self.random.randint(1, 4))))

    def alter(self):
        pick = self.random.choice
        table, other = pick(self._tables()), pick(self._tables())
        column, kind, new = (
            pick(list(self._columns(table)) or ["absent"]),
            pick(list(self.values)),
            f"n{next(self._numbers)}",
        )
        statements = [
            f"ALTER TABLE {table} ADD {new} {kind}",
            f"ALTER TABLE {table} ADD {new} {kind} DEFAULT {pick(self.values[kind][:2])}",
            f"ALTER TABLE {table} ADD {new} int GENERATED ALWAYS AS (id * 2) STORED",
            f"ALTER TABLE {table} DROP {column}",
            f"ALTER TABLE {table} DROP {column}, ADD {column} {kind}",
            f"ALTER TABLE {table} RENAME COLUMN {column} TO {new}",
            f"ALTER TABLE {table} ADD PRIMARY KEY (id)",
            f"ALTER TABLE {table} RENAME TO {new}; ALTER TABLE {other} RENAME TO {table}; ALTER TABLE {new} RENAME TO {other}",
            f"TRUNCATE {table}",
            *self._own_statements(table, column, kind, new),
        ]
        if self.random.random() < 0.08:
            self._execute(f"DROP TABLE {table}")
            self._create(pick(list(self.kinds)), pick([table, None]))
        else:
            self._execute(pick(statements))

    def _write(self):
        pick = self.random.choice
        columns = self._columns(table := pick(self._tables()))
        values = {name: pick([*self.values[kind], "NULL"]) for name, kind in columns.items()}
        some = f"id % {self.random.randint(2, 9)} = {self.random.randint(0, 1)}"
        first = self.random.randint(0, 40)
        rows = ", ".join(f"({', '.join([str(number), *values.values()])})" for number in range(first, first + 6))
        insert = self.insert.format(f"{table}({', '.join(['id', *values])}) VALUES {rows}")
        changed = pick([f"{name} = {value}" for name, value in values.items()] or ["id = id"])
        return pick(
            [
                insert,
                insert,
                f"UPDATE {table} SET {changed} WHERE {some}",
                f"UPDATE {table} SET id = 60 - id WHERE id = {first}",
                f"DELETE FROM {table} WHERE {some}",
            ]
        )

    def _create(self, kind, name=None):
        number = next(self._numbers)
        self._execute(self.kinds[kind].format(t=name or f"t{number}", p=f"p{number}"))

    def _tables(self):
        return sorted(self.db.tables())

    def _execute(self, sql):
        # The source refuses some of what is tried, such as a key that is taken.
        self.history.append(f"-- refused: {sql}")
        with suppress(self.db.Error):
            self.db.execute(sql)
            self.history[-1] = sql


class PostgresPlayer(Player):
    values, kinds, insert = POSTGRES_VALUES, POSTGRES_KINDS, "INSERT INTO {} ON CONFLICT DO NOTHING"

    def _own_statements(self, table, column, kind, new):
        pick = self.random.choice
        partitions = "SELECT inhrelid::regclass::text FROM pg_inherits JOIN pg_class ON oid = inhrelid WHERE relkind = 'r' ORDER BY 1"
        [partition] = pick(self.db.execute(partitions) or [[table]])
        return [
            f"ALTER TABLE {table} ALTER {column} TYPE {kind} USING {column}::text::{kind}",
            f"ALTER TABLE {table} ALTER {column} TYPE text",
            f"ALTER TABLE {table} REPLICA IDENTITY {pick(['FULL', 'DEFAULT'])}",
            f"ALTER TABLE {table} DROP CONSTRAINT {table}_pkey",
            f"TRUNCATE {partition}",
            f"VACUUM FULL {pick([table, partition])}",
            f"ALTER TABLE {partition} SET {pick(['UNLOGGED', 'LOGGED'])}",
        ]

    def _columns(self, table):
        query = (
            "SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = %s::regclass "
            "AND attnum > 0 AND NOT attisdropped AND attname <> 'id' AND attgenerated = '' ORDER BY attnum"
        )
        names = {
            "integer": "int",
            "character varying(9)": "varchar(9)",
            "double precision": "float8",
            "integer[]": "int[]",
            "timestamp with time zone": "timestamptz",
        }
        return {name: names.get(kind, kind) for name, kind in self.db.execute(query, table)}


class MysqlPlayer(Player):
    values, kinds, insert = MYSQL_VALUES, MYSQL_KINDS, "INSERT IGNORE INTO {}"

    def __init__(self, db, seed):
        # So that a change of type may cut and clamp values.
        db.execute("SET sql_mode = ''")
        super().__init__(db, seed)

    def _own_statements(self, table, column, kind, new):
        pick = self.random.choice
        return [
            f"ALTER TABLE {table} MODIFY {column} {kind}",
            f"ALTER TABLE {table} CHANGE {column} {new} {self._columns(table).get(column)} {pick(['FIRST', 'AFTER id'])}",
            f"ALTER TABLE {table} ADD {new} {kind} {pick(['FIRST', 'AFTER id'])}",
            f"ALTER TABLE {table} DROP PRIMARY KEY",
            f"ALTER TABLE {table} TRUNCATE PARTITION a",
            f"ALTER TABLE {table} ENGINE = {pick(['InnoDB', 'InnoDB', 'MyISAM'])}",
            f"OPTIMIZE TABLE {table}",
            "FLUSH BINARY LOGS",
            f"SET binlog_row_image = {pick(['FULL', 'FULL', 'FULL', 'MINIMAL'])}",
        ]

    def _columns(self, table):
        names = {"int(11)": "int", "bigint(20) unsigned": "bigint unsigned", "longtext": "json"}
        found = self.db.execute(f"SHOW COLUMNS FROM {table}")
        return {
            name: names.get(kind, kind) for name, kind, *_, extra in found if name != "id" and "STORED" not in extra
        }
