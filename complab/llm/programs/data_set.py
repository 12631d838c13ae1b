"""The files of a data set: its rows, an experiment that trains on them, and what was skipped."""

import json
import os
import platform
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any

from complab.errors import InputError
from complab.inputs.tabular import MAX_MEGABYTES, MAX_ROWS
from complab.llm.programs.selection import Kept, Selection, Tally
from complab.storage.outputs import replace_outputs
from complab.tasks.hashing import SPLITS, Split

FORMAT_VERSION = 1
PROGRAMS, LINES, EXPERIMENT, SUMMARY = FILES = (
    "programs.jsonl",
    "lines.jsonl",
    "experiment.yaml",
    "summary.json",
)

_FRAME_TOKENS = 32
"""More than the tag, the cue and the markers add to a sample."""

Row = dict[str, Any]


def check_folder(out: Path) -> None:
    for name in FILES:
        if os.path.lexists(out / name):
            raise InputError(
                f"{out / name}: exists already. Choose another `--out`, or move away {', '.join(FILES)}."
            )


def write_data_set(selection: Selection, out: Path) -> dict[str, Any]:
    """Returns the summary, which is written last."""
    rows = {PROGRAMS: _program_rows(selection.kept), LINES: _line_rows(selection.kept)}
    texts, counts, warnings = {}, {}, []
    for name, found in rows.items():
        texts[name] = text = "".join(
            f"{json.dumps({**row, 'format_version': FORMAT_VERSION})}\n" for row in found
        )
        counts[name] = {split: sum(row["split"] == split for row in found) for split in SPLITS}
        if len(text) > MAX_MEGABYTES * 2**20 or len(found) > MAX_ROWS:
            warnings.append(
                f"{name} is over the {MAX_MEGABYTES} MB or {MAX_ROWS:,} rows that `complab run` reads. "
                "Give fewer programs, or lower `--max-length`."
            )
    if empty := [split for split, count in counts[PROGRAMS].items() if not count]:
        warnings.append(f"no program is kept for the {empty[0]} split, so there is no {EXPERIMENT}.")
    else:
        longest = max(call.length for kept in selection.kept for call in kept.traced.calls)
        longest = max([longest, *(len(row["prompt"] + row["answer"]) for row in rows[LINES])])
        texts[EXPERIMENT] = _experiment(counts[PROGRAMS], longest)
    summary: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "python": platform.python_version(),
        "max_length": selection.max_length,
        "rows": counts,
        "warnings": warnings,
        **{
            str(origin): _account(tally, [kept for kept in selection.kept if kept.origin == origin])
            for origin, tally in selection.tallies.items()
        },
    }
    texts[SUMMARY] = json.dumps(summary, indent=2) + "\n"
    replace_outputs(out, {name: text.encode() for name, text in texts.items()})
    return summary


def _program_rows(programs: list[Kept]) -> list[Row]:
    return [
        {
            "prompt": call.prompt,
            "steps": call.steps,
            "answer": call.answer,
            "split": kept.problem.split,
            "group": kept.group,
            "task_id": kept.problem.id,
            "origin": kept.origin,
        }
        for kept in programs
        # Two asserts can make the same call.
        for call in {call.prompt: call for call in kept.traced.calls}.values()
    ]


def _line_rows(programs: list[Kept]) -> list[Row]:
    """A line that several programs share goes to the first, and held-out programs come first."""
    rows: dict[str, Row] = {}
    ambiguous = set()
    for kept in programs:
        for before, line, after in (line for call in kept.traced.calls for line in call.lines):
            prompt = f"state: {before}\nline: {line}"
            row = {"prompt": prompt, "answer": after, "split": kept.problem.split, "task_id": kept.problem.id}
            # A state does not show which of its names share one list.
            if rows.setdefault(prompt, row)["answer"] != after:
                ambiguous.add(prompt)
    return [row for prompt, row in rows.items() if prompt not in ambiguous]


def _account(tally: Tally, kept: list[Kept]) -> dict[str, Any]:
    return {
        "given": tally.given,
        "traced": tally.traced,
        "kept": {split: sum(one.problem.split == split for one in kept) for split in SPLITS},
        "reasons": dict(Counter(why.reason for _, why in tally.skipped).most_common()),
        "skipped": [
            {"task_id": number, **asdict(why)} for number, why in sorted(tally.skipped, key=lambda s: s[0])
        ],
    }


def _experiment(rows: dict[Split, int], longest: int) -> str:
    return f"""\
format_version: 1
name: real-programs
family:
  name: real-programs
  composed: {{program: {PROGRAMS}}}
budgets: {sorted({max(1, rows["train"] // share) for share in (16, 4, 1)})}
data: {{validation_size: {rows["validation"]}, test_size: {rows["test"]}}}
model: {{context: {longest + _FRAME_TOKENS}}}
arms:
  direct: {{}}
  scratchpad: {{format: scratchpad}}
"""
