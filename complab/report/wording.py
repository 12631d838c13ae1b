"""Findings in words, shared by the terminal, the page and the tables. Our own words are all ASCII."""

from collections import Counter
from collections.abc import Callable

from complab.counts import format_count
from complab.stats.estimates import CONCLUSIVE_FROM, Analysis, Axes, Estimate, Requirement, Verdict


def claim(hypothesis: str, constant: float) -> str:
    """What the composed task needs under a hypothesis."""
    return {
        "H1": f"at most {format_count(constant)} samples",
        "H2": "fewer samples than its hardest sub-task",
        "H3": "more samples than its hardest sub-task but fewer than all its sub-tasks together",
        "H4": "more samples than all its sub-tasks together",
    }[hypothesis]


def headline(analysis: Analysis) -> str:
    """The whole analysis in one sentence."""
    verdicts = analysis.verdicts
    if not verdicts:
        if not any(requirement.runs for requirement in analysis.requirements):
            return "No verdict: no run has finished."
        return "No verdict: it takes finished runs of both a composed task and its sub-tasks."
    conclusive = Counter(verdict.hypothesis for verdict in verdicts if verdict.conclusive)
    counts = conclusive or Counter(verdict.hypothesis for verdict in verdicts)
    hypothesis, count = counts.most_common(1)[0]
    needs = f"needs {claim(hypothesis, analysis.constant)} ({hypothesis})"
    if len(verdicts) == 1:
        return (
            f"The composed task {needs}." if conclusive else f"Not conclusive: the task most likely {needs}."
        )
    share = f"all {count} cases" if count == len(verdicts) else f"{count} of {len(verdicts)} cases"
    share = "both cases" if count == len(verdicts) == 2 else share
    if not conclusive:
        return f"No verdict is conclusive. In {share} the composed task most likely {needs}."
    others = [f"{name} in {number}" for name, number in sorted(conclusive.items()) if name != hypothesis]
    sentence = f"In {share} the composed task {needs}."
    if others:
        sentence += f" The verdict is {', '.join(others)}."
    if undecided := len(verdicts) - conclusive.total():
        sentence += f" {'One case is' if undecided == 1 else f'{undecided} cases are'} not conclusive."
    return sentence


def verdict_sentence(verdict: Verdict, constant: float) -> str:
    """One verdict with its numbers, to follow the name of its family and arm."""
    composed = verdict.composed
    interval = f" (95% interval {interval_text(composed)})" if composed.samples is not None else ""
    finding = f"needs {claim(verdict.hypothesis, constant)}"
    odds = f"{verdict.hypothesis}, probability {probability_text(verdict.probabilities[verdict.hypothesis])}"
    reading = (
        f"It {finding} ({odds})."
        if verdict.conclusive
        else f"Not conclusive, but it most likely {finding} ({odds})."
    )
    return f"N* of {composed.task} is {samples_text(composed)}{interval}. {reading}"


def samples_text(requirement: Requirement) -> str:
    if not requirement.runs:
        return "no runs"
    return value_text(Estimate(requirement.samples, requirement.low, requirement.high), format_count)


def interval_text(requirement: Requirement) -> str:
    return range_text(Estimate(requirement.samples, requirement.low, requirement.high), format_count)


def number_text(number: float) -> str:
    """A ratio or a slope: two significant digits, and whole numbers from ten."""
    if abs(number) >= 1000:
        return ("-" if number < 0 else "") + format_count(abs(number))
    return f"{number:.0f}" if abs(number) >= 9.95 else f"{number:#.2g}"


def value_text(estimate: Estimate, spell: Callable[[float], str] = number_text) -> str:
    if estimate.value is not None:
        return spell(estimate.value)
    if estimate.low is not None and estimate.high is not None:
        return f"{spell(estimate.low)} to {spell(estimate.high)}"
    if estimate.low is not None:
        return f"over {spell(estimate.low)}"
    return "unknown" if estimate.high is None else f"at most {spell(estimate.high)}"


def range_text(estimate: Estimate, spell: Callable[[float], str] = number_text) -> str:
    if estimate.value is None or estimate.low is None or estimate.high is None:
        return ""
    return f"{spell(estimate.low)} to {spell(estimate.high)}"


def estimate_text(estimate: Estimate) -> str:
    interval = range_text(estimate)
    return f"{value_text(estimate)} ({interval})" if interval else value_text(estimate)


def probability_text(probability: float | None) -> str:
    """Two decimals that never round to certainty, nor up to the mark of a conclusive verdict."""
    if probability is None:
        return ""
    if probability < 0.005:
        return "<0.01"
    if probability >= 0.995:
        return ">0.99"
    return f"{min(probability, CONCLUSIVE_FROM - 0.01) if probability < CONCLUSIVE_FROM else probability:.2f}"


def axes_text(axes: Axes) -> str:
    return ", ".join(f"{name}={value}" for name, value in axes.items())


def place_text(*parts: str) -> str:
    return ", ".join(part for part in parts if part)


def warnings_by_place(analysis: Analysis) -> list[tuple[str, str]]:
    """Every warning once, with what it is about. The place is empty for the table as a whole."""
    arms: dict[tuple[str, str, str], list[str]] = {}
    for verdict in analysis.verdicts:
        inherited = {warning for part in (verdict.composed, *verdict.subtasks) for warning in part.warnings}
        for warning in verdict.warnings:
            if warning not in inherited:
                arms.setdefault((verdict.family, axes_text(verdict.axes), warning), []).append(verdict.arm)
    found = [("", warning) for warning in analysis.warnings]
    for (family, setting, warning), names in arms.items():
        found.append((f"{place_text(family, setting)} ({', '.join(names)})", warning))
    # The rest name their own task and arm.
    found += [(part.family, warning) for part in analysis.requirements for warning in part.warnings]
    for fit in analysis.scalings:
        found += [(place_text(fit.family, axes_text(fit.axes)), warning) for warning in fit.warnings]
    return list(dict.fromkeys(found))
