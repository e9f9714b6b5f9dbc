"""A blueprint as it is written: mappings, lists and text, with the line of each."""

from dataclasses import dataclass
from typing import Any

from headrace.blueprint.problems import Finding

Place = tuple[str | int, ...]


class Section(dict[str, Any]):
    def __init__(self) -> None:
        self.lines: dict[str, int] = {}


class Items(list[Any]):
    def __init__(self) -> None:
        self.lines: dict[int, int] = {}


class Unusable:
    """Stands for a value whose problem is already reported, so that nothing more is said about it."""


def spell(place: Place) -> str:
    text = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in place)
    return text.removeprefix(".") or "The blueprint"


@dataclass(frozen=True)
class Document:
    """Lets checks look into a blueprint that may have any shape."""

    root: Any

    def _follow(self, place: Place) -> tuple[Any, int]:
        """The value or None, and the line of the nearest thing on the way to it that is written."""
        value, line = self.root, 1
        for part in place:
            if not isinstance(value, Section | Items) or part not in value.lines:
                return None, line
            container: Any = value
            value, line = container[part], container.lines[part]
        return value, line

    def get(self, *place: str | int) -> Any:
        return self._follow(place)[0]

    def text(self, *place: str | int) -> str | None:
        value = self.get(*place)
        return str(value) if isinstance(value, str) else None

    def section(self, *place: str | int) -> dict[str, Any]:
        value = self.get(*place)
        return value if isinstance(value, Section) else {}

    def items(self, *place: str | int) -> list[Any]:
        value = self.get(*place)
        return value if isinstance(value, Items) else []

    def line(self, *place: str | int) -> int:
        return self._follow(place)[1]

    def finding(self, place: Place, complaint: str) -> Finding:
        full_stop = "" if complaint.endswith((".", "?")) else "."
        return Finding(self.line(*place), f"{spell(place)} {complaint}{full_stop}")
