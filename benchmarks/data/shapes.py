"""The tables that are loaded. No value has a tab, a line break or a backslash, so files of them need no escapes."""

from benchmarks.data.tables import Column, Table, Type, draw, pick

INT, BIGINT, DATE, TEXT, BOOLEAN = map(Type.standard, ("int", "bigint", "date", "text", "boolean"))
MONEY, AMOUNT = Type.standard("decimal(15,2)"), Type.standard("decimal(18,4)")
DOUBLE = Type("double precision", "double", "double")
INSTANT = Type("timestamptz", "timestamp(6)", "timestamptz")
UUID = Type("uuid", "char(36)", "uuid")
JSON = Type("jsonb", "json", "json")

LINES_PER_ORDER = 4
_PROSE = (
    "crates of spare parts left the northern depot before dawn and waited at the border while clerks stamped "
    "every form twice then rolled south through steady rain toward a harbour where the last ferry had just sailed"
)
_ID = Column("id", BIGINT, "i + 1")


def varchar(length: int) -> Type:
    return Type.standard(f"varchar({length})")


def quantity(stream: int) -> str:
    return f"1 + {draw(stream, 50)}"


def price(stream: int) -> str:
    return f"900 + {draw(stream, 10_400_000)} * 0.01"


def _day(days: str) -> str:
    return f"DATE '1992-01-01' + ({days})::INT"


def _instant(stream: int) -> str:
    return f"TIMESTAMP '2024-01-01' + to_microseconds({draw(stream, 365 * 86_400 * 10**6)})"


def _token(stream: int) -> str:
    return f"printf('%x', {draw(stream, 2**63)})"


def _phrase(stream: int) -> str:
    return f"substr('{_PROSE}', 1 + {draw(stream, 150)}, 10 + {draw(stream + 1, 45)})"


def lineitem(rows: int) -> Table:
    """The columns of TPC-H's largest table."""
    shipped = draw(9, 2500)
    instructions = pick(12, "COLLECT COD", "DELIVER IN PERSON", "NONE", "TAKE BACK RETURN")
    columns = (
        Column("l_orderkey", BIGINT, f"1 + i // {LINES_PER_ORDER}"),
        Column("l_partkey", INT, f"1 + {draw(1, 200_000)}"),
        Column("l_suppkey", INT, f"1 + {draw(2, 10_000)}"),
        Column("l_linenumber", INT, f"1 + i % {LINES_PER_ORDER}"),
        Column("l_quantity", MONEY, quantity(3)),
        Column("l_extendedprice", MONEY, price(4)),
        Column("l_discount", MONEY, f"{draw(5, 11)} * 0.01"),
        Column("l_tax", MONEY, f"{draw(6, 9)} * 0.01"),
        Column("l_returnflag", varchar(1), pick(7, "A", "N", "R")),
        Column("l_linestatus", varchar(1), pick(8, "F", "O")),
        Column("l_shipdate", DATE, _day(shipped)),
        Column("l_commitdate", DATE, _day(f"{shipped} + {draw(10, 60)}")),
        Column("l_receiptdate", DATE, _day(f"{shipped} + 1 + {draw(11, 30)}")),
        Column("l_shipinstruct", varchar(25), instructions),
        Column("l_shipmode", varchar(10), pick(13, "AIR", "FOB", "MAIL", "RAIL", "REG AIR", "SHIP", "TRUCK")),
        Column("l_comment", varchar(120), f"printf('%s %x', {_phrase(14)}, {draw(16, 2**32)})"),
    )
    return Table("lineitem", rows, ("l_orderkey", "l_linenumber"), columns)


def app(rows: int, name: str = "app") -> Table:
    """The types of a web application's table."""
    # JSON keys are equally long and in alphabetical order, so that no server or tool reorders them.
    payload = (
        f"json_object('code', {_token(2)}, 'plan', {pick(3, 'free', 'pro', 'team')}, 'rank', {draw(4, 1000)}, "
        f"'tags', ['t' || {draw(5, 50)}, 't' || {draw(6, 50)}])"
    )
    note = f"if({draw(9, 10)} < 3, NULL, 'note ' || repeat({_token(10)} || ' ', 1 + {draw(11, 4)}))"
    columns = (
        _ID,
        Column("uid", UUID, "md5(i::TEXT)::UUID"),
        Column("created_at", INSTANT, _instant(1)),
        Column("payload", JSON, payload, is_nullable=True),
        Column("amount", AMOUNT, f"{draw(7, 10**9)} * 0.0001", is_nullable=True),
        Column("active", BOOLEAN, draw(8, 2)),
        Column("note", TEXT, note, is_nullable=True),
    )
    return Table(name, rows, ("id",), columns)


def wide(rows: int) -> Table:
    """200 columns of mixed types, with a tenth of the values NULL."""

    def column(number: int) -> Column:
        kinds = (
            (INT, draw(number, 100_000)),
            (BIGINT, draw(number, 10**12)),
            (MONEY, price(number)),
            (DOUBLE, f"{draw(number, 10**7)} / 1000"),
            (varchar(20), _token(number)),
            (varchar(20), pick(number, "new", "open", "on hold", "closed")),
            (DATE, _day(draw(number, 10_000))),
            (INSTANT, _instant(number)),
        )
        kind, value = kinds[number % len(kinds)]
        return Column(f"c{number}", kind, f"if({draw(500 + number, 10)} = 0, NULL, {value})", is_nullable=True)

    return Table("wide", rows, ("id",), (_ID, *map(column, range(1, 200))))


def text_key(rows: int) -> Table:
    columns = (
        Column("email", varchar(64), "md5(i::TEXT) || '@example.com'"),
        Column("about", varchar(60), _phrase(1)),
        Column("visits", INT, draw(3, 5000)),
        Column("balance", MONEY, price(4)),
        Column("seen_at", INSTANT, _instant(5)),
    )
    return Table("accounts", rows, ("email",), columns)


def large_json(rows: int) -> Table:
    """Documents of 3 to 30 KB."""
    item = "json_object('code', md5(i || '/' || n), 'line', n, 'text', 'item ' || hash(i, n))"
    body = f"json_object('list', [{item} FOR n IN range(35 + {draw(2, 300)})])"
    columns = (_ID, Column("saved_at", INSTANT, _instant(1)), Column("body", JSON, body))
    return Table("documents", rows, ("id",), columns)


def small_tables(count: int, rows: int) -> list[Table]:
    return [app(rows, f"small_{number}") for number in range(count)]
