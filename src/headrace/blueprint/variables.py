"""`${VAR}` in a blueprint's values."""

import os
import re

from headrace.blueprint.problems import suggest

_PREFIX = "HEADRACE_VAR_"
_ESCAPE = "$${"
_REFERENCE = re.compile(r"\$\$\{|\$\{(?:(\w+)\})?", re.ASCII)


def substitute(text: str) -> tuple[str, list[str]]:
    """The text with its variables filled in, and a complaint about each that could not be."""
    complaints = []

    def fill(reference: re.Match[str]) -> str:
        name = reference[1]
        if reference[0] == _ESCAPE:
            return "${"
        if name is None:
            complaints.append(f"has a ${{ that starts no variable. Write ${{NAME}}, or {_ESCAPE} for a literal ${{.")
        elif _PREFIX + name in os.environ:
            return os.environ[_PREFIX + name]
        else:
            known = [key.removeprefix(_PREFIX) for key in os.environ if key.startswith(_PREFIX)]
            complaints.append(f"uses ${{{name}}}, but {_PREFIX}{name} is not set.{suggest(name, known)}")
        return ""

    return _REFERENCE.sub(fill, text), complaints
