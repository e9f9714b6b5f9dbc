"""YAML to a document.

The document is built from the parser's events, not by PyYAML's composer, which recurses without a limit, drops
repeated keys and guesses types. Here every value stays text until a model gives it a type.
"""

from typing import Any, NamedTuple

import yaml

from headrace.blueprint.document import Document, Items, Place, Section, Unusable, spell
from headrace.blueprint.problems import Finding
from headrace.blueprint.values import Unquoted
from headrace.blueprint.variables import substitute

MAX_DEPTH = 32
# Both count an alias as all that it stands for.
MAX_VALUES = 50_000
MAX_CHARACTERS = 2 << 20

_Parser = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NULLS = ("~", "null", "Null", "NULL")
_TAGS = {None, "!", *(f"tag:yaml.org,2002:{kind}" for kind in ("str", "int", "float", "bool", "map", "seq"))}
_QUOTE_STARS = "Put quotes around a value that starts with *."
# By words of the parser's own message.
_HINTS = {
    "an alias": _QUOTE_STARS,
    "nesting depth": f"A blueprint may be {MAX_DEPTH} levels deep.",
    "tab": "Indent with spaces, not tabs.",
    "cannot start any token": "Indent with spaces, not tabs, and put quotes around a value that starts with @, % or `.",
    "flow": "Close each [ and {, and inside them put quotes around a value such as ${VAR}.",
    "quoted scalar": "Close the quotes. Between double quotes, write \\\\ for a backslash.",
    "mapping values": "Check the indentation, and put quotes around a value that holds a colon and a space.",
    "simple key": "Write a colon and a space after each key.",
}


class _RefusedError(Exception):
    """The rest of the file cannot be read."""


class _Anchor(NamedTuple):
    value: Any
    values: int
    characters: int
    height: int


def parse(content: bytes) -> tuple[Document, list[Finding], bool]:
    """The document, what is wrong with its YAML, and whether it was read to its end."""
    builder = _Builder()
    try:
        builder.read(content)
    except _RefusedError as error:
        last = Finding(builder.line, str(error))
    except yaml.MarkedYAMLError as error:
        last = _syntax_finding(error, content)
    except yaml.reader.ReaderError as error:
        line = content.count(b"\n", 0, error.position) + 1
        last = Finding(line, f"The file is not plain UTF-8 text: {error.reason}. Save it as UTF-8.")
    else:
        return Document(builder.root), builder.findings, True
    return Document(builder.root), [*builder.findings, last], False


def _syntax_finding(error: yaml.MarkedYAMLError, content: bytes) -> Finding:
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    cause = " ".join(filter(None, (error.problem, error.context)))
    hint = next((hint for words, hint in _HINTS.items() if words in cause), "Check the indentation.")
    if error.context_mark and error.context_mark.line + 1 != line:
        cause += f" that starts on line {error.context_mark.line + 1}"
    for number, text in enumerate(content.splitlines()[:line], 1):
        if number >= line - 1 and "\N{NO-BREAK SPACE}".encode() in text:
            hint += f" Line {number} has a no-break space, which YAML does not take for a space."
    return Finding(line, f"This is not valid YAML: {cause}. {hint}")


