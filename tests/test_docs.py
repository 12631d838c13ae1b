"""The docs' links, and their figures against the committed runs."""

import re
import runpy
from pathlib import Path

import pytest

import complab

ROOT = Path(__file__).parents[1]
PATHS = [*ROOT.glob("*.md"), ROOT / "analysis" / "README.md", *ROOT.glob("docs/**/*.md")]
PAGES = {path: path.read_text() for path in sorted(PATHS)}
TEXT = "\n".join(PAGES.values())


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """The anchors that GitHub gives a page's headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda path: str(path.relative_to(ROOT)))
def test_links_lead_to_a_file_and_a_heading(page):
    broken = []
    for link in re.findall(r"\]\((?!http)([^)]+)\)", prose(page)):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_the_published_tables_and_numbers_are_those_of_the_committed_runs():
    filled = runpy.run_path(str(ROOT / "analysis" / "publish.py"))["filled"]
    emptied = re.sub(r"(<!-- \w+: .+? -->).*?(<!-- end -->)", r"\1\2", TEXT, flags=re.DOTALL)
    assert emptied != TEXT
    assert filled(emptied) == TEXT


def test_an_unclosed_marker_is_refused_and_takes_no_prose_with_it():
    filled = runpy.run_path(str(ROOT / "analysis" / "publish.py"))["filled"]
    with pytest.raises(complab.InputError, match="need: hss sse --> is not closed"):
        filled("a <!-- need: hss sse -->1\n\nProse.\n\nb <!-- over_sum: hss -->2<!-- end -->")


def test_no_line_of_prose_opens_with_a_comment():
    # Markdown would show the rest of its paragraph unformatted.
    assert re.findall(r"^(?: *|- )<!--.*?-->.+", TEXT, re.MULTILINE) == []
