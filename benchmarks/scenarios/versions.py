"""Notes when each version of lineitem appears in the catalog, and the highest order that it holds."""

import json
import threading
import time
from bisect import bisect_left
from pathlib import Path
from typing import Self

from pyiceberg.io import load_file_io
from pyiceberg.manifest import ManifestContent
from pyiceberg.schema import Schema
from pyiceberg.table.snapshots import Snapshot

from benchmarks.data.tables import Table
from benchmarks.tools.headrace import Headrace

_POLL_SECONDS = 0.025


class VersionWatcher:
    def __init__(self, headrace: Headrace, table: Table) -> None:
        self._headrace, self._table = headrace, table
        self._seen: list[tuple[float, int]] = []
        self._highest_by_manifest: dict[str, int] = {}
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._watch)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._stopped.set()
        self._thread.join()

    def highest_order(self) -> int:
        return self._seen[-1][1] if self._seen else 0

    def times_of(self, orders: list[int]) -> list[float]:
        """When each order was first readable."""
        highest = [order for _, order in self._seen]
        return [self._seen[bisect_left(highest, order)][0] for order in orders]

    def _watch(self) -> None:
        known = None
        while not self._stopped.wait(_POLL_SECONDS):
            location = self._headrace.metadata_location(self._table)
            if location != known:
                # At once, since maintenance removes old versions.
                self._seen.append((time.monotonic(), self._highest_order(Path(location.removeprefix("file://")))))
                known = location

    def _highest_order(self, file: Path) -> int:
        """By the bounds of the data files: the newest orders are never deleted."""
        # Only the newest snapshot is made into an object, so that watching takes little from the stream.
        metadata, io = json.loads(file.read_bytes()), load_file_io()
        field = Schema(**metadata["schemas"][-1]).find_field("l_orderkey")
        snapshot = Snapshot(**metadata["snapshots"][-1])
        manifests = [manifest for manifest in snapshot.manifests(io) if manifest.content == ManifestContent.DATA]
        for manifest in manifests:
            if manifest.manifest_path not in self._highest_by_manifest:
                bounds = [entry.data_file.upper_bounds[field.field_id] for entry in manifest.fetch_manifest_entry(io)]
                orders = [int.from_bytes(bound, "little") for bound in bounds]
                self._highest_by_manifest[manifest.manifest_path] = max(orders, default=0)
        return max(self._highest_by_manifest[manifest.manifest_path] for manifest in manifests)
