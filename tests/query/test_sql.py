import pytest

from tests.steps.test_on_call import ACCOUNTS, TABLE, now


def test_time_travel_by_time_and_by_snapshot(project):
    project.load(ACCOUNTS)
    earlier = now()
    project.load("DELETE FROM accounts WHERE id > 2; ALTER TABLE accounts RENAME balance TO cents")
    [first] = project.sql('SELECT snapshot_id FROM formatted_shop."accounts$snapshots" ORDER BY committed_at LIMIT 1')
    for clause in (
        f"TIMESTAMP AS OF TIMESTAMPTZ '{earlier}'",
        f"TIMESTAMP AS OF '{earlier}'",
        f"VERSION AS OF {first['snapshot_id']}",
    ):
        query = f"SELECT count(old.balance) AS old, count(cents) AS new FROM {TABLE} FOR {clause} old LEFT JOIN {TABLE} USING (id)"
        assert project.sql(query) == [{"old": 5, "new": 2}]
    assert "The oldest is" in project.cli("sql", f"FROM {TABLE} FOR TIMESTAMP AS OF now() - INTERVAL 1 DAY", code=2).err


def test_raw_has_every_change_in_order(project):
    project.load(ACCOUNTS)
    project.load("UPDATE accounts SET id = 7 WHERE id = 1", "DELETE FROM accounts WHERE id = 7")
    rows = project.sql("FROM raw_shop.accounts WHERE id IN (1, 7) ORDER BY _batch, _sequence")
    assert [(row["_op"], row["id"]) for row in rows] == [("seed", 1), ("before", 1), ("update", 7), ("delete", 7)]
    assert rows[2]["_position"] < rows[3]["_position"]
    assert rows[2]["_committed_at"] < rows[3]["_committed_at"]


@pytest.mark.parametrize(
    ("query", "code", "message"),
    [
        ("FROM formatted_shop.acounts", 1, f"Did you mean {TABLE}?"),
        (f"SELECT balanse FROM {TABLE}", 1, "balance"),
        (f"DELETE FROM {TABLE}", 2, "must be one query"),
        ("SELEC 1", 2, "syntax error"),
        ("SELECT 'open", 2, "never closed"),
        ("", 2, "must be one query"),
    ],
)
def test_a_bad_query_gets_one_clear_message(project, query, code, message):
    project.load(ACCOUNTS)
    assert message in project.cli("sql", query, code=code).err


def test_csv_keeps_null_apart_from_empty_and_text_as_text(project):
    result = project.cli("sql", "SELECT NULL AS a, '' AS b, '=1+1' AS c, -1.50 AS d, 'x,\"y' AS e", "--format", "csv")
    assert result.out == 'a,b,c,d,e\n,"",\'=1+1,-1.50,"x,""y"\n'
    assert not project.warehouse.exists()
