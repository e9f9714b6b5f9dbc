"""Prints how long a DAG file takes to parse, with Headrace's imports but without those of Airflow's DAG processor."""

import json
import sys
import time

import airflow.dag_processing.processor  # noqa: F401
from airflow.dag_processing.dagbag import DagBag

started = time.perf_counter()
bag = DagBag(sys.argv[1])
assert not bag.import_errors, bag.import_errors
print(json.dumps({"seconds": time.perf_counter() - started, "dags": list(bag.dags)}))
