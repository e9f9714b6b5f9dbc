"""Which of a table's columns a Relation message means. It has only the names and types of its time."""

from collections.abc import Sequence
from dataclasses import dataclass

from headrace.sources.base import NotInLogError
from headrace.sources.postgres.catalog import Attribute, Table
from headrace.sources.postgres.origin import Origin
from headrace.sources.postgres.pgoutput import Relation, RelationColumn
from headrace.sources.postgres.session import Session
from headrace.sources.postgres.types import prints_alike

# For each column of the message: its number in the table now, or None if it has been dropped.
Mapping = tuple[int | None, ...]


@dataclass(frozen=True)
class Place:
    """A column that a message may have. Messages list them in this order."""

    number: int | None
    is_new: bool = False
    # Known if the column has not been altered since the last load.
    name: str | None = None
    # Empty if unknown.
    types: tuple[int, ...] = ()

    def fits(self, column: RelationColumn) -> bool:
        has_type = not self.types or any(prints_alike(column.type, each) for each in self.types)
        return has_type and self.name in (None, column.name)


def map_columns(
    session: Session, relation: Relation, table: Table, published: Sequence[Attribute], origin: Origin
) -> Mapping:
    by_name = {attribute.name: attribute for attribute in published}
    if table.columns_version == origin["columns_version"]:
        if {column.name for column in relation.columns} != set(by_name):
            raise NotInLogError("the log has other columns for it than the table has")
        return tuple(by_name[column.name].number for column in relation.columns)
    mappings = possible_mappings(_places(session, relation.oid, table, by_name, origin), relation.columns)
    if len(mappings) != 1:
        raise NotInLogError("columns were dropped, added or retyped, and the log does not show which its rows have")
    return mappings[0]


def _places(session: Session, oid: int, table: Table, by_name: dict[str, Attribute], origin: Origin) -> list[Place]:
    # A partition has the same names as its table, but its own numbers and order.
    query = "SELECT attnum, attname, attisdropped FROM pg_attribute WHERE attrelid = %s AND attnum > 0 ORDER BY attnum"
    dropped_before = origin["dropped"] if oid == table.oid else origin["members"].get(str(oid), [[]])[-1]
    places = []
    for number, name, is_dropped in session.rows(query, oid):
        if is_dropped and number not in dropped_before:
            old = origin["columns"].get(str(number)) if oid == table.oid else None
            places.append(Place(None, types=(old[1], old[2]) if old else ()))
        elif attribute := by_name.get(name):
            old = origin["columns"].get(str(attribute.number))
            is_untouched = old is not None and old[3] == attribute.version
            types = (attribute.type, attribute.base_type, *(old[1:2] if old else ()))
            places.append(Place(attribute.number, old is None, name if is_untouched else None, types))
    return places


def possible_mappings(places: Sequence[Place], columns: Sequence[RelationColumn]) -> list[Mapping]:
    """At most two. A dropped column may be absent. So may a new one, but then so are all after it."""
    partial: dict[int, set[Mapping]] = {0: {()}}
    complete: set[Mapping] = set()
    for place in places:
        if place.is_new:
            complete |= partial.get(len(columns), set())
        following = {used: set(mappings) for used, mappings in partial.items()} if place.number is None else {}
        for used, mappings in partial.items():
            if used < len(columns) and place.fits(columns[used]):
                following.setdefault(used + 1, set()).update((*mapping, place.number) for mapping in list(mappings)[:2])
        partial = following
    return list(complete | partial.get(len(columns), set()))[:2]
