"""Alembic runs this file to apply the migrations."""

from alembic import context

from headrace.lake import database

context.configure(connection=context.config.attributes["connection"], version_table=database.version.name)
context.run_migrations()
