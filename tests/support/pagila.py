"""The Pagila sample database, and changes to it."""

CHANGES = """
INSERT INTO actor (first_name, last_name) VALUES ('ÅSE', 'O''HARA'), ('', E'TAB\\tLINE\\n');
UPDATE film SET rental_rate = rental_rate + 0.01, special_features = special_features || '{"a, b"}'
 WHERE film_id <= 100;
UPDATE staff SET picture = '\\x00ff5c' WHERE staff_id = 1;
DELETE FROM film_actor WHERE actor_id = 1;
UPDATE payment SET amount = amount + 1 WHERE customer_id = 1;
"""
# Inserts, updates and deletes.
EXPECTED_CHANGES = {
    "actor": (2, 0, 0),
    "film": (0, 100, 0),
    "staff": (0, 1, 0),
    "film_actor": (0, 0, 19),
    "payment": (0, 32, 0),
}


def load_pagila(db, sample_data):
    for part in ("schema", "data"):
        db.script((sample_data / "pagila" / f"pagila-{part}.sql").read_text())


def counts(statistics_events, load_type):
    return {
        event["table"].partition(".")[2]: (event["insertCount"], event["updateCount"], event["deleteCount"])
        for event in statistics_events
        if event["loadType"] == load_type
    }
