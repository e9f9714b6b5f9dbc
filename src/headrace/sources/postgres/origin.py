"""Whether the log can bring a table from its last load to now. It says nothing of DDL, so the catalogs are compared."""

from typing import Any

from headrace.sources.postgres.catalog import Table
from headrace.sources.postgres.types import prints_alike

Origin = dict[str, Any]


def origin_of(table: Table, epoch: str | None, entry: str | None, open_writers: list[int] | None) -> Origin:
    return {
        "epoch": epoch,
        "entry": entry,
        # Transactions from before it was published that may still be open; None if they are unknown.
        "open_writers": open_writers,
        "key_constraint": table.key_constraint,
        "columns_version": table.columns_version,
        "dropped": table.dropped,
        "columns": {
            str(each.number): [each.name, each.type, each.base_type, each.version, each.expression_id]
            for each in table.attributes.values()
        },
        "printing": {str(each.number): each.printing for each in table.attributes.values() if each.printing},
        "members": {
            str(each.oid): [each.name, each.filenode, each.attached, each.columns_version, each.dropped]
            for each in table.members.values()
        },
    }


def why_reseed(table: Table, old: Origin, new: Origin, new_epoch_reason: str) -> str | None:
    if not old:
        return "it was not followed in the log before"
    if old["epoch"] != new["epoch"]:
        return new_epoch_reason
    if not old["entry"] or old["entry"] != new["entry"]:
        return "it was out of the publication for a time, or the publication was altered"
    if old["open_writers"] != []:
        return "a transaction that had written to it before it was published was still open at its seed"
    if old["key_constraint"] != new["key_constraint"] and any(m.identity == "f" for m in table.members.values()):
        return "its primary key was replaced"
    return _why_for_members(table, old) or _why_for_columns(table, old)


def _why_for_members(table: Table, old: Origin) -> str | None:
    for oid, (name, filenode, attached, columns_version, _) in old["members"].items():
        member = table.members.get(int(oid))
        if member is None:
            return f"its partition {name} was dropped or detached"
        if member.attached != attached:
            return f"its partition {name} was detached and attached again"
        if member.filenode != filenode and member.columns_version != columns_version:
            return "it was rewritten, and a column was altered, which may have changed any value"
    return None


def _why_for_columns(table: Table, old: Origin) -> str | None:
    old_members = [member for member in table.members.values() if str(member.oid) in old["members"]]
    for column in table.attributes.values():
        if str(column.number) not in old["columns"]:
            if column.generated:
                return f"the generated column {column.name} was added"
            if len({member.fills.get(column.name) for member in table.members.values()} - {None}) > 1 or (
                len({member.fills.get(column.name) for member in old_members}) > 1
            ):
                return f"the new column {column.name} has different values in different partitions"
            continue
        _, _, base_type, _, expression_id = old["columns"][str(column.number)]
        if not prints_alike(base_type, column.base_type):
            return f"the type of {column.name} was changed"
        if expression_id != column.expression_id:
            return f"the expression of {column.name} was changed"
        printing = old["printing"].get(str(column.number), {})
        if any(column.printing.get(part) != version for part, version in printing.items()):
            return f"the type of {column.name} was altered, such as by renaming an enum value"
    return None


def rewritten_members(table: Table, old: Origin) -> list[int]:
    known = {int(oid): filenode for oid, (_, filenode, *_) in old["members"].items()}
    return [oid for oid, member in table.members.items() if known.get(oid, member.filenode) != member.filenode]


def new_members(table: Table, old: Origin) -> list[int]:
    return [oid for oid in table.members if str(oid) not in old["members"]]
