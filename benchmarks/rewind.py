"""Puts a case on kept servers back to where Headrace's timed run starts, so that it can be profiled by hand."""

import argparse
import shlex
from pathlib import Path

from benchmarks.case import Case
from benchmarks.tools.headrace import BLUEPRINT, Headrace


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.rewind", description=__doc__)
    parser.add_argument("case", type=Path, help="such as FOLDER/cdc-postgres, once that scenario has run")
    case = Case.prepared_in(parser.parse_args().case.resolve())
    headrace = Headrace(case, [])
    case.rewind(headrace)
    variables = " ".join(f"{name}={shlex.quote(value)}" for name, value in headrace.connection.items())
    print(f"cd {shlex.quote(str(headrace.folder))} && export {variables}  # then: headrace run {BLUEPRINT}")


if __name__ == "__main__":
    main()
