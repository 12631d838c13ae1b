import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from complab.errors import InputError
from complab.tables import delimited, json_extent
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
        ("```csv\nprompt,answer\na b,007\n```\n", 3),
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


OVERSIZED = {
    "rows": "prompt,answer\n" + "a,1\n" * 200_001,
    "wide row": "prompt,answer\na,1" + "," * 20_000,
    "stray quote": 'prompt,answer\n5" disk,1\n' + "a,1\n" * 200_001,
    "cells": "prompt,answer" + ",x" * 998 + "\n" + "a,1\n" * 10_001,
    "objects": '{"prompt": "a", "answer": 1}\n' * 200_001,
    "nested lists": '{"prompt": "a", "answer": ' + "[" * 300 + "]" * 300 + "}",
    "nested objects": '{"prompt":' * 100_000,
    "one large record": '{"prompt": "a", "answer": [' + "[]," * 200_000 + "[]]}",
}


@pytest.mark.parametrize("kind", OVERSIZED)
def test_an_oversized_file_is_refused_before_its_records_are_kept(read, monkeypatch, kind):
    monkeypatch.setattr(delimited, "match_header", None)
    monkeypatch.setattr(delimited, "_objects", None)
    with pytest.raises(InputError, match="the limit of"):
        read(OVERSIZED[kind])


def test_punctuation_inside_text_does_not_count_towards_the_limits(read):
    prompt = '\\"' + "[{," * 20_000 + "\\"
    quoted = prompt.replace('"', '""')
    for text in (json.dumps({"prompt": prompt, "answer": "1"}), f'prompt,answer\n"{quoted}",1\n'):
        assert read(text)[0][1]["prompt"] == prompt


def test_the_extent_does_not_depend_on_where_the_text_is_cut(monkeypatch):
    text = json.dumps([{"a": '{"[,', "b": {"c": [1, [2]]}}] * 5)
    for chunk in (1, 3, 1000):
        monkeypatch.setattr(json_extent, "_CHUNK", chunk)
        extents = list(json_extent.growing_extent(text))
        assert (*extents[-1][:2], max(extent.depth for extent in extents)) == (5, 15, 5)


def test_blank_rows_do_not_count_towards_the_limits(read):
    assert len(read("prompt,answer\na,1\n" + ",\n" * 200_001)) == 1


def test_a_long_key_is_not_copied_into_each_of_its_children(read):
    with pytest.raises(InputError, match="a key of over"):
        read(json.dumps({"k" * 2000: {"a": 1}}))


SUMS = "prompt,answer\n1 and 2,3\n4 and 4,8\n9 and 1,10\n"


@pytest.mark.parametrize("row", ["Total,21", "TOTAL:,99", "Sum,21", "Average,7.0", "Grand Total,3"])
@pytest.mark.parametrize("below", ["", "5 and 5,10\n"])
def test_a_row_of_totals_is_named(read, row, below):
    with pytest.raises(InputError, match=r"line 5: the row .* looks like a total"):
        read(f"{SUMS}{row}\n{below}")


@pytest.mark.parametrize(
    "text",
    [
        "prompt,answer\ncat,tac\ndog,god\nsum,mus\ntotal,latot\n",
        "prompt,answer\ncat,3\nhorse,5\nox,2\ntotal,5\n",
        f"{SUMS}20 and 1,21\n",
        "prompt,answer\n1 1,2\n1 2,3\n1 3,4\n5 4,9\n",
    ],
)
def test_samples_that_resemble_totals_are_kept(read, text):
    assert len(read(text)) == 4


@pytest.mark.parametrize("answer", ["1,5", "12,000"])
def test_a_number_that_spills_into_the_notes_is_named(read, answer):
    with pytest.raises(InputError, match=f"line 3: the row ends in '{answer}'.*decimal comma"):
        read(f"prompt,answer,Notes\na,2,checked\nb,{answer}\n")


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
