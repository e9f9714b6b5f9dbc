"""An environment for each peer, installed from PyPI on first use."""

import shutil
import subprocess
import sys
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path

TOOLS = Path(__file__).parents[2] / ".tools"


@dataclass(frozen=True)
class Environment:
    name: str
    requirements: tuple[str, ...]

    @property
    def folder(self) -> Path:
        return TOOLS / "peers" / self.name

    def program(self, name: str = "python") -> Path:
        marker, wanted = self.folder / "installed", "\n".join(self.requirements)
        if not marker.exists() or marker.read_text() != wanted:
            print(f"Installing {self.name}", file=sys.stderr)
            _uv("venv", "--clear", "--python", sys.executable, self.folder)
            _uv("pip", "install", "--compile-bytecode", "--python", self.folder, *self.requirements)
            marker.write_text(wanted)
        return self.folder / "bin" / name

    def versions(self, *packages: str) -> dict[str, str]:
        self.program()
        installed = distributions(path=[str(folder) for folder in self.folder.glob("lib/*/site-packages")])
        return {each.name: each.version for each in installed if each.name in packages}


def _uv(*arguments: str | Path) -> None:
    uv = shutil.which("uv") or TOOLS / "bin" / "uv"
    subprocess.check_call([uv, "--quiet", *arguments])
