"""An Airflow DAG for each blueprint in include/blueprints/, and the watchdog."""

from headrace.airflow.dags import build_dags

globals().update(build_dags(__file__))
