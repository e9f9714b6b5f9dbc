"""What is wrong with a blueprint, and where."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple


class Finding(NamedTuple):
    """A problem as a check sees it, within one file."""

    line: int
    message: str


@dataclass(frozen=True)
class Problem:
    # Relative to the project, if it is inside it.
    file: Path
    line: int
    message: str
    # Set if the file gives a valid name.
    blueprint: str | None = None

    def __str__(self) -> str:
        # Names and keys may hold line breaks, and a problem must stay one line.
        text = f"{self.file}:{self.line}: {self.message}"
        return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def suggest(word: str, choices: Iterable[str]) -> str:
    """`did_you_mean` for choices that have capitals."""
    spellings = {choice.lower(): choice for choice in choices}
    close = get_close_matches(word.lower(), spellings, n=1)
    return f" Did you mean {spellings[close[0]]}?" if close else ""
