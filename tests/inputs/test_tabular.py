import csv
import io
import json

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from complab.errors import InputError
from complab.inputs.tabular import JsonList, read_rows


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8", optional=()):
        path = tmp_path / "items.txt"
        path.write_bytes(text.encode(encoding))
        rows = read_rows(path, ["prompt", "answer", *optional])
        return list(zip(rows.index, rows.to_dict("records"), strict=True))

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
        ('[\n {\n  "prompt": "a b",\n  "answer": "007"\n }\n]', 1),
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
        ("prompt,answer,Answer\na,b,c\n", "columns 2 and 3 are both called 'answer'"),
        ("prompt,answer\na,1\nb,0,5\n", "line 3: 3 cells, but the header has 2"),
        ("prompt,answer,note\na,1,\nb,0,5,\n", "line 3: 4 cells"),
        ('prompt,answer\na,1\n"b,2\nc,3\n', "line 3: a quoted cell"),
        ('{"prompt": "a", "answer": 1}\n{"prompt": "b",\n', "line 2: bad JSON"),
        ('{"prompt": "a", "answer": 1}\n7\n', "line 2: bad JSON"),
        ('{"prompt": "\\ud800", "answer": 1}', "line 1: bad JSON"),
        ('# items\n{"prompt": "a", "answer": 1}', "line 1: bad JSON"),
        ('[\n{"prompt": "a", "answer": 1},\n', "line 3: bad JSON"),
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
    "keys": "".join(f'{{"k{n}": 1}}\n' for n in range(4000)),
    "long key": json.dumps({"k" * 2000: {"a": 1}}),
}


@pytest.mark.parametrize("kind", OVERSIZED)
def test_an_oversized_file_is_refused(read, kind):
    with pytest.raises(InputError, match="the limit of"):
        read(OVERSIZED[kind])


def test_blank_rows_do_not_count_towards_the_limits(read):
    assert len(read("prompt,answer\na,1\n" + ",\n" * 200_001)) == 1


def test_long_cells_and_cells_that_look_like_other_types_stay_text(read):
    answers = ["007", "NA", "1.0", "None", "a" * 200_000]
    rows = read("prompt,answer\n" + "".join(f"p,{answer}\n" for answer in answers))
    assert [cells["answer"] for _, cells in rows] == answers


def test_the_objects_of_an_array_are_numbered(read):
    assert [line for line, _ in read(json.dumps([{"prompt": "a"}, {"prompt": "b"}]))] == [1, 2]


@pytest.mark.parametrize("kind", ["json", "parquet"])
def test_lists_are_told_from_text_that_looks_like_one(tmp_path, kind):
    frame = pd.DataFrame({"text": ['["a"]'], "list": [[{"role": "user"}]], "meta": [{"n": 1}]})
    path = tmp_path / "rows"
    frame.to_parquet(path) if kind == "parquet" else frame.to_json(path, orient="records")
    text, listed, number = read_rows(path)[["text", "list", "meta.n"]].iloc[0]
    assert (text, json.loads(listed), number) == ('["a"]', [{"role": "user"}], "1")
    assert isinstance(listed, JsonList) and not isinstance(text, JsonList)


def test_parquet_text_that_is_stored_as_binary_is_text(tmp_path):
    pd.DataFrame({"prompt": ["é 1".encode()]}).to_parquet(path := tmp_path / "rows.parquet")
    assert read_rows(path)["prompt"].tolist() == ["é 1"]


def test_parquet_keeps_numbers_as_written_and_counts_rows(tmp_path):
    frame = pd.DataFrame({"Share": pd.array([0.95, None], "Float32"), "n": pd.array([None, 7], "Int64")})
    frame.to_parquet(path := tmp_path / "rows.parquet")
    rows = read_rows(path, ["share"])
    assert rows.to_dict("index") == {1: {"share": "0.95", "n": ""}, 2: {"share": "", "n": "7"}}
    assert rows.index.name == "row"
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match="bad Parquet"):
        read_rows(path)
    pd.DataFrame({"n": range(200_001)}).to_parquet(path)
    with pytest.raises(InputError, match="the limit of"):
        read_rows(path)


@given(
    rows=st.lists(st.tuples(st.text(" ,;|\t\n\"'a0é"), st.text(' ,;"a').map("x".__add__)), min_size=1),
    delimiter=st.sampled_from(",;\t|"),
)
def test_cell_text_is_kept_exactly(tmp_path_factory, rows, delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([("prompt", "answer"), *rows])
    path = tmp_path_factory.mktemp("exact") / "items.csv"
    path.write_bytes(text.getvalue().encode())
    assert list(read_rows(path, ["prompt", "answer"]).itertuples(index=False, name=None)) == rows
