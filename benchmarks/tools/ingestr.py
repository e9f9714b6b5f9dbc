"""ingestr, with default settings."""

from pyiceberg.table import StaticTable

from benchmarks.data.tables import Table
from benchmarks.processes import Usage, run
from benchmarks.tools.catalog import metadata_location
from benchmarks.tools.environments import Environment
from benchmarks.tools.tool import Loader

# Later releases download their program from outside PyPI.
_ENVIRONMENT = Environment("ingestr", ("ingestr==1.0.78",))
_NAMESPACE = "bench"


class Ingestr(Loader):
    name = "ingestr"

    def install(self) -> dict[str, str]:
        return _ENVIRONMENT.versions("ingestr")

    def load(self) -> Usage:
        return Usage.in_turn([self._load(table) for table in self.tables])

    def stored(self, table: Table) -> StaticTable:
        return StaticTable.from_metadata(metadata_location(self.folder / "catalog.db", _NAMESPACE, table.name))

    def _load(self, table: Table) -> Usage:
        options = [
            f"--source-uri={self.case.source.url}",
            f"--source-table={self.case.source.qualified(table)}",
            f"--dest-uri=iceberg+sqlite://{self.folder}/catalog.db?warehouse_path={self.folder}/warehouse",
            f"--dest-table={_NAMESPACE}.{table.name}",
        ]
        return run([_ENVIRONMENT.program("ingestr"), "ingest", *options, "--yes", "--progress=log"], self.folder)
