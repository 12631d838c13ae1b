"""The forms in which benchmarks publish their samples."""

import re

import pytest

from complab import InputError
from complab.tables import delimited
from complab.tasks import headerless
from complab.tasks.sample_files import read_samples

PAIRS = [("hop , twice", "HOP HOP"), ('say "é" now', "say ( é )"), ("{ hop }", "007")]
FORMS = {
    "scan": {"a.txt": "IN: {0} OUT: {1}"},
    "tsv": {"a.tsv": "{0}\t{1}"},
    "tsv with a category": {"a.tsv": "{0}\t{1}\tin_distribution"},
    "parallel": {"a.src": "{0}", "a.tgt": "{1}"},
}


def read(folder, texts, encoding="utf-8"):
    for name, text in texts.items():
        (folder / name).write_bytes(text.encode(encoding))
    return [
        (sample.line, sample.prompt, sample.answer) for sample in read_samples(folder / next(iter(texts)))
    ]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("first", "between", "last", "encoding", "lines"),
    [
        ("", "\n", "", "utf-8", [1, 2, 3]),
        ("", "\r\n", "\r\n", "utf-8-sig", [1, 2, 3]),
        ("", " \r", "\r", "utf-16", [1, 2, 3]),
        ("\n", "\n \n", "\n\n\n", "utf-8", [2, 4, 6]),
    ],
)
def test_each_form_gives_the_same_samples_however_it_is_saved(
    tmp_path, form, first, between, last, encoding, lines
):
    texts = {
        name: first + between.join(line.format(*pair) for pair in PAIRS) + last
        for name, line in FORMS[form].items()
    }
    assert read(tmp_path, texts, encoding) == [(n, *pair) for n, pair in zip(lines, PAIRS, strict=True)]


def test_blank_lines_in_only_one_of_two_parallel_files_are_passed_over(tmp_path):
    assert read(tmp_path, {"a.src": "a\nb\n", "a.tgt": "\nA\n\nB"}) == [(1, "a", "A"), (2, "b", "B")]


def test_no_break_spaces_and_the_marks_of_joined_files_do_not_change_a_prompt(tmp_path):
    assert read(tmp_path, {"a.txt": "IN: a OUT: A\n\ufeffIN: b\xa0c OUT: B\n"})[1] == (2, "b c", "B")


def test_only_a_spreadsheets_quotes_are_removed(tmp_path):
    text = '"a , ""b"""\t"x"\n"c" or "d"\t"y\n'
    assert read(tmp_path, {"a.tsv": text}) == [(1, 'a , "b"', "x"), (2, '"c" or "d"', '"y')]


def test_a_header_wins_over_tabs_in_the_cells_and_a_word_list_has_none(tmp_path):
    assert read(tmp_path, {"a.csv": "prompt,answer\na\tb,1\nc\td,2"})[0] == (2, "a\tb", "1")
    words = "".join(f"word{n}\tmot{n}\n" for n in range(30))
    assert read(tmp_path, {"a.tsv": words})[0] == (1, "word0", "mot0")


SUMS = "".join(f"{n} + 1\t{n + 1}\n" for n in range(20))


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ({"a.txt": "IN: a OUT: A\n\nIN: b\n"}, "a.txt, line 3: 'IN: b' is not of the form"),
        ({"a.txt": "a title\nIN: a OUT: A\n"}, "a.txt, line 1"),
        ({"a.txt": "IN: a OUT: A\nIN: b OUT: \n"}, "a.txt, line 2"),
        ({"a.txt": "IN: a OUT: AIN: b OUT: B\n"}, "a.txt, line 1"),
        ({"a.tsv": "a A\nb\tB\nc\tC\n"}, "a.tsv, line 1: 1 cell"),
        ({"a.tsv": "a\tA\nb\tb\tB\nc\tC\n"}, "a.tsv, line 2: 3 cell"),
        ({"a.tsv": "a\tA\tx\nb\tx\nc\tC\tx\n"}, "a.tsv, line 2: 2 cell"),
        ({"a.tsv": "a\tA\tx\nb\t\tx\n"}, "a.tsv, line 2: the answer is missing"),
        ({"a.tsv": "Source\tTarget\na\tA\n"}, "a.tsv, line 1: 'Source' and 'Target' look like a header"),
        ({"a.tsv": f"Aufgabe\tLösung\n{SUMS}"}, "look like a header"),
        ({"a.tsv": "0\ta\tA\n1\tb\tB\n"}, "only numbers the rows"),
        ({"a.tsv": f"{SUMS}Total\t210\n"}, "a.tsv, line 21: the row 'Total'"),
        ({"a.csv": "a b,A\nc d,C\n"}, "or add a header"),
        ({"a.src": "a\nb\nc\n", "a.tgt": "A\n\nC\n"}, "a.tgt, line 2: nothing stands beside"),
        ({"a.src": "a\nb\n", "a.tgt": "A\nB\nC\n"}, "a.src, line 3"),
        ({"a.src": "a\n\nc\nd\n", "a.tgt": "A\nB\nC\n\n"}, "a.src, line 2"),
        ({"a.src": "a\n"}, "a.tgt: no such file"),
    ],
)
def test_a_bad_line_is_named(tmp_path, texts, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read(tmp_path, texts)


@pytest.mark.parametrize("form", FORMS)
def test_a_file_past_the_limit_of_rows_is_refused(tmp_path, monkeypatch, form):
    for module in (delimited, headerless):
        monkeypatch.setattr(module, "MAX_RECORDS", 2)
    texts = {name: "\n".join(line.format(*pair) for pair in PAIRS) for name, line in FORMS[form].items()}
    with pytest.raises(InputError, match="more than the limit of 2 rows"):
        read(tmp_path, texts)
