"""A throwaway PostgreSQL server on a free loopback port."""

import secrets
import shutil
import subprocess
from typing import Self

from headrace.demo.programs import free_port, install, server_folder, unprivileged
from headrace.model.errors import HeadraceError


class PostgresServer:
    def __init__(self, version: int = 17, **settings: str) -> None:
        self.programs = install(f"postgresql {version}.*")
        self.folder = server_folder("headrace-postgres-")
        self.port = free_port()
        self.password = secrets.token_hex(12)
        self._settings = {
            "port": str(self.port),
            "listen_addresses": "127.0.0.1",
            "unix_socket_directories": "",
            "wal_level": "logical",
            **settings,
        }

    def __enter__(self) -> Self:
        (self.folder / "password").write_text(self.password)
        (self.folder / "password").chmod(0o644)
        options = "--username=postgres --pwfile=password --auth=scram-sha-256 --encoding=UTF8 --no-locale --no-sync"
        self._run("initdb", "data", *options.split())
        with open(self.folder / "data" / "postgresql.conf", "a") as configuration:
            configuration.writelines(f"{name} = '{value}'\n" for name, value in self._settings.items())
        self.start()
        return self

    def __exit__(self, *error: object) -> None:
        if (self.folder / "data" / "postmaster.pid").exists():
            self.stop("immediate")
        shutil.rmtree(self.folder)

    def start(self) -> None:
        self._run("pg_ctl", "start", "--pgdata=data", "--log=log", "--wait")

    def stop(self, mode: str = "fast") -> None:
        self._run("pg_ctl", "stop", "--pgdata=data", f"--mode={mode}", "--wait")

    def url(self, database: str = "postgres") -> str:
        return f"postgresql://postgres:{self.password}@127.0.0.1:{self.port}/{database}"

    def _run(self, program: str, *arguments: str) -> None:
        command = [str(self.programs / program), *arguments]
        result = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, **unprivileged())
        if result.returncode:
            log = self.folder / "log"
            raise HeadraceError(f"{program} failed: {result.stderr}{log.read_text()[-2000:] if log.exists() else ''}")
