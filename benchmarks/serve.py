"""Keeps servers up until it is stopped, so that `python -m benchmarks --servers FOLDER` loads each table only once."""

import argparse
import json
import shutil
import signal
from contextlib import ExitStack, suppress
from pathlib import Path

from benchmarks.servers import SERVERS, URLS_FILE, start_server


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.serve", description=__doc__)
    parser.add_argument("folder", type=Path, help="a new folder, which is removed with the servers")
    parser.add_argument("--scale", type=float, default=1, help="of the data in all runs on these servers")
    arguments = parser.parse_args()
    if arguments.folder.exists():
        parser.error(f"{arguments.folder} exists. Name a new folder.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as cleanup:
        arguments.folder.mkdir(mode=0o700, parents=True)
        cleanup.callback(shutil.rmtree, arguments.folder)
        urls = {name: start_server(name, cleanup) for name in SERVERS}
        (arguments.folder / URLS_FILE).write_text(json.dumps({"scale": arguments.scale, "urls": urls}, indent=2))
        print(f"Ready for: python -m benchmarks --servers {arguments.folder}", flush=True)
        signal.pause()


if __name__ == "__main__":
    main()
