"""Which curves belong together: one panel for each family and axis point."""

from collections.abc import Collection
from dataclasses import dataclass, field

from complab.errors import InputError, suggest
from complab.report.wording import axes_text, place_text
from complab.stats.estimates import Analysis, Requirement, Verdict
from complab.tables.columns import BASELINE_ARM, COMPOSED


@dataclass
class Panel:
    title: str
    composed: list[Requirement] = field(default_factory=list)
    subtasks: list[Requirement] = field(default_factory=list)
    verdicts: list[Verdict] = field(default_factory=list)
    """The baseline's first."""


def chosen_families(analysis: Analysis, families: Collection[str] | None) -> set[str]:
    known = dict.fromkeys(part.family for part in analysis.requirements)
    chosen = set(known if families is None else [families] if isinstance(families, str) else families)
    for family in chosen - set(known):
        raise InputError(f"There is no family {family!r} in the table. {suggest(family, known)}")
    return chosen


def group_panels(analysis: Analysis, families: Collection[str] | None) -> list[Panel]:
    """Panels for every curve that has a finished run."""
    chosen = chosen_families(analysis, families)
    parts = [part for part in analysis.requirements if part.runs and part.family in chosen]
    panels: dict[tuple[str, str], Panel] = {}

    def panel_of(part: Requirement) -> Panel:
        key = (part.family, axes_text(part.axes))
        return panels.setdefault(key, Panel(place_text(*key)))

    for part in parts:
        if part.role == COMPOSED:
            panel_of(part).composed.append(part)
    # A sub-task that an axis does not touch serves several panels.
    placed = set()
    for verdict in sorted(analysis.verdicts, key=lambda verdict: verdict.arm != BASELINE_ARM):
        if verdict.family in chosen and verdict.composed.runs:
            panel = panel_of(verdict.composed)
            panel.verdicts.append(verdict)
            present = {_identity(part) for part in panel.subtasks}
            panel.subtasks += [
                part for part in verdict.subtasks if part.runs and _identity(part) not in present
            ]
            placed |= {_identity(part) for part in verdict.subtasks}
    for part in parts:
        if part.role != COMPOSED and _identity(part) not in placed:
            panel_of(part).subtasks.append(part)
    return sorted(panels.values(), key=lambda panel: (panel.composed + panel.subtasks)[0].family)


def subtask_name(part: Requirement) -> str:
    return part.task if part.arm == BASELINE_ARM else f"{part.task} ({part.arm})"


def ends(part: Requirement) -> list[float]:
    return [end for end in (part.low, part.samples, part.high) if end is not None]


def anchor(part: Requirement) -> float:
    """The estimate, or else the bound."""
    return part.samples if part.samples is not None else ends(part)[0]


def _identity(part: Requirement) -> tuple[str, ...]:
    return part.family, part.task, part.arm, axes_text(part.axes)
