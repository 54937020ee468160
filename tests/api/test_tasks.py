import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandreel.actors.errors import UsageError
from sandreel.api.fleets import task_columns, task_file, task_json
from sandreel.api.fleets.task_file import read_tasks
from tests.support.pieces import joined, seeded

ROWS = [{"ID": "007", "TITLE": "a, b"}, {"ID": "1.50", "TITLE": "two\nlines"}]
CLEAN = 'ID,TITLE\n007,"a, b"\n1.50,"two\nlines"\n'
FIRST, SECOND = '{"ID": "007", "TITLE": "a, b"}', '{" id": 1.50, "Title": "two\\nlines"}'


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tasks")

    def read(name, text, keys=("ID", "TITLE")):
        (folder / name).write_bytes(text.encode())
        return read_tasks(folder / name, keys)

    return read


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", CLEAN),
        ("t", CLEAN.rstrip()),
        ("t.csv", '\n id ,Title\n\n007,"a, b"\n,\n  \n1.50,"two\nlines"\n,,,\n'),
        ("t.csv", 'ID;TITLE\n007;a, b\n;\n1.50;"two\nlines"\n'),
        ("t.csv", 'sep=:\nID:TITLE\n007:a, b\n1.50:"two\nlines"\n'),
        ("t.tsv", 'ID\tTITLE\n007\ta, b\n1.50\t"two\nlines"\n'),
        ("t.csv", '"ID";"TITLE"\n"007";"a, b"\n"1.50";"two\nlines"\n'),
        ("t.csv", 'ID, TITLE\n007, "a, b"\n1.50, "two\nlines"\n'),
        ("t.csv", '"ID", "TITLE"\n"007", "a, b"\n"1.50", "two\nlines"\n'),
        ("t.csv", ',ID,TITLE,\n0,007,"a, b",\n1,1.50,"two\nlines",\n'),
        ("t.json", f"[\n{FIRST} ,\n{SECOND}\n]\n"),
        ("t.jsonl", f"{FIRST}\n\n{SECOND}"),
        ("t.json", f"{FIRST}\n{SECOND}\n"),
        ("t.csv", "My report\nExported on Monday,\n\n" + CLEAN),
        ("t.csv", 'Labels,ID,Labels,TITLE\na,007,b,"a, b"\n,1.50,,"two\nlines"\n'),
        ("t.json", f'{{"title": "PRD", "tags": ["a"], "stories": [{FIRST}, {SECOND}]}}'),
        ("t.json", f'{{"people": [{{"id": 1}}], "stories": [{FIRST}, {SECOND}], "n": 2}}'),
        ("t.jsonl", FIRST[:-1] + ', "a": null, "b": NaN, "c": 1, "c": 2}\n' + SECOND),
        ("t", f" [{FIRST},{SECOND}]"),
    ],
)
def test_files_as_people_save_them_give_the_same_rows(read, name, text):
    assert read(name, text) == ROWS
    assert read(name, "\ufeff" + text.replace("\n", "\r\n")) == ROWS


def test_json_values_become_strings_as_written(read):
    assert read("t.json", '[{"a": true, "b": false, "c": 1e3, "d": -0}]', ()) == [
        {"a": "true", "b": "false", "c": "1e3", "d": "-0"}
    ]


def test_a_list_or_an_object_is_passed_as_json(read):
    criteria = '["é \\"x\\"", 1.50, {"a": [true, null]}]'
    tasks = read("t.json", f'[{{"id": "S-1", "criteria": {criteria}}}]', ["ID", "CRITERIA"])
    assert tasks == [{"ID": "S-1", "CRITERIA": criteria}]


def test_an_object_whose_lists_are_no_tasks_is_a_task(read):
    assert read("t.json", '{"ID": 1, "links": [{"to": 2}]}', ["ID"]) == [
        {"ID": "1", "links": '[{"to": 2}]'}
    ]


def test_a_column_that_overrides_an_argument_must_be_sound_too(tmp_path):
    (tmp_path / "t.csv").write_text("ID,MODE,MODE\n1,a,b\n")
    with pytest.raises(UsageError, match="'MODE' twice"):
        read_tasks(tmp_path / "t.csv", ["ID"], optional=["MODE"])


@pytest.mark.parametrize(
    ("name", "start", "row"),
    [("t.csv", "ID\n", "1\n"), ("t.jsonl", "", '{"ID": 1}\n'), ("t.json", '{"a": [', "{},")],
)
def test_reading_stops_at_the_limit(read, monkeypatch, name, start, row):
    for module in (task_columns, task_file, task_json):
        monkeypatch.setattr(module, "MOST_TASKS", 5)
    with pytest.raises(UsageError, match="past the limit of 5 tasks"):
        read(name, start + row * 6 + '"never read', ["ID"])


