"""The warnings of an analysis as a list to read: each once, under the shortest name of what it is about."""

from collections import Counter

from complab.report.wording import axes_text, place_text
from complab.stats.estimates import Analysis


def warnings_by_place(analysis: Analysis) -> list[tuple[str, str]]:
    """The place is empty for the table as a whole. Arms with the same warning share a line."""
    families = Counter(task for _, task in {(part.family, part.task) for part in analysis.requirements})
    groups: dict[tuple[str, str, str], list[str]] = {}

    def name(family: str, task: str) -> str:
        return task if families[task] == 1 or family == task else f"{family}/{task}"

    for verdict in analysis.verdicts:
        inherited = {warning for part in (verdict.composed, *verdict.subtasks) for warning in part.warnings}
        for warning in verdict.warnings:
            if warning not in inherited:
                groups.setdefault((verdict.family, axes_text(verdict.axes), warning), []).append(verdict.arm)
    for part in analysis.requirements:
        setting = axes_text(part.axes)
        for warning in part.warnings:
            text = warning.removeprefix(f"{part.task} ({place_text(part.arm, setting)}): ")
            groups.setdefault((name(part.family, part.task), setting, text), []).append(part.arm)
    for fit in analysis.scalings:
        for warning in fit.warnings:
            text = warning.removeprefix(f"{fit.task} ({fit.arm}) over {fit.axis}: ")
            subject = f"{name(fit.family, fit.task)} over {fit.axis}"
            groups.setdefault((subject, axes_text(fit.axes), text), []).append(fit.arm)
    found = [("", warning) for warning in dict.fromkeys(analysis.warnings)]
    return found + [
        (f"{place_text(subject, setting)} ({', '.join(arms)})", text)
        for (subject, setting, text), arms in groups.items()
    ]
