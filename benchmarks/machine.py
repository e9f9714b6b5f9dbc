"""The machine and the code that results come from."""

import platform
import re
import subprocess
from importlib.metadata import version
from pathlib import Path

import psutil


def describe_machine() -> dict[str, str]:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = model[1] if model else platform.machine()
    memory = psutil.virtual_memory().total / 2**30
    command = ["git", "describe", "--always", "--dirty"]
    commit = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True).stdout.strip()
    libraries = ", ".join(f"{name} {version(name)}" for name in ("pyarrow", "pyiceberg", "duckdb", "apache-airflow"))
    return {
        "machine": f"{len(psutil.Process().cpu_affinity())} cores of {processor}, {memory:.0f} GB, {platform.system()}",
        "python": platform.python_version(),
        "headrace": f"{version('headrace')} {commit} ({libraries})",
    }
