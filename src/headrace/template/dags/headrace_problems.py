"""Shows broken blueprints as an import error in Airflow, while every other DAG loads."""

from headrace.airflow.dags import report_problems

report_problems(__file__)
