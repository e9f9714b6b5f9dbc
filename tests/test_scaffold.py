import json
import re
from pathlib import Path

import pytest

from headrace.blueprint.loader import load_blueprints
from headrace.blueprint.schema import json_schema
from headrace.model.errors import HeadraceError
from headrace.model.settings import Settings
from headrace.scaffold import STARTER_BLUEPRINT, init_project

REPOSITORY = Path(__file__).parent.parent


def files(folder):
    return {path.name: path.read_text() for path in folder.iterdir() if path.is_file()}


@pytest.mark.parametrize("name", ["dags", "plugins"])
def test_the_repository_has_the_files_of_a_new_project(tmp_path, name):
    init_project(tmp_path)
    assert files(tmp_path / name) == files(REPOSITORY / name)


def test_the_starter_is_valid_as_it_is_and_with_its_examples_switched_on(tmp_path):
    init_project(tmp_path)
    assert list(load_blueprints(Settings.load(tmp_path)).valid) == ["example"]
    starter = tmp_path / STARTER_BLUEPRINT
    starter.write_text(re.sub(r"^#(?=\w|  +(?!export|headrace)\S)", "", starter.read_text(), flags=re.MULTILINE))
    found = load_blueprints(Settings.load(tmp_path))
    assert found.problems == []
    assert list(found.valid["example"].publish) == ["daily_orders"]


def test_the_starter_points_editors_at_the_schema(tmp_path):
    init_project(tmp_path)
    starter = tmp_path / STARTER_BLUEPRINT
    schema = starter.with_name(re.search(r"\$schema=(\S+)", starter.read_text())[1])
    assert json.loads(schema.read_text()) == json_schema()


def test_nothing_is_overwritten(tmp_path):
    missing, *kept = init_project(tmp_path / "new" / "project")
    missing.unlink()
    for path in kept:
        path.write_text("mine")
    assert init_project(tmp_path / "new" / "project") == [missing]
    assert {path.read_text() for path in kept} == {"mine"}


def test_a_file_in_the_folders_place_is_a_clear_error(tmp_path):
    (tmp_path / "taken").touch()
    with pytest.raises(HeadraceError, match="Choose another folder"):
        init_project(tmp_path / "taken")
