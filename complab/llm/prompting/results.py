"""Scoring a folder's transcripts, and writing the tables and the figure beside them."""

from pathlib import Path

from complab.errors import InputError
from complab.llm.prompting.figure import accuracy_figure
from complab.llm.prompting.scoring import Score, score_cell
from complab.llm.prompting.tables import answers_csv, scores_csv, summary
from complab.llm.prompting.transcripts import FOLDER, read_cells
from complab.report.markup import to_latex, to_markdown
from complab.report.rendering import render_figure
from complab.storage.files import make_folder
from complab.storage.outputs import check_free, is_ours, replace_outputs

_TEXTS = ("scores.csv", "answers.csv", "scores.md", "scores.tex")
_IMAGES = {"scores.png": "png", "scores.pdf": "pdf"}
_UNSIGNED_FOLDER = "earlier/0"


def check_results_free(out: Path) -> None:
    unsigned = _unsigned_figures(out)
    check_free(out / name for name in (*_TEXTS, *_IMAGES) if name not in unsigned)


def write_results(out: Path) -> list[Score]:
    scores = [score_cell(cell) for cell in read_cells(out)]
    if not scores:
        raise InputError(f"{out / FOLDER}: no transcripts here. Give the `--out` of an earlier study.")
    check_results_free(out)
    table = summary(scores)
    texts = scores_csv(scores), answers_csv(scores), to_markdown(table), to_latex(table)
    # JSON lets an endpoint send half of a surrogate pair.
    contents = {
        name: text.encode(errors="backslashreplace") for name, text in zip(_TEXTS, texts, strict=True)
    }
    images = render_figure(accuracy_figure(scores), _IMAGES.values())
    contents |= {name: images[suffix] for name, suffix in _IMAGES.items()}
    for name in _unsigned_figures(out):
        make_folder(out / _UNSIGNED_FOLDER)
        (out / name).rename(out / _UNSIGNED_FOLDER / name)
    replace_outputs(out, contents)
    return scores


def _unsigned_figures(out: Path) -> list[str]:
    """The figures of a study by complab 0.1, which did not sign them. They are moved, not replaced."""
    are_unsigned = (
        (out / name).is_file() and b"Matplotlib" in (out / name).read_bytes() and not is_ours(out / name)
        for name in _IMAGES
    )
    is_old = is_ours(out / "scores.csv") and not (out / _UNSIGNED_FOLDER).exists() and all(are_unsigned)
    return list(_IMAGES) if is_old else []
