"""What every scenario is given: the options, the servers and a folder to work in."""

import sys
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.case import Case
from benchmarks.data.engines import open_database
from benchmarks.servers import start_server


@dataclass
class Bench:
    folder: Path
    scale: float
    repeats: int
    tools: list[str]
    urls: dict[str, str]
    cleanup: ExitStack
    versions: dict[str, str] = field(default_factory=dict)

    def scaled(self, size: int, at_least: int = 1) -> int:
        return max(at_least, round(size * self.scale))

    def case(self, name: str, server: str) -> Case:
        if server not in self.urls:
            say(f"Starting the server {server}")
            self.urls[server] = start_server(server, self.cleanup)
        source = open_database(self.urls[server].format(name.replace("-", "_")))
        self.versions[source.engine] = source.server_version()
        return Case(self.folder / name, source)


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
