import copy
import json

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from headrace.blueprint.loader import load_blueprints
from headrace.plan import plan

EXAMPLE = {
    "name": "shop",
    "timezone": "UTC",
    "schedule": "0 * * * *",
    "airflow": {"retries": 1, "tags": ["a"]},
    "source": {"type": "postgres", "connection": "db", "slot": "lake", "max_log_held": "1GB"},
    "tables": {"*": {"partition_by": ["day(a)"], "columns": {"a": {"exclude": False, "type": "date"}}}, "b": {}},
    "transforms": {"a": {"sql": "FROM raw_shop.a"}, "b": {"file": "b.sql"}},
    "publish": {"a": {"from": "transformed_shop.a"}},
    "notify": [{"smtp": {"to": "a"}}],
}
PIECES = [*"[]{}:,-?#|>'\"\\\n\t\0*/%. ", "&a ", "*a", "<<: ", "!!set ", "${", "${A}", "\n---\n", "null", "[key]", "9"]


def places(value, place=()):
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return [found for key, child in children for found in [(*place, key), *places(child, (*place, key))]]


def replaced(place, value):
    parent = blueprint = copy.deepcopy(EXAMPLE)
    for key in place[:-1]:
        parent = parent[key]
    parent[place[-1]] = value
    return json.dumps(blueprint).encode()


def spliced(start, length, text):
    content = json.dumps(EXAMPLE, indent=1)
    start %= len(content)
    return (content[:start] + text + content[start + length :]).encode()


noise = st.lists(st.sampled_from(PIECES), max_size=5).map("".join)
words = noise | st.text(max_size=8) | st.sampled_from([str(place[-1]) for place in places(EXAMPLE)])
crons = st.lists(st.text("0159*/-,#LWHR?", min_size=1, max_size=4) | st.just("*"), min_size=5, max_size=5).map(" ".join)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | words,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
    max_leaves=5,
)
contents = (
    st.binary()
    | st.builds(replaced, st.sampled_from(places(EXAMPLE)), values)
    | st.builds(replaced, st.just(("schedule",)), crons)
    | st.builds(spliced, st.integers(0, 1000), st.integers(0, 12), noise)
)


@settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=400,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
@given(contents)
def test_any_file_gives_problems_or_a_blueprint_that_can_be_planned(project, content):
    (project.folder / "b.sql").write_text("SELECT 1")
    project.write(content)
    found = load_blueprints(project.settings)
    assert bool(found.valid) != bool(found.problems)
    assert all(plan(blueprint) for blueprint in found.valid.values())
    assert all(problem.line >= 1 and len(str(problem).splitlines()) == 1 for problem in found.problems)
