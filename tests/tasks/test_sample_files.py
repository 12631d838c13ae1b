"""The forms in which benchmarks publish their samples."""

import json
import re

import pandas as pd
import pytest

from complab import InputError
from complab.inputs import tabular
from complab.inputs.fields import validated
from complab.tasks.family_files import COLUMNS, FileForm, read_samples

PAIRS = [("hop , twice", "HOP HOP"), ('say "é" now', "say ( é )"), ("{ hop }", "007")]
FORMS = {
    "scan": {"a.txt": "IN: {0} OUT: {1}"},
    "tsv": {"a.tsv": "{0}\t{1}"},
    "tsv with a category": {"a.tsv": "{0}\t{1}\tin_distribution"},
    "parallel": {"a.src": "{0}", "a.tgt": "{1}"},
}


def read(folder, texts, encoding="utf-8", **form):
    for name, text in texts.items():
        (folder / name).write_bytes(text.encode(encoding))
    samples = read_samples(folder / next(iter(texts)), FileForm(**form)).samples
    return [(int(sample.place.removeprefix("line ")), sample.prompt, sample.answer) for sample in samples]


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
        ({"a.txt": "IN: a OUT: A\n\nIN: b\n"}, "a.txt, line 3: 'IN: b' does not fit"),
        ({"a.txt": "a title\nIN: a OUT: A\n"}, "a.txt, line 1"),
        ({"a.txt": "IN: a OUT: A\nIN: b OUT: \n"}, "a.txt, line 2"),
        ({"a.txt": "IN: a OUT: AIN: b OUT: B\nIN: c OUT: C"}, "a.txt, line 1"),
        ({"a.tsv": "a A\nb\tB\nc\tC\n"}, "a.tsv, line 1: 'a A' does not fit"),
        ({"a.tsv": "a\tA\nb\tb\tB\nc\tC\n"}, "a.tsv, line 2: "),
        ({"a.tsv": "a\tA\tx\nb\tx\nc\tC\tx\n"}, "a.tsv, line 2: "),
        ({"a.tsv": "a\tA\tx\nb\t\tx\n"}, "a.tsv, line 2: the answer is missing"),
        ({"a.tsv": "Source\tTarget\na\tA\n"}, "a.tsv, line 1: 'Source' and 'Target' look like a header"),
        ({"a.tsv": f"Aufgabe\tLösung\n{SUMS}"}, "look like a header"),
        ({"a.tsv": "0\ta\tA\n1\tb\tB\n"}, "looks like row numbers or categories"),
        ({"a.tsv": "x\ta\tA\nx\tb\tB\nx\tc\tC\n"}, "looks like row numbers or categories"),
        ({"a.tsv": f"{SUMS}Total\t210\n"}, "a.tsv, line 21: this looks like a totals row"),
        ({"a.csv": "a b,A\nc d,C\n"}, "describe a text file with a `pattern`"),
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
    monkeypatch.setattr(tabular, "MAX_ROWS", 2)
    texts = {name: "\n".join(line.format(*pair) for pair in PAIRS) for name, line in FORMS[form].items()}
    with pytest.raises(InputError, match="more than the limit of 2 rows"):
        read(tmp_path, texts)


@pytest.mark.parametrize(
    "pattern",
    [
        "{prompt}={answer}",
        "{answer} <- {prompt}",
        "{prompt}\n{answer}",
        "Q: {prompt}\n---\nA: {answer}.\n\n",
        "{}\t{prompt}\t{answer}",
        "{{{prompt}}} gives {answer} # {}",
    ],
)
def test_a_pattern_reads_what_formatting_with_it_wrote(tmp_path, pattern):
    text = "\n".join(pattern.format(n, prompt=p, answer=a) for n, (p, a) in enumerate(PAIRS))
    assert [row[1:] for row in read(tmp_path, {"a.txt": text}, pattern=pattern)] == PAIRS


def test_spaces_around_a_separator_tell_it_from_the_same_sign_in_a_field(tmp_path):
    assert read(tmp_path, {"a.txt": "1-3 - -2"}, pattern="{prompt} - {answer}") == [(1, "1-3", "-2")]


