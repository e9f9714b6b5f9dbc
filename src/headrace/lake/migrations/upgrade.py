"""Brings a catalog database to this release's layout."""

from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.util import CommandError

from headrace.model.errors import HeadraceError


def upgrade(connection: sa.Connection) -> None:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    try:
        command.upgrade(config, "head")
    except CommandError as error:
        raise HeadraceError(f"The catalog database is from a later Headrace ({error}). Upgrade Headrace.") from error
