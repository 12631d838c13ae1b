"""The longest context that a trace needs, in `key` tokens, with and without PENCIL's reduction.

    python benchmarks/contexts.py

Prints a Markdown table and writes benchmarks/results/contexts.csv. A context includes the prompt and the end
mark, and a reduced one is measured at its peak, with the `[RETURN]` that is about to shorten it.
"""

import argparse
import csv
import re
from pathlib import Path

import numpy as np

from complab.tasks.base import Task
from complab.tasks.registry import TASKS, sized
from complab.tasks.steps import CALL, MARKERS, RETURN, SEP, reduce, trace_parts

CASES = [
    *((name, "variables", size) for name in ("sat", "qbf") for size in range(3, 11)),
    *(("puzzle", "houses", size) for size in (3, 4, 5)),
]
TABLE = Path(__file__).parent / "results" / "contexts.csv"


def context_lengths(task: Task, body: str, answer: str) -> tuple[int, int]:
    """One problem's longest context: without reduction, and with it."""
    cut = re.compile(task.piece_pattern).findall
    prompt = len(cut(body)) + 2  # the tag and the cue are a token each
    parts = trace_parts(task.steps(body), answer)
    trace = [token for part in parts for token in ([part] if part in MARKERS else cut(part))]
    context: list[str] = []
    peak = 0
    for token in trace:
        context.append(token)
        if token == RETURN:
            peak = max(peak, len(context))
            reduce(context, CALL, SEP)
    return prompt + len(trace) + 1, prompt + max(peak, len(context) + 1)


def measure(name: str, field: str, size: int, count: int) -> dict[str, str | int | float]:
    task = sized(TASKS[name], "paper", {field: size})
    samples = zip(*task.draw(np.random.default_rng([0, size]), count), strict=True)
    full, reduced = np.array([context_lengths(task, *sample) for sample in samples]).T
    return {
        "task": name,
        "size": size,
        "problems": count,
        "mean_full": round(full.mean()),
        "mean_reduced": round(reduced.mean()),
        "longest_full": int(full.max()),
        "longest_reduced": int(reduced.max()),
        "shrinks_by": round(float(full.max() / reduced.max()), 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--problems", type=int, default=1000, help="problems of each size")
    parser.add_argument("--out", type=Path, default=TABLE, help="where the CSV goes")
    options = parser.parse_args()
    print("| Task | Size | Mean, full | Mean, reduced | Longest, full | Longest, reduced | Shrinks by |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    rows = []
    for case in CASES:
        rows.append(row := measure(*case, options.problems))
        print(
            "| `{task}` | {size} | {mean_full:,} | {mean_reduced:,} | {longest_full:,} | "
            "{longest_reduced:,} | {shrinks_by}x |".format(**row),
            flush=True,
        )
    with options.out.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


if __name__ == "__main__":
    main()
