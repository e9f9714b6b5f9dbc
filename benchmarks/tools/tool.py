"""What the tools have in common."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from pyiceberg.table import Table as IcebergTable

from benchmarks.case import Case, Expected
from benchmarks.data import checksums
from benchmarks.data.tables import Table

SCRIPTS = Path(__file__).with_name("scripts")


@dataclass(frozen=True)
class Tool:
    name: ClassVar[str]
    case: Case
    tables: Sequence[Table]

    @property
    def folder(self) -> Path:
        return self.case.folder / self.name

    def install(self) -> dict[str, str]:
        """Get ready to run. Gives the versions that this brought."""
        return {}


class Loader(Tool, ABC):
    """A tool that writes Iceberg tables."""

    @abstractmethod
    def stored(self, table: Table) -> IcebergTable: ...

    def source_checksums(self) -> Expected:
        return {table.name: self.case.source.checksums(table) for table in self.tables}

    def difference(self, expected: Expected) -> str | None:
        for table in self.tables:
            try:
                found = checksums.of_iceberg(table, self.stored(table))
            except Exception as error:
                return f"{table.name} cannot be read: {error!r:.200}"
            if difference := checksums.difference(expected[table.name], found):
                return f"{table.name}: {difference}"
        return None
