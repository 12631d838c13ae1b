"""The figures. An image `figures/NAME.png` is drawn by what FIGURES has under NAME."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.figure import Figure

import complab
from pages.arms import ARMS, accuracy_figure, samples_figure
from pages.results import (
    NETWORKS,
    ROOT,
    SCAN_SPLITS,
    analysis_of,
    explanation_of,
    passes_of,
    runs_of,
    scan_cells,
)

FAMILIES = {
    "hss": "Best sum of\ndigits (HSS)",
    "pen": "Pointer\nchasing (PEN)",
    "perm": "Reversed\nchasing (PERM)",
    "mul": "Multiplication\n(MUL)",
}
SIZES = {
    "hss": "Best sum of\n4-5 digits",
    "hss-larger": "Best sum of\n10-12 digits",
    "perm": "Reversed chasing\nof 4-5 words",
}
HEADLINE = {
    **{name: SIZES[name] for name in ("hss", "hss-larger")},
    "pen": "Pointer\nchasing",
    "perm": "Reversed\nchasing",
    "mul": "Multiplication",
}
HARDER_TESTS = {
    "Lookups: held-out\npairs of tables": ("lookup-generalisation", "new-pairs"),
    "Lookups: eight in a row,\ntrained on two": ("lookup-generalisation", "longer"),
    "Best sum of 6-7 digits,\ntrained on 4-5": ("hss", "longer"),
}


def curves_figure(names: list[str], query: str) -> Figure:
    return complab.figure(
        complab.analyze([runs_of(name).query(query) for name in names]), "sample-efficiency"
    )


def studies_figure(labels: dict[str, str], *arms: str) -> Figure:
    return samples_figure({label: analysis_of(name).verdicts for name, label in labels.items()}, arms)


def depth_figure() -> Figure:
    verdicts = analysis_of("lookup-depth").verdicts
    depths = sorted({verdict.axes["sizes.depth"] for verdict in verdicts})
    rows = {f"{n} lookups": [each for each in verdicts if each.axes["sizes.depth"] == n] for n in depths}
    return samples_figure(rows, ["alone", "curriculum"])


def composer_figure() -> Figure:
    labels = {name: FAMILIES[name] for name in ("hss", "pen", "perm")}
    labels["lookup-generalisation"] = "Two table\nlookups"
    runs = {label: runs_of(name).query("arm == 'composer'") for name, label in labels.items()}
    return accuracy_figure(runs, "budget", "Samples of the composed task")


def generalisation_figure() -> Figure:
    labels = {arm: ARMS[arm].label for arm in ("alone", "scratchpad", "composer")}
    panels = {}
    for title, (name, test) in HARDER_TESTS.items():
        runs = passes_of(name)
        way = pd.Categorical(runs["arm"].map(labels), list(labels.values()))
        panels[title] = runs.assign(way=way, accuracy=runs[f"accuracy.{test}"])
    return accuracy_figure(panels, "way", "")


def guide_figure() -> Figure:
    """The figure that the last block of the guide to comparing a model draws, from the committed runs."""
    guide = (ROOT / "docs" / "own-models.md").read_text()
    (code,) = re.findall(r"^analysis = complab\.analyze.*?\n(.*?)^figure\.savefig", guide, re.S | re.M)
    names: dict[str, Any] = {"complab": complab, "plt": plt, "analysis": analysis_of("recurrent")}
    with plt.rc_context():
        exec(code, names)
    return names["figure"]


def scan_figure() -> Figure:
    figure = Figure((6.75, 2.5), layout="constrained")
    panels = figure.subplots(1, len(SCAN_SPLITS), sharey=True, width_ratios=[3, 2, 3])
    for axes, (split, cells) in zip(panels, scan_cells().groupby("split", sort=False), strict=True):
        places, bars = range(len(cells)), [cells["mean"] - cells["low"], cells["high"] - cells["mean"]]
        axes.errorbar(places, cells["mean"], bars, fmt="o-", capsize=3, color="C0", label="complab")
        axes.plot(places, cells["published"], "s--", color="0.4", ms=9, mfc="none", label="Lake and Baroni")
        axes.set_xticks(places, [f"{budget:,}" for budget in cells["budget"]])
        axes.set(title=f"{split} split", xlabel=SCAN_SPLITS[str(split)][1], xlim=(-0.4, len(cells) - 0.6))
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set(ylabel="Test accuracy", ylim=(-0.03, 1.03))
    panels[-1].legend(frameon=False, loc="lower right")
    return figure


FIGURES: dict[str, Callable[[], Figure]] = {
    "headline": partial(studies_figure, HEADLINE, "alone", "scratchpad", "composer"),
    "direct": partial(studies_figure, FAMILIES, "alone"),
    "arms": partial(studies_figure, FAMILIES, "alone", "mixed", "aux-heads", "scratchpad"),
    "sizes": partial(studies_figure, SIZES, "alone", "composer"),
    "composer": composer_figure,
    "generalisation": generalisation_figure,
    # The budgets of the discrete learners would take half of the axis.
    "every-run": lambda: curves_figure(list(FAMILIES), NETWORKS),
    "renaming": lambda: curves_figure(["pen-renaming"], "task == 'pen'"),
    "depth": depth_figure,
    "recurrent": guide_figure,
    "pen-stall-mixed": lambda: explanation_of("pen-stall-mixed").figure(),
    "hss-longer": lambda: complab.figure(analysis_of("hss-longer"), "sizes"),
    "scan": scan_figure,
}
