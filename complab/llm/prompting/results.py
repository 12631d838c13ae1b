"""Scoring a folder's transcripts, and writing the tables and the figure beside them."""

import io
import warnings
from pathlib import Path

from complab.errors import InputError
from complab.llm.prompting.figure import accuracy_figure
from complab.llm.prompting.scoring import Score, score_cell
from complab.llm.prompting.tables import answers_csv, scores_csv, summary
from complab.llm.prompting.transcripts import FOLDER, read_cells
from complab.report.markup import to_latex, to_markdown
from complab.storage.files import write_atomically

_TEXTS = ("scores.csv", "answers.csv", "scores.md", "scores.tex")
_IMAGES = ("scores.png", "scores.pdf")
FILES = (*_TEXTS, *_IMAGES)


def write_results(out: Path) -> list[Score]:
    scores = [score_cell(cell) for cell in read_cells(out)]
    if not scores:
        raise InputError(f"{out / FOLDER}: no transcripts here. Give the `--out` of an earlier study.")
    table = summary(scores)
    texts = scores_csv(scores), answers_csv(scores), to_markdown(table), to_latex(table)
    for name, text in zip(_TEXTS, texts, strict=True):
        # JSON lets an endpoint send half of a surrogate pair.
        write_atomically(out / name, text.encode(errors="backslashreplace"))
    figure = accuracy_figure(scores)
    for name in _IMAGES:
        image = io.BytesIO()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")  # the tables still have such a name in full
            figure.savefig(image, format=name.rpartition(".")[2])
        write_atomically(out / name, image.getvalue())
    return scores
