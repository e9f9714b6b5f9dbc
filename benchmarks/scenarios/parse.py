"""Airflow's parsing of a project with many blueprints."""

import json
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.processes import Usage, last_line, run
from benchmarks.results import Result
from benchmarks.tools.tool import SCRIPTS
from headrace.demo import example
from headrace.demo.local_airflow import airflow_environment
from headrace.model.settings import BLUEPRINTS_FOLDER


def parse(bench: Bench, name: str) -> Iterator[Result]:
    project = bench.folder / name
    blueprints = [f"shop{number}" for number in range(bench.scaled(200))]
    _write_project(project, blueprints)
    for case, file, variables, wanted in (
        (name, "headrace_dags.py", {}, blueprints),
        (f"{name}-problems", "headrace_problems.py", {}, []),
        (f"{name}-in-task", "headrace_dags.py", {"_AIRFLOW_PARSING_CONTEXT_DAG_ID": blueprints[0]}, blueprints[:1]),
    ):
        result = Result(case, note=f"{file} on {len(blueprints)} blueprints, beyond Airflow's own import")
        for _ in range(bench.repeats):
            command: list[str | Path] = [sys.executable, SCRIPTS / "parse_dags.py", project / "dags" / file]
            run(command, project, airflow_environment(project) | variables)
            parsed = json.loads(last_line(project))
            result.runs.append(Usage(parsed["seconds"]))
            if missing := set(wanted) - set(parsed["dags"]):
                result.problem = f"{len(missing)} DAGs are missing"
        yield result


def _write_project(folder: Path, names: list[str]) -> None:
    """With copies of the shop example."""
    shutil.rmtree(folder, ignore_errors=True)
    example.write_project(folder)
    blueprint, sql = folder / BLUEPRINTS_FOLDER / "shop.yaml", folder / "include" / "sql" / "daily_sales.sql"
    for name in names:
        text = blueprint.read_text().replace("shop", name).replace("daily_sales.sql", f"{name}.sql")
        blueprint.with_stem(name).write_text(text)
        sql.with_stem(name).write_text(sql.read_text().replace("shop", name))
    blueprint.unlink()
