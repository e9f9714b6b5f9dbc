"""Finds and reads the files that blueprints are made of."""

import os
import stat
from pathlib import Path

from headrace.model.units import format_size

MAX_FILE_SIZE = 1 << 20


class UnreadableError(Exception):
    """The message completes a sentence that starts with the file."""


def find_blueprint_files(folder: Path) -> tuple[list[Path], list[OSError]]:
    """The YAML files under a folder, and the error of each folder that could not be listed."""
    files: list[Path] = []
    errors: list[OSError] = []
    visited: set[str] = set()
    for parent, folders, names in os.walk(folder, onerror=errors.append, followlinks=True):
        real = os.path.realpath(parent)
        if real in visited:
            folders.clear()
            continue
        visited.add(real)
        # Kubernetes keeps second copies of mounted files in hidden folders.
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        files += [Path(parent, name) for name in sorted(names) if _is_blueprint(name)]
    return files, [error for error in errors if not isinstance(error, FileNotFoundError)]


def _is_blueprint(name: str) -> bool:
    return name.lower().endswith((".yaml", ".yml")) and not name.startswith(".")


def read_file(path: Path) -> bytes:
    try:
        status = path.stat()
        # Opening a pipe would wait for ever.
        if not stat.S_ISREG(status.st_mode):
            raise UnreadableError("is not a regular file.")
        if status.st_size > MAX_FILE_SIZE:
            raise UnreadableError(f"is larger than the limit of {format_size(MAX_FILE_SIZE)}.")
        return path.read_bytes()
    except FileNotFoundError:
        raise UnreadableError("does not exist.") from None
    except OSError as error:
        raise UnreadableError(f"cannot be read: {error.strerror}.") from None
    except ValueError:
        raise UnreadableError("is not a possible file name.") from None
