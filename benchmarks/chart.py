"""Draws the headline timings of saved results as a bar chart."""

import argparse
import json
import subprocess
from pathlib import Path

from benchmarks.results import HEADRACE, Results
from benchmarks.tools.environments import Environment
from benchmarks.tools.tool import SCRIPTS

_ENVIRONMENT = Environment("matplotlib", ("matplotlib>=3.9",))
_HEADLINES = {
    "seed-postgres-lineitem": "Seed from PostgreSQL",
    "seed-mysql-lineitem": "Seed from MySQL",
    "cdc-postgres": "CDC from PostgreSQL",
    "cdc-mysql": "CDC from MySQL",
}
_LABELS = {HEADRACE: "Headrace", "debezium": "Debezium (reading only)"}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chart", description=__doc__)
    parser.add_argument("results", type=Path, help="a JSON file that `python -m benchmarks` saved")
    parser.add_argument("picture", type=Path, help="an .svg or .png file to write")
    arguments = parser.parse_args()
    results = Results.load(arguments.results)
    groups = [
        {
            "title": f"{_HEADLINES[result.case]}, {result.note}",
            "bars": [
                {"label": _LABELS.get(tool, tool), "seconds": seconds, "is_ours": tool == HEADRACE}
                for tool, seconds in results.timed(result.case).items()
            ],
        }
        for case in _HEADLINES
        for result in results.results
        if result.case == case and result.tool == HEADRACE and not result.problem
    ]
    if not groups:
        parser.error(f"{arguments.results} has none of {', '.join(_HEADLINES)}.")
    subprocess.check_call([_ENVIRONMENT.program(), SCRIPTS / "draw_bars.py", json.dumps(groups), arguments.picture])


if __name__ == "__main__":
    main()
