"""Finds partitioning by an excluded column, as far as that shows without the source."""

from collections.abc import Iterator
from functools import cache

from pydantic import TypeAdapter

from headrace.blueprint.document import Document, spell
from headrace.blueprint.problems import Finding
from headrace.blueprint.rules import is_pattern, matches
from headrace.model.names import SourceName, lake_name
from headrace.model.partitions import parse_partition_term


def _named_by(key: str) -> SourceName:
    schema, _, name = key.rpartition("." if "." in key else "__")
    return SourceName("", schema, name, in_default_schema=not schema)


def excluded_partition_columns(document: Document) -> Iterator[Finding]:
    tables = document.section("tables")
    patterns = [key for key in tables if is_pattern(key)]
    for table in tables:
        matching = [] if is_pattern(table) else [key for key in patterns if matches(key, _named_by(table))]
        # Of the entries that apply to a table, the last that has a setting wins.
        yield from _check_entries(document, [*matching, table])


def _check_entries(document: Document, entries: list[str]) -> Iterator[Finding]:
    partitioned = [entry for entry in entries if document.get("tables", entry, "partition_by") is not None]
    if not partitioned:
        return
    exclusions = {
        lake_name(column): ("tables", entry, "columns", column, "exclude")
        for entry in entries
        for column in document.section("tables", entry, "columns")
        if "exclude" in document.section("tables", entry, "columns", column)
    }
    terms = ("tables", partitioned[-1], "partition_by")
    for index, term in enumerate(document.items(*terms)):
        try:
            column = parse_partition_term(term)[1] if isinstance(term, str) else ""
            exclusion = exclusions.get(lake_name(column))
            if exclusion is None or not _boolean().validate_python(document.get(*exclusion)):
                continue
        except ValueError:
            # The model reports a term or a boolean that is not one.
            continue
        yield document.finding(
            (*terms, index),
            f"uses {column}, which {spell(exclusion)} leaves out of the lake. Partition by another column",
        )


@cache
def _boolean() -> TypeAdapter[bool]:
    return TypeAdapter(bool)
