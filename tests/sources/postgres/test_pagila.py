from tests.support.pagila import CHANGES, EXPECTED_CHANGES, counts, load_pagila


def test_pagila_equals_its_source_after_the_seed_and_after_changes(project, db, sample_data):
    load_pagila(db, sample_data)
    project.load()
    sizes = {name: (db.value(f"SELECT count(*) FROM {source}"), 0, 0) for name, source in db.tables().items()}
    assert counts(project.events("IngestionTableStatistics"), "SEED").items() >= sizes.items()

    project.load(CHANGES)
    assert counts(project.events("IngestionTableStatistics"), "CDC") == EXPECTED_CHANGES
    assert project.reseeds() == []
    project.cli("verify", "shop")
