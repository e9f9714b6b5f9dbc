"""What keeps one table from being read or followed, and the statements that mend it."""

from headrace.model.names import quote
from headrace.sources.base import Finding
from headrace.sources.postgres.catalog import Table
from headrace.sources.postgres.publication import Publication, add_statement


def grant_select(table: Table, user: str) -> Finding:
    grants = () if table.schema_usable else (f"GRANT USAGE ON SCHEMA {quote(table.label.schema)} TO {quote(user)}",)
    return Finding(
        f"{user} may not read {table.label}.", (*grants, f"GRANT SELECT ON {table.sql_name} TO {quote(user)}")
    )


def read_problem(table: Table, user: str) -> Finding | None:
    if table.has_row_security:
        message = f"Row-level security may hide rows of {table.label} from {user}."
        grant = () if table.readable and table.schema_usable else grant_select(table, user).fix
        return Finding(message, (*grant, f"ALTER ROLE {quote(user)} BYPASSRLS"))
    can_read = table.readable or any(attribute.readable for attribute in table.attributes.values())
    return None if table.schema_usable and can_read else grant_select(table, user)


def log_problem(table: Table, publication: Publication) -> Finding | None:
    add = add_statement(publication.name, [table])
    if publication.is_ours:
        if table.owned or publication.entry(table):
            return None
        return Finding(
            f"{table.label} can be published only by its owner. `headrace validate --connect` has the script."
        )
    if not publication.entry(table):
        return Finding(f"{table.label} is not in the publication {publication.name}.", (add,))
    plain = [attribute for attribute in table.attributes.values() if not attribute.generated]
    if publication.filters_rows(table) or not all(publication.publishes(table, attribute) for attribute in plain):
        drop = f"ALTER PUBLICATION {quote(publication.name)} DROP TABLE ONLY {table.sql_name}"
        return Finding(f"The publication {publication.name} leaves out rows or columns of {table.label}.", (drop, add))
    return None
