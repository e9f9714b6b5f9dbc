"""Money moves between rows while runs are killed at random moments. `make soak` kills 100 times."""

import os
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pyarrow.compute as pc

from tests.support.engines import WITH_A_LOG, on

KILLS = int(os.environ.get("HEADRACE_SOAK_KILLS", 8))
ACCOUNTS, BALANCE = 5000, 100


def transfer_until(db, stop):
    link, chance = db.connect(), random.Random(1)
    while not stop.wait(0.003):
        payer, payee = chance.sample(range(ACCOUNTS), 2)
        with link.cursor() as cursor:
            cursor.execute(f"UPDATE accounts SET balance = balance - 7 WHERE id = {payer}")
            cursor.execute(f"INSERT INTO journal VALUES ({payer}, -7), ({payee}, 7)")
            cursor.execute(f"UPDATE accounts SET balance = balance + 7 WHERE id = {payee}")
        link.commit()


def read_until(project, stop):
    reads = 0
    while not stop.wait(0.5):
        balances = project.table("accounts").scan().to_arrow()["balance"]
        assert (len(balances), pc.sum(balances).as_py()) == (ACCOUNTS, ACCOUNTS * BALANCE)
        assert pc.sum(project.table("journal").scan().to_arrow()["amount"], min_count=0).as_py() == 0
        reads += 1
    return reads


@on(*WITH_A_LOG)
def test_no_reader_sees_part_of_a_transaction(project, db):
    # Each account's balance, less its journal, is what it began with. That holds only if both are of one moment.
    audit = (
        "SELECT count(*) AS wrong FROM formatted_shop.accounts LEFT JOIN "
        "(SELECT id, sum(amount) AS moved FROM formatted_shop.journal GROUP BY id) USING (id) "
        f"WHERE balance - coalesce(moved, 0) <> {BALANCE}"
    )
    project.blueprint(transforms={"audit": {"sql": audit}})
    db.execute("CREATE TABLE accounts(id int PRIMARY KEY, balance int)")
    db.execute(f"INSERT INTO accounts VALUES {', '.join(f'({number}, {BALANCE})' for number in range(ACCOUNTS))}")
    db.execute("CREATE TABLE journal(id int, amount int)")
    if db.source_type == "postgres":
        db.execute("ALTER TABLE journal REPLICA IDENTITY FULL")
    stop, chance, kills = Event(), random.Random(2), 0
    with ThreadPoolExecutor() as threads:
        try:
            writer = threads.submit(transfer_until, db, stop)
            started = time.monotonic()
            assert project.start("run", "shop").wait() == 0
            run_seconds = time.monotonic() - started
            reader = threads.submit(read_until, project, stop)
            while kills < KILLS:
                process = project.start("run", "shop")
                time.sleep(chance.uniform(0.3, 1.1) * run_seconds)
                process.kill()
                _, errors = process.communicate()
                assert process.returncode in (0, -signal.SIGKILL), errors
                kills += process.returncode != 0
                run_seconds *= 1.02 if process.returncode else 0.9
            project.run("--reseed", "accounts")
            project.cli("verify", "shop")
        finally:
            stop.set()
        writer.result()
        assert reader.result() > 0
    project.load()
    assert project.reseeds() == [("accounts", "it was asked for")]
    audits = project.table("transformed_shop.audit")
    for snapshot in audits.snapshots():
        assert audits.scan(snapshot_id=snapshot.snapshot_id).to_arrow().to_pylist() == [{"wrong": 0}]
