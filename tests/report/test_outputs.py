import errno
import itertools
import os
import shutil
from html.parser import HTMLParser
from pathlib import Path

import pandas as pd
import pytest

from complab.errors import InputError
from complab.report import outputs, page
from complab.report.outputs import write_outputs
from complab.report.tables import build_tables
from complab.report.wording import headline
from complab.stats.analysis import analyze_table
from complab.tables.reader import read_table


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.texts = set(), [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data.strip())


def files(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


def contents(folder):
    return {name: (folder / name).read_bytes() for name in files(folder)}


@pytest.fixture(scope="module")
def report(analysis, sweep, tmp_path_factory):
    out = tmp_path_factory.mktemp("report")
    write_outputs(analysis, out, [sweep])
    return out


@pytest.fixture(scope="module")
def unfinished():
    rows = {"task": ["sse", "hss"], "budget": 100, "accuracy": None, "status": ["running", "failed"]}
    return analyze_table(read_table(pd.DataFrame(rows)))


def test_the_files_of_a_report(report):
    figures = ("sample-efficiency", "requirements", "learning-curves")
    tables = ("requirements", "verdicts", "comparisons", "gains")
    assert files(report) == {
        *("report.html", "results.csv", "verdicts.json"),
        *(f"figures/{name}.{suffix}" for name in figures for suffix in ("pdf", "svg", "png")),
        *(f"tables/{name}.{suffix}" for name in tables for suffix in ("tex", "md")),
    }


@pytest.mark.parametrize("call", ["fsync", "mkdir", "replace"])
def test_a_full_disk_leaves_one_whole_report(report, unfinished, tmp_path, monkeypatch, call):
    """The disk is full at each call in turn, until there has been room for the whole new report."""
    rendered = outputs.render_report(unfinished, ())
    monkeypatch.setattr(outputs, "render_report", lambda *_: dict(rendered))
    out, real, before = shutil.copytree(report, tmp_path / "report"), getattr(os, call), contents(report)

    def fails_at(number):
        calls = itertools.count()

        def full(*args, **options):
            if not (call == "mkdir" and Path(args[0]).is_dir()) and next(calls) == number:
                raise OSError(errno.ENOSPC, "No space left on device")
            return real(*args, **options)

        return full

    for number in itertools.count():
        shutil.rmtree(out / "earlier", ignore_errors=True)
        monkeypatch.setattr(os, call, fails_at(number))
        try:
            write_outputs(unfinished, out)
            break
        except InputError as error:
            assert "No space left" in str(error)
            assert contents(out) == before
    assert number > 1
    after = contents(out)
    assert after.items() >= rendered.items() and not any(name.startswith("figures/") for name in after)
    assert contents(out / "earlier/1") == before


def test_the_page_stands_alone_and_keeps_users_text_as_text(report, analysis, sweep):
    parsed = Page(report / "report.html")
    assert all(link.startswith(("data:", "#")) for link in parsed.links)
    assert not parsed.tags & {"script", "link", "i"}
    wanted = {headline(analysis), "<b>$x_1$</b>", "sort <i>7 3 9 1</i>", sweep.config.strip(), "2.13.0"}
    assert wanted <= set(parsed.texts)


def test_a_new_report_keeps_a_copy_of_the_old_one_and_leaves_other_files_alone(report, unfinished, tmp_path):
    out = shutil.copytree(report, tmp_path / "out")
    theirs = {"figures/scaling.png", "figures/mine.pdf"}
    for name in theirs:
        (out / name).write_text("mine")
    edited = (out / "tables/verdicts.tex").read_text() + "% my own row"
    (out / "tables/verdicts.tex").write_text(edited)
    for _ in range(2):
        write_outputs(unfinished, out)
    new = {"report.html", "results.csv", "verdicts.json", "tables/requirements.md", "tables/requirements.tex"}
    assert files(out) == {*new, *theirs, *(f"earlier/1/{name}" for name in files(report))}
    assert (out / "earlier/1/tables/verdicts.tex").read_text() == edited
    assert "No verdict: no run has finished." in Page(out / "report.html").texts


@pytest.mark.parametrize("name", ["results.csv", "verdicts.json", "report.html", "tables/requirements.tex"])
def test_a_file_of_the_users_is_never_replaced(unfinished, tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match=f"{name}: complab did not write this file"):
        write_outputs(unfinished, tmp_path)
    assert files(tmp_path) == {name} and (tmp_path / name).read_text() == "mine"


def test_one_run_and_no_verdict_with_a_name_that_the_font_lacks(tmp_path):
    rows = {"family": ["\U00013000"], "task": "t", "role": "composed", "budget": 1, "accuracy": 1}
    write_outputs(analyze_table(read_table(pd.DataFrame(rows))), tmp_path)
    text = " ".join(Page(tmp_path / "report.html").texts)
    assert "has no verdict" in text
    assert "show as boxes" in text


def test_the_page_says_what_it_leaves_out(analysis, sweep, monkeypatch):
    monkeypatch.setattr(page, "LIMITS", dict.fromkeys(page.LIMITS, 2))
    text = page.render_page(analysis, build_tables(analysis), [], [sweep])
    assert all(note in text for note in ("1 more are under", "first 2 of 5 rows", "first 2 of 5 such runs"))


def test_an_unwritable_folder_is_a_message(unfinished, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="cannot write to this folder"):
        write_outputs(unfinished, tmp_path / "file")