@pytest.mark.parametrize(
    ("pattern", "text", "message"),
    [
        ("{prompt}={answer}", "a=1\nb=2\nx=y=3\n", "line 3: 'x=y=3' does not fit"),
        ("{prompt}={answer}", "a:1\nb:2\n", "line 1: 'a:1' does not fit"),
        ("{prompt}\n{answer}", "1 1\n2\n1 2\n", "line 3: '1 2' does not fit"),
        ("Q: {prompt}\nA: {answer}", "Q: a\nQ: b\nA: 2\nQ: c\n", "line 1: 'Q: a' does not fit"),
        ("{prompt}\n{answer}", "1 1\n2\n1 2\n\n1 3\n4\n1 4\n\n", "line 3: '1 2' does not fit"),
        ("{prompt},{answer}", "input,target\n1,2\n", "look like a header"),
        ("{prompt}{answer}", "", "two fields touch"),
        ("{prompt}={anwser}", "", "write {prompt} and {answer} once each"),
        ("{prompt}={answer", "", "pattern: "),
    ],
)
def test_a_pattern_that_is_ambiguous_or_does_not_fit_is_refused(tmp_path, pattern, text, message):
    (tmp_path / "a.txt").write_text(text)
    with pytest.raises(InputError, match=re.escape(message)):
        read_samples(tmp_path / "a.txt", validated(FileForm, {"pattern": pattern}, "family"))


def chat(prompt, answer):
    return {"messages": [{"role": "user", "content": prompt}, {"role": "assistant", "content": answer}]}


ROWS = {
    "usual": (lambda p, a: {"prompt": p, "answer": a}, {}),
    "other headers": (
        lambda p, a: {"Question": p, "answer": "no", "gold": a},
        {"prompt": "question", "answer": "gold"},
    ),
    "swapped": (lambda p, a: {"answer": p, "prompt": a}, {"prompt": "answer", "answer": "prompt"}),
    "ignored": (lambda p, a: {"prompt": p, "answer": a, "split": "gen"}, {"split": None}),
    "nested": (lambda p, a: {"pair": {"en": p, "fr": a}}, {"prompt": "pair.en", "answer": "pair.fr"}),
    "chat": (chat, {}),
    "chat in two columns": (
        lambda p, a: {"prompt": chat(p, a)["messages"][:1], "completion": chat(p, a)["messages"][1:]},
        {"answer": "completion"},
    ),
    "chat in parts": (lambda p, a: chat([{"type": "text", "text": p}], [{"type": "text", "text": a}]), {}),
    "sharegpt": (
        lambda p, a: {"conversations": [{"from": "human", "value": p}, {"from": "gpt", "value": a}]},
        {},
    ),
}
CONTAINERS = {
    "jsonl": lambda rows, path: path.write_text("\n".join(map(json.dumps, rows))),
    "array": lambda rows, path: path.write_text(json.dumps(rows, indent=2)),
    "parquet": lambda rows, path: pd.DataFrame(rows).to_parquet(path),
}


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("kind", ROWS)
def test_records_give_the_same_samples_in_each_container(tmp_path, kind, container):
    row, columns = ROWS[kind]
    CONTAINERS[container]([row(*pair) for pair in PAIRS], tmp_path / "a")
    # The pattern is for the family's other files. It would fit each of these lines.
    form = FileForm(columns=columns, pattern="{{{prompt}{{{answer}" if kind == "nested" else None)
    samples = read_samples(tmp_path / "a", form, COLUMNS).samples
    assert [sample[1:] for sample in samples] == [(*pair, "", "", "") for pair in PAIRS]


@pytest.mark.parametrize("delimiter", ",;\t")
def test_declared_columns_are_found_in_delimited_text(tmp_path, delimiter):
    text = pd.DataFrame(PAIRS, columns=["Frage", "Lösung"]).to_csv(sep=delimiter)
    found = read(tmp_path, {"a.csv": f"Sums\n{text}"}, columns={"prompt": "frage", "answer": "Lösung"})
    assert found == [(n, *pair) for n, pair in enumerate(PAIRS, 3)]


def test_a_chats_prompt_is_all_that_precedes_its_last_message(tmp_path):
    system = {"role": "system", "content": "Add."}
    text = json.dumps({"messages": [system, *chat("1 2", "3")["messages"]]})
    assert read(tmp_path, {"a.jsonl": text}) == [(1, "Add.\n1 2", "3")]
    with pytest.raises(InputError, match=r"line 2: .* not a chat that ends with the assistant's"):
        read(tmp_path, {"a.jsonl": f"{text}\n{json.dumps({'messages': [system]})}"})