def test_one_column_may_hold_any_delimiter(read):
    tasks = read("t.csv", 'task\nFix a, b; c\td\n"Say ""hi"", twice"\n', ["TASK"])
    assert tasks == [{"TASK": "Fix a, b; c\td"}, {"TASK": 'Say "hi", twice'}]


def test_headers_are_matched_exactly_first_and_other_columns_stay(read):
    tasks = read("t.csv", "id;ID;Issue number;a,b,c,d,e\n1;2;3; 4 \n", ["ID", "id", "ISSUE_NUMBER"])
    assert tasks == [{"id": "1", "ID": "2", "ISSUE_NUMBER": "3", "a,b,c,d,e": " 4 "}]


def test_a_long_cell(read):
    assert read("t.csv", "ID,TITLE\n1," + "x" * 200_000)[0]["TITLE"] == "x" * 200_000


@pytest.mark.parametrize(
    ("name", "text", "line", "cause"),
    [
        ("t.csv", CLEAN + "3,a,b\n", 5, "3 cells where the header has 2"),
        ("t.csv", "sep=;\nID;TITLE\n3\n", 3, "header has 2"),
        ("t.csv", "ID,TITLE,id\n1,2,3\n", 1, "column 'ID' twice"),
        ("t.csv", "\nID,NAME\n1,2\n", 2, "no column for the prompt's TITLE (it has 'ID', 'NAME')"),
        ("t.csv", "a,b\n" + CLEAN, 1, "no column for the prompt's ID, TITLE"),
        ("t.csv", "ID\n1\n", 1, "--arg 'TITLE={{ TITLE }}'"),
        ("t.json", f'{{"new": [{FIRST}],\n"old": [{FIRST}]}}', 2, "second list of tasks"),
        ("t.json", '{"stories": [\n{"ID": 1}]}', 2, "no field for the prompt's TITLE"),
        ("t.json", f"[{FIRST}\n{FIRST}]", 2, "not valid JSON"),
        ("t.json", f"[{FIRST}]\n[{FIRST}]", 2, "not valid JSON"),
        ("t.json", f"[{FIRST}", 1, "not valid JSON"),
        pytest.param("t.csv", "ID,TITLE" + "," * 20_000, 1, "20,000 columns", id="wide"),
        pytest.param("t.csv", "1\n" * 2_000_001, None, "2,000,001 lines", id="long"),
        ("t.csv", 'ID,TITLE\n1,"open\n2,b\n', 2, "not closed"),
        ("t.csv", "ID,TITLE,\n1,a, b\n", 2, "column with no name"),
        ("t.csv", "ID,TITLE,TIME\n,,hours\n1,a,2\n", 2, "no value in any column"),
        ("t.csv", "ID,TITLE,TIME\n1,a,2\nTotal,,2\n", 3, "row of totals"),
        ("t.csv", CLEAN + CLEAN, 5, "repeats the header"),
        ("t.json", f'[{FIRST},\n{{"ID": 1}}]', 2, "no field for the prompt's TITLE"),
        ("t.json", f"[{FIRST},\n]", None, "trailing commas"),
        ("t.json", "[\n\n1]", 3, "no object"),
        ("t.jsonl", f'{FIRST}\n{{"ID": null}}', 2, "null in 'ID'"),
        ("t.jsonl", '{"ID": NaN}', 1, "NaN"),
        ("t.jsonl", '{"ID": "\\ud83d"}', 1, "surrogate"),
        ("t.jsonl", '{"ID": 1, "ID": 2}', 1, "twice"),
        ("t.jsonl", f'{FIRST}\n{{"ID": ', 2, "not valid JSON"),
        pytest.param("t.json", "[" * 200_000, 1, "nested", id="deep"),
        ("t.csv", "ID,TITLE\n,\n", None, "no tasks"),
        ("t.csv", "", None, "no tasks"),
        ("t.json", "[ ]", None, "no tasks"),
    ],
)
def test_a_fault_is_named_with_its_file_and_line(read, name, text, line, cause):
    with pytest.raises(UsageError) as error:
        read(name, text)
    message = str(error.value)
    assert name in message and cause in message
    assert line is None or message.startswith(f"Line {line} ")


cells = joined(*',;\t|"\n é0', max_size=5)


@seeded
@given(st.lists(st.tuples(cells, cells), min_size=1, max_size=3), st.sampled_from(",;\t"))
def test_what_a_csv_or_json_writer_wrote_comes_back(read, pairs, delimiter):
    rows = [{"ID": left + "1", "TITLE": right} for left, right in pairs]
    table = io.StringIO()
    writer = csv.DictWriter(table, ["ID", "TITLE"], delimiter=delimiter)
    writer.writeheader()
    writer.writerows(rows)
    assert read("t.csv", table.getvalue()) == read("t.json", json.dumps(rows, indent=1)) == rows
