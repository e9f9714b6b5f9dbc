import pytest

from headrace.blueprint.files import MAX_FILE_SIZE
from tests.blueprint.project import head


@pytest.mark.parametrize("word", ["no", "on", "true", "2024", "010", "0x1F", "12:30", "1.10", "1e3", "2024-01-02", "="])
def test_words_that_yaml_gives_a_type_stay_as_written(project, word):
    blueprint = project.load(
        head() + f"  include:\n  - {word}\ntables:\n  {word}:\n    columns:\n      {word}:\n        description: {word}"
    )
    assert blueprint.source.include == [word]
    assert blueprint.tables[word].columns[word].description == word
    assert type(blueprint.source.include[0]) is str


def test_null_is_a_name_in_keys_and_lists_and_unsets_a_setting(project):
    blueprint = project.load(head() + "schedule: null\ndescription:\ntables: {null: {partition_by: [null]}}")
    assert (blueprint.schedule, blueprint.description) == (None, None)
    assert blueprint.tables["null"].partition_by == ["null"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_saved_on_windows_load(project, encoding):
    content = (head() + "description: Blåbær\n").replace("\n", "\r\n")
    assert project.load(content.encode(encoding)).description == "Blåbær"


def test_anchors_and_merge_keys_work(project):
    tables = project.load(
        head()
        + "tables:\n  a: &a {capture: full, freshness: 1h}\n  b: &b {capture: log, partition_by: [day]}\n"
        + "  same: *a\n  own: {capture: log, <<: *a}\n  first: {<<: [*a, *b]}\n"
    ).tables
    assert tables["same"] == tables["a"]
    assert (tables["own"].capture, tables["own"].freshness) == ("log", tables["a"].freshness)
    assert (tables["first"].capture, tables["first"].partition_by) == ("full", ["day"])


def test_document_markers_are_allowed(project):
    assert project.load("---\n" + head() + "---\n").name == "shop"


@pytest.mark.parametrize(
    ("tail", "line", "words"),
    [
        ("name: shop", 5, "name is already set on line 1"),
        ("tables:\n  a: {}\n  'a': {}", 7, "tables.a is already set on line 6"),
        ("schedule: */15 * * * *", 5, "quotes around a value that starts with *"),
        ("schedule: @daily", 5, "quotes around a value that starts with @"),
        ("airflow: {owner: ${OWNER}}", 5, "quotes around a value such as ${VAR}"),
        ("tables:\n\ta: {}", 6, "spaces, not tabs"),
        ("description:\xa0a\ntimezone: UTC", 6, "Line 5 has a no-break space"),
        ("description: Note: this", 5, "holds a colon"),
        ("description: 'open\n", 6, "starts on line 5. Close the quotes"),
        ("description: !!python/name:os.getcwd", 5, "has a YAML tag"),
        ("tables: &a {orders: *a}", 5, "no anchor &a"),
        ("tables: {[a]: {}}", 5, "key that is not text"),
        ("tables: {<<: text}", 5, "must be a mapping or a list of mappings"),
        ("---\nname: other", 6, "second YAML document"),
    ],
)
def test_bad_yaml_gets_its_line_and_a_fix(project, tail, line, words):
    [problem] = project.problems(head() + tail)
    assert problem.startswith(f"{line}: ")
    assert words in problem


def test_text_in_another_encoding_is_refused_with_its_line(project):
    [problem] = project.problems((head() + "description: Blåbær\n").encode("cp1252"))
    assert problem.startswith("5: The file is not plain UTF-8 text")


def chain_of_aliases(first: str, following: str) -> str:
    return f"a0: &a0 {first}\n" + "".join(
        f"a{n + 1}: &a{n + 1} {following.replace('*', f'*a{n}')}\n" for n in range(40)
    )


@pytest.mark.parametrize(
    ("tail", "words"),
    [
        pytest.param(chain_of_aliases("[]", "[*, *, *, *]"), "more than 50,000 values", id="alias bomb"),
        pytest.param(chain_of_aliases("{a: b}", "{<<: [*, *, *]}"), "more than 50,000 values", id="merge bomb"),
        pytest.param(chain_of_aliases("x" * 100_000, "[*]"), "characters", id="repeated text"),
        pytest.param(chain_of_aliases("[]", "[*]"), "levels deep", id="deep through aliases"),
        pytest.param("a: " + "[" * 200_000, "levels deep", id="deep brackets"),
        pytest.param("a:\n" + "- " * 200_000, "levels deep", id="deep dashes"),
        pytest.param("#" * MAX_FILE_SIZE, "larger than the limit of 1.0 MB", id="large"),
    ],
)
def test_a_file_past_a_limit_is_refused(project, tail, words):
    [problem] = project.problems(head() + tail)
    assert words in problem


def test_variables_fill_text_numbers_and_booleans(project, monkeypatch):
    for name, value in {"STAGE": "test", "READERS": "8", "REPAIR": "true"}.items():
        monkeypatch.setenv(f"HEADRACE_VAR_{name}", value)
    blueprint = project.load(
        head()
        + "  max_connections: ${READERS}\n  slot: ${STAGE}_${READERS}\n"
        + "verify: {schedule: '@daily', repair: '${REPAIR}'}"
    )
    assert (blueprint.source.max_connections, blueprint.source.slot, blueprint.verify.repair) == (8, "test_8", True)


@pytest.mark.parametrize("value", ["null", "010", "[a, b]", "a\nname: other", "${OTHER}", r"\1"])
def test_a_variable_is_never_parsed(project, monkeypatch, value):
    monkeypatch.setenv("HEADRACE_VAR_TEXT", value)
    assert project.load(head() + "description: ${TEXT}").description == value


def test_a_doubled_dollar_is_a_literal(project):
    assert project.load(head() + "description: $${TEXT} costs $$5").description == "${TEXT} costs $$5"


def test_each_missing_variable_is_named_and_nothing_more_is_said(project, monkeypatch):
    monkeypatch.setenv("HEADRACE_VAR_READERS", "8")
    assert project.problems(head() + "  max_connections: ${READER}${ZZZ}") == [
        "5: source.max_connections uses ${READER}, but HEADRACE_VAR_READER is not set. Did you mean READERS?",
        "5: source.max_connections uses ${ZZZ}, but HEADRACE_VAR_ZZZ is not set.",
    ]


@pytest.mark.parametrize("text", ["${OPEN", "${}", "${A:-default}"])
def test_a_malformed_variable_is_refused(project, text):
    [problem] = project.problems(head() + f"description: {text}")
    assert "$${ for a literal" in problem