class _Builder:
    def __init__(self) -> None:
        self.root: Any = None
        self.findings: list[Finding] = []
        self.line = 1
        self._anchors: dict[str, _Anchor] = {}
        self._values = self._characters = self._deepest = 0

    def read(self, content: bytes) -> None:
        self._events = yaml.parse(content, _Parser)
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                self._read_document()

    def _read_document(self) -> None:
        event = self._next()
        if isinstance(event, yaml.ScalarEvent) and not event.value:
            return
        if self.root is not None:
            raise _RefusedError("A second YAML document starts here. Give each blueprint a file of its own.")
        self.root = self._value(event, ())

    def _next(self) -> Any:
        event: Any = next(self._events)
        self.line = event.start_mark.line + 1
        return event

    def _report(self, line: int, place: Place, complaint: str) -> None:
        self.findings.append(Finding(line, f"{spell(place)} {complaint}"))

    def _count(self, values: int, characters: int, depth: int) -> None:
        self._values += values
        self._characters += characters
        self._deepest = max(self._deepest, depth)
        if depth > MAX_DEPTH:
            raise _RefusedError(f"The file nests more than {MAX_DEPTH} levels deep. No setting needs that many.")
        if self._values > MAX_VALUES or self._characters > MAX_CHARACTERS:
            raise _RefusedError(
                f"With its aliases and variables filled in, the file has more than {MAX_VALUES:,} values or "
                f"{MAX_CHARACTERS:,} characters. Use patterns under tables, or split the blueprint."
            )

    def _value(self, event: Any, place: Place, is_key: bool = False) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event.anchor or "", place)
        if event.anchor is None:
            return self._written(event, place, is_key)
        values, characters, deepest = self._values, self._characters, self._deepest
        self._deepest = 0
        value = self._written(event, place, is_key)
        height = self._deepest - len(place)
        self._anchors[event.anchor] = _Anchor(value, self._values - values, self._characters - characters, height)
        self._deepest = max(self._deepest, deepest)
        return value

    def _alias(self, name: str, place: Place) -> Any:
        anchor = self._anchors.get(name)
        if anchor is None:
            self._count(1, 0, len(place))
            self._report(self.line, place, f"uses *{name}, but no anchor &{name} ends before it. {_QUOTE_STARS}")
            return Unusable()
        self._count(anchor.values, anchor.characters, len(place) + anchor.height)
        return anchor.value

    def _written(self, event: Any, place: Place, is_key: bool) -> Any:
        line = self.line
        if isinstance(event, yaml.ScalarEvent):
            value = event.value if is_key else self._scalar(event, place)
            self._count(1, len(value) if isinstance(value, str) else 0, len(place))
        else:
            self._count(1, 0, len(place))
            value = self._section(place) if isinstance(event, yaml.MappingStartEvent) else self._items(place)
        if event.tag not in _TAGS:
            self._report(line, place, "has a YAML tag. Remove it, or put quotes around a value that starts with !.")
            return Unusable()
        return value

    def _scalar(self, event: Any, place: Place) -> Any:
        if "${" in event.value:
            text, complaints = substitute(event.value)
            for complaint in complaints:
                self._report(self.line, place, complaint)
            return Unusable() if complaints else text
        if event.style or event.tag == "tag:yaml.org,2002:str":
            return event.value
        # No list takes a null, so there the word is a name.
        in_list = bool(place) and isinstance(place[-1], int)
        return None if not event.value or (event.value in _NULLS and not in_list) else Unquoted(event.value)

    def _items(self, place: Place) -> Items:
        items = Items()
        while not isinstance(event := self._next(), yaml.SequenceEndEvent):
            items.lines[len(items)] = self.line
            items.append(self._value(event, (*place, len(items))))
        return items

    def _section(self, place: Place) -> Section:
        section = Section()
        if not place:
            # Kept at once, so that a file that breaks off still has its name.
            self.root = section
        merged: list[Section] = []
        while not isinstance(event := self._next(), yaml.MappingEndEvent):
            line = self.line
            key = self._value(event, (*place, "?"), is_key=True)
            value = self._value(self._next(), (*place, key if isinstance(key, str) else "?"))
            if not isinstance(key, str):
                if not isinstance(key, Unusable):
                    self._report(line, place, "has a key that is not text. Put quotes around it.")
            elif key == "<<" and not getattr(event, "style", None):
                merged += self._merged(value, line, (*place, key))
            elif key in section:
                self._report(line, (*place, key), f"is already set on line {section.lines[key]}. Keep one of them.")
            else:
                section[str(key)], section.lines[key] = value, line
        for other in merged:
            for key in other:
                section.setdefault(key, other[key])
                section.lines.setdefault(key, other.lines[key])
        return section

    def _merged(self, value: Any, line: int, place: Place) -> list[Section]:
        sections = value if isinstance(value, Items) else [value]
        if not all(isinstance(section, Section | Unusable) for section in sections):
            self._report(line, place, "must be a mapping or a list of mappings, such as <<: *defaults.")
        return [section for section in sections if isinstance(section, Section)]
