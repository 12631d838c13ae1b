import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from complab.errors import InputError
from complab.tables import delimited
from complab.tables.delimited import read_records


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8", optional=()):
        path = tmp_path / "items.txt"
        path.write_bytes(text.encode(encoding))
        sheet = read_records(path, ["prompt", "answer"], optional)
        return [(record.line, record.cells) for record in sheet.records]

    return read


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("prompt,answer\na b,007\n", 2),
        ("prompt\tanswer\r\na b\t007", 2),
        ("prompt|answer\ra b|007\r", 2),
        ("sep=;\nprompt;answer\na b;007\n", 3),
        ("sep=:\nprompt:answer\na b:007\n", 3),
        (" Prompt ;ANSWER\na b;007\n", 2),
        ('prompt, answer\na b, "007"\n', 2),
        ('My "items, June\n\nprompt,answer\n,\n\na b,007\n,,,\n', 6),
        (",prompt,answer\n0,a b,007\n", 2),
        ("prompt,answer\na b,007,\n", 2),
        ("prompt,answer\n\ufeffprompt,answer\na b,007\n", 3),
        ('\n{"Prompt": "a b", "answer": "007"}\n\n', 2),
        ('# items\n```\n{"prompt": "a b", "answer": "007"}\n```', 3),
        ('[\n {\n  "prompt": "a b",\n  "answer": "007"\n }\n]', 2),
    ],
)
def test_layouts_give_the_same_record_with_its_real_line(read, text, line):
    assert read(text) == [(line, {"prompt": "a b", "answer": "007"})]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_encodings(read, encoding):
    assert read("prompt\tanswer\ncafé\t1\n", encoding) == [(2, {"prompt": "café", "answer": "1"})]


def test_lines_are_counted_through_cells_with_line_breaks(read):
    assert [line for line, _ in read('prompt,answer\n"a\nb\x0c",1\nc,2\n')] == [2, 4]


def test_short_rows_are_filled_and_repeated_unwanted_headers_kept(read):
    cells = {"prompt": "a", "answer": "1", "note": "x", "note (4)": ""}
    assert read("prompt,answer,note,note\na,1,x\n") == [(2, cells)]


def test_json_values_become_text_and_nested_keys_are_joined(read):
    text = '{"prompt": "a", "answer": 12, "Run ID": null, "meta": {"ok": true}}\n{"prompt": "b"}'
    assert read(text, optional=["run_id"]) == [
        (1, {"prompt": "a", "answer": "12", "run_id": "", "meta.ok": "true"}),
        (2, {"prompt": "b", "answer": "", "run_id": "", "meta.ok": ""}),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (" \n", "is empty"),
        ("prompt,answer\n", "no rows"),
        ("Title\nprompt;reply\na;b\n", "line 2: no column 'answer' among 'prompt', 'reply'"),
        ("prompt,answer,Answer\na,b,c\n", "columns 2 and 3 are both called 'answer'"),
        ("prompt,answer\na,1\nb,0,5\n", "line 3: 3 cells, but the header has 2"),
        ("prompt,answer,note\na,1,\nb,0,5,\n", "line 3: 4 cells"),
        ('prompt,answer\na,1\n"b,2\nc,3\n', "line 3: a quoted cell"),
        ("prompt,answer\n" + "a" * 200_000 + ",1\n", "line 2: a cell is over"),
        ('{"prompt": "a", "answer": 1}\n{"prompt": "b",\n', "line 2: bad JSON"),
        ('{"prompt": "a", "answer": 1}\n7\n', "line 2: bad JSON"),
        ('{"prompt": "\\ud800", "answer": 1}', "line 1: bad JSON"),
        ('{"prompt": "a", "answer": 1, "answer": 2}', "line 1: the key 'answer' appears twice"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_gets_a_message_with_its_place(read, text, message):
    with pytest.raises(InputError, match=f"items.txt.*{message}"):
        read(text)


@pytest.mark.parametrize("text", ["prompt,answer\n" + "a,1\n" * 4, '{"prompt": "a", "answer": 1}\n' * 4])
def test_too_many_records_are_refused(read, monkeypatch, text):
    monkeypatch.setattr(delimited, "MAX_RECORDS", 3)
    with pytest.raises(InputError, match="limit of 3 rows"):
        read(text)


@given(
    rows=st.lists(st.tuples(st.text(" ,;|\t\n\"'a0é"), st.text(' ,;"a').map("x".__add__)), min_size=1),
    delimiter=st.sampled_from(",;\t|"),
)
def test_cell_text_is_kept_exactly(tmp_path_factory, rows, delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([("prompt", "answer"), *rows])
    path = tmp_path_factory.mktemp("exact") / "items.csv"
    path.write_bytes(text.getvalue().encode())
    records = read_records(path, ["prompt", "answer"]).records
    assert [tuple(record.cells.values()) for record in records] == rows
