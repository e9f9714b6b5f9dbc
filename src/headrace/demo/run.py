"""The `demo` command. Light to import, as every command line loads it."""

import argparse
import signal
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--ui", action="store_true", help="keep Airflow and the source running until Ctrl-C")


def main(arguments: argparse.Namespace) -> int:
    run_demo(Path(".demo"), ui=arguments.ui)
    return 0


def run_demo(folder: Path, ui: bool = False) -> None:
    """Load the shop example into a new project in `folder`, through a real Airflow scheduler."""
    from headrace.demo.tour import tour

    # Ending as by Ctrl-C stops the servers on the way out.
    stops = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    handlers = {number: signal.signal(number, signal.default_int_handler) for number in stops}
    try:
        tour(folder.absolute(), ui)
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
