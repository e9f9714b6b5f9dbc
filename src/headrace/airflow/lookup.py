"""A program that prints one connection from Airflow's secrets backends or metadata database, as JSON."""

import json
import os
import sys
from typing import Any

from headrace.airflow.connections import FIELDS


def _look_up(connection_id: str) -> dict[str, Any] | None:
    from airflow.models.connection import Connection
    from airflow.sdk.exceptions import AirflowNotFoundException

    try:
        connection = Connection.get_connection_from_secrets(connection_id)
    except AirflowNotFoundException:
        return None
    return {name: getattr(connection, name) for name in FIELDS}


if __name__ == "__main__":
    with open(os.dup(sys.stdout.fileno()), "w") as answer:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        json.dump(_look_up(sys.argv[1]), answer)
