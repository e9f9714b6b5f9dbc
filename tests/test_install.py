"""Headrace as a user installs it: in a new environment, far from the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.values import assert_same_rows

REPOSITORY = Path(__file__).parent.parent
SOURCE = """
CREATE TABLE orders (id int PRIMARY KEY, total numeric(10, 2), note text, ordered_at timestamptz);
INSERT INTO orders SELECT n, n / 3.0, 'Ø' || n, now() - n * interval '1 hour' FROM generate_series(1, 100) n
"""
CHANGES = (
    "INSERT INTO orders (id) VALUES (101); UPDATE orders SET note = '' WHERE id < 9; DELETE FROM orders WHERE id = 50"
)
DEMO_PROJECT = "import pathlib, headrace.demo.example as example; example.write_project(pathlib.Path('demo'))"


def call(*command, cwd, **variables):
    environment = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}
    result = subprocess.run(command, cwd=cwd, env=environment | variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def wheel(folder):
    # By way of the source archive, so that both must be complete.
    call("uv", "build", "--python", sys.executable, "--out-dir", folder, cwd=REPOSITORY)
    return next(folder.glob("*.whl"))


def git_url(folder):
    """A repository of the files as they are now, committed or not."""
    listed = call("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=REPOSITORY)
    for name in listed.split("\0"):
        if (REPOSITORY / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(REPOSITORY / name, folder / name, follow_symlinks=False)
    settings = ("-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    for command in (["init"], ["add", "."], ["commit", "--message=Headrace"]):
        call("git", *settings, *command, cwd=folder)
    return f"headrace @ git+{folder.as_uri()}"


@pytest.mark.parametrize("package", [wheel, git_url])
def test_an_installed_headrace_loads_a_database_exactly(package, project, db, tmp_path_factory):
    outside = tmp_path_factory.mktemp("installed")
    call("uv", "venv", "--python", sys.executable, cwd=outside)
    requirement = package(tmp_path_factory.mktemp("package"))
    call("uv", "pip", "install", "--constraint", REPOSITORY / "requirements.txt", requirement, cwd=outside)
    programs = outside / ".venv" / "bin"

    shutil.rmtree(project.folder / "include")
    call(programs / "headrace", "init", project.folder, cwd=outside)
    for statements in (SOURCE, CHANGES):
        db.execute(statements)
        call(programs / "headrace", "run", "example", cwd=project.folder, AIRFLOW_CONN_SOURCE_DB=db.url)
        lake = project.table("formatted_example.orders").scan().to_arrow()
        assert_same_rows("orders", lake, *db.texts("orders"))
    assert [event["loadType"] for event in project.events("IngestionTableStatistics")] == ["SEED", "CDC"]
    assert sorted(os.listdir(project.folder / "dags")) == ["headrace_dags.py", "headrace_problems.py"]

    # The demo's blueprint is a link in the checkout, and must be a file in the package.
    call(programs / "python", "-c", DEMO_PROJECT, cwd=outside)
    call(programs / "headrace", "validate", "shop", cwd=outside / "demo")
