"""A source's address and credentials, as an Airflow connection holds them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Connection:
    id: str
    host: str | None = None
    port: int | None = None
    database: str | None = None
    login: str | None = None
    password: str | None = field(default=None, repr=False)
    extra: dict[str, Any] = field(default_factory=dict, repr=False)
    # Airflow's conn_type, such as postgres or sqlite.
    type: str | None = None


ResolveConnection = Callable[[str], Connection]
