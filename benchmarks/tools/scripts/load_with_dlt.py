"""Runs in dlt's environment, and loads the job in its argument into the working folder."""

import json
import sys
from pathlib import Path

import dlt
import sqlalchemy
from dlt.destinations.adapters import iceberg_adapter, iceberg_partition
from dlt.sources.sql_database import sql_database

job = json.loads(sys.argv[1])
source = sql_database(
    job["sqlalchemy_url"],
    table_names=job["tables"],
    backend="connectorx",
    backend_kwargs={"conn": job["url"]},
    query_adapter_callback=(lambda query, _: query.where(sqlalchemy.text(job["where"]))) if job["where"] else None,
)
for resource in source.resources.values():
    if job["by_month"]:
        iceberg_adapter(resource, partition=[iceberg_partition.month(job["by_month"])])
    if job["upsert"]:
        resource.apply_hints(write_disposition={"disposition": "merge", "strategy": "upsert"})
destination = dlt.destinations.filesystem(Path("warehouse").resolve().as_uri())
dlt.pipeline("benchmark", destination=destination, dataset_name="bench").run(source, table_format="iceberg")
