import pytest

from headrace.airflow.batches import into_batches, label


@pytest.mark.parametrize(("count", "tasks"), [(0, 0), (1, 1), (1024, 1024), (1025, 513), (5000, 1000)])
def test_every_table_is_loaded_once_within_airflows_limit(count, tasks):
    tables = [f"table_{number}" for number in range(count)]
    batches = into_batches(tables, max_tasks=1024)
    assert len(batches) == tasks
    assert [table for batch in batches for table in batch] == tables


def test_a_label_fits_airflows_column():
    assert label(["orders", "products"]) == "orders, products"
    assert len(label(["x" * 63] * 5)) == 250
