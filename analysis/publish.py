"""Redraw the figures, tables and numbers of the docs from `analysis/results/`, with no training.

python analysis/publish.py

A table or a number stands between `<!-- KIND: WORDS -->` and `<!-- end -->`, and is what TABLES or NUMBERS
has under KIND, given the words. Markdown does not format a line that starts with a comment, so a number must
not open one.
"""

import argparse
import re
from pathlib import Path

import complab
from pages.figures import FIGURES
from pages.numbers import NUMBERS
from pages.results import ROOT
from pages.tables import TABLES

_MARKED = re.compile(
    r"(?s)(?P<start><!-- (?P<kind>\w+): (?P<words>.+?) -->)((?!<!--).)*(?P<end><!-- end -->)?"
)


def filled(text: str) -> str:
    def fill(found: re.Match[str]) -> str:
        kind, words = found["kind"], found["words"].split()
        if not found["end"]:
            raise complab.InputError(f"{found['start']} is not closed. Add `<!-- end -->`.")
        content = NUMBERS[kind](*words) if kind in NUMBERS else f"\n{TABLES[kind](words)}\n"
        return f"{found['start']}{content}<!-- end -->"

    return _MARKED.sub(fill, text)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Redraw the figures, tables and numbers of the docs.")
    parser.add_argument("pages", nargs="*", type=Path, help="by default both READMEs and all of docs/")
    readmes = [ROOT / "README.md", ROOT / "analysis" / "README.md"]
    pages = parser.parse_args(arguments).pages or [*readmes, *sorted(ROOT.glob("docs/*.md"))]
    try:
        for page in pages:
            text = page.read_text()
            page.write_text(filled(text))
            for image in re.findall(r"!\[.*?\]\((.+?\.png)\)", text):
                FIGURES[Path(image).stem]().savefig(page.parent / image, dpi=200)
    except (complab.InputError, OSError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
