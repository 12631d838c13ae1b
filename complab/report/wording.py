"""An analysis in words: its headline, sentences, warnings and numbers. Our own words are all ASCII."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable

from complab.columns import COMPOSED
from complab.inputs.fields import format_count
from complab.stats.estimates import (
    CONCLUSIVE_FROM,
    Analysis,
    Axes,
    Estimate,
    Generalisation,
    Requirement,
    Verdict,
)

_NAMED_IN_HEADLINE = 4
_LEANS_FROM = 0.6
"""Below this probability, naming the most probable hypothesis would only mislead."""


def claim(hypothesis: str, constant: float) -> str:
    """What the composed task needs under a hypothesis."""
    return {
        "H1": f"at most {format_count(constant)} samples",
        "H2": "fewer samples than its hardest sub-task",
        "H3": "more samples than its hardest sub-task but fewer than all its sub-tasks together",
        "H4": "more samples than all its sub-tasks together",
    }[hypothesis]


def _leans(verdict: Verdict) -> bool:
    """Whether the most probable hypothesis is worth naming."""
    # Beyond a bound the odds are the prior's, which favours H2 the more sub-tasks there are.
    informed = not verdict.ratio_to_sum.is_open
    return verdict.conclusive or (informed and verdict.probabilities[verdict.hypothesis] >= _LEANS_FROM)


def verdict_text(verdict: Verdict) -> str:
    return verdict.hypothesis if verdict.conclusive else f"{verdict.hypothesis}?" if _leans(verdict) else "?"


def headline(analysis: Analysis) -> str:
    """The verdicts or N* in brief, with their step budget and any test problems that were trained on."""
    leaked = [part for part in analysis.requirements if part.overlap > 0]
    finding = (
        _finding(analysis) if analysis.test is None else f"Test set {analysis.test}: {_finding(analysis)}"
    )
    if finished := [part for part in analysis.requirements if part.runs]:
        finding += f" {step_budget_sentence(finished)}"
    if not leaked:
        return finding
    share = f"{100 * max(part.overlap for part in leaked):.3g}%"
    curves = f"{leaked[0].task} ({leaked[0].arm})" if len(leaked) == 1 else f"{len(leaked)} curves"
    return f"{finding} Up to {share} of the test problems of {curves} were trained on."


def step_budget_sentence(parts: Iterable[Requirement]) -> str:
    """The curves' step budget. Where they differ, each is followed by the arms or tasks that have it."""
    groups: dict[int | None, list[Requirement]] = {}
    for part in parts:
        groups.setdefault(part.max_steps, []).append(part)
    if len(groups) <= 1:
        return f"Runs are judged {within_text(groups)}." if groups else ""
    for attribute in ("arm", "task", "family"):
        names = {limit: sorted({getattr(part, attribute) for part in own}) for limit, own in groups.items()}
        every = [name for some in names.values() for name in some]
        lists = {limit: ", ".join(own) for limit, own in names.items()}
        is_short = len(groups) <= _NAMED_IN_HEADLINE and max(map(len, lists.values())) <= 40
        if len(set(every)) == len(every) and is_short:
            text = " or ".join(f"{within_text([limit])} ({own})" for limit, own in lists.items())
            return f"Runs are judged {text}."
    usual, *others = sorted(groups, key=lambda limit: -len(groups[limit]))
    names = {limit: sorted({f"{part.task} ({part.arm})" for part in own}) for limit, own in groups.items()}
    exceptions = [name for limit in others for name in names[limit]]
    if len(exceptions) <= _NAMED_IN_HEADLINE and len({*exceptions} - {*names[usual]}) == len(exceptions):
        text = " and ".join(f"{shorten(', '.join(names[t]), 80)} {within_text([t])}" for t in others)
        return f"Runs are judged {within_text([usual])}, but those of {text}."
    return f"Runs are judged {within_text(groups)}, depending on the curve."


def step_trends(analysis: Analysis) -> list[tuple[str, str]]:
    """A (place, sentences) for each composed task whose N* is known under a lower step cap."""
    earlier = {id(verdict.composed): _earlier_sentence(verdict) for verdict in analysis.verdicts}
    return [
        (
            place_text(part.family, part.arm, axes_text(part.axes)),
            f"{_trend_sentence(part)} {earlier.get(id(part), '')}".strip(),
        )
        for part in analysis.requirements
        if part.role == COMPOSED and part.max_steps in part.by_steps
    ]


def _earlier_sentence(verdict: Verdict) -> str:
    listed = " and ".join(
        f"{verdict_text(each) if _leans(each) else 'open'} at {each.max_steps:,}" for each in verdict.earlier
    )
    return f"With fewer steps the verdict is {listed}." if listed else ""


def _trend_sentence(part: Requirement) -> str:
    before, now = (
        f"{value_text(need, format_count)} within {cap:,} steps"
        for cap, need in [*part.by_steps.items()][-2:]
    )
    opening = {
        True: "N* is still falling with more steps",
        False: "N* has levelled off, as far as these budgets show",
        None: "These runs cannot show whether N* is still falling",
    }[part.falling]
    return f"{opening}: it is {before}, and {now}."


def _finding(analysis: Analysis) -> str:
    verdicts = analysis.verdicts
    if not verdicts:
        if not any(requirement.runs for requirement in analysis.requirements):
            return "No verdict: no run has finished."
        if all(part.role == COMPOSED for part in analysis.requirements):
            return _needs([part for part in analysis.requirements if part.runs], analysis.target)
        return "No verdict: it takes finished runs of both a composed task and its sub-tasks."
    conclusive = Counter(verdict.hypothesis for verdict in verdicts if verdict.conclusive)
    counts = conclusive or Counter(verdict.hypothesis for verdict in verdicts if _leans(verdict))
    if not counts:
        return "These runs cannot tell the hypotheses apart. See the warnings; add budgets, seeds or steps."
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


def _needs(parts: list[Requirement], target: float) -> str:
    """The headline where no task has sub-tasks."""
    tasks = {(part.family, part.task) for part in parts}
    subject, goal = parts[0].task if len(tasks) == 1 else "", f"a test accuracy of {target:g}"
    if len(parts) == 1:
        return (
            f"{subject} needs {_samples_text(parts[0])} samples{_interval_aside(parts[0])} to reach {goal}."
        )
    if len(parts) <= _NAMED_IN_HEADLINE:
        places = [place_text("" if subject else part.task, part.arm, axes_text(part.axes)) for part in parts]
        cases = ", ".join(f"{_samples_text(part)} ({at})" for part, at in zip(parts, places, strict=True))
        return f"Samples {f'that {subject} needs' if subject else 'needed'} to reach {goal}: {cases}."
    measured = [part.samples for part in parts if part.samples is not None]
    if not measured:
        return f"In all {len(parts)} cases the runs give only a bound on the samples needed to reach {goal}."
    span = " to ".join(dict.fromkeys(map(format_count, (min(measured), max(measured)))))
    if len(measured) == len(parts):
        return f"Over {len(parts)} cases it takes {span} samples to reach {goal}."
    return (
        f"In {len(measured)} of {len(parts)} cases it takes {span} samples to reach {goal}. "
        "For the rest the runs give only a bound."
    )


def sentences(analysis: Analysis) -> list[tuple[str, str]]:
    """A (place, sentence) for each verdict, each curve of a family without sub-tasks, and each named set."""
    with_subtasks = {part.family for part in analysis.requirements if part.role != COMPOSED}
    found = [(each.composed, _verdict_sentence(each, analysis.constant)) for each in analysis.verdicts]
    found += [
        (part, _requirement_sentence(part))
        for part in analysis.requirements
        if part.runs and part.family not in with_subtasks
    ]
    found += [
        (each.named, _generalisation_sentence(each))
        for each in analysis.generalisations
        if each.named.role == COMPOSED
    ]
    return [(place_text(part.family, part.arm, axes_text(part.axes)), text) for part, text in found]


def _requirement_sentence(part: Requirement) -> str:
    """The N* and accuracy of a curve that has runs and no verdict."""
    largest = max(part.budgets)
    return (
        f"N* is {_need_text(part)}. With {format_count(largest)} samples, the most "
        f"tried, the median test accuracy is {share_text(part.accuracy_at(largest))}."
    )


def _generalisation_sentence(found: Generalisation) -> str:
    """A generalisation with its numbers, to follow the name of its family and arm."""
    part, budget = found.named, max(found.named.budgets)
    if found.outcome == "generalises":
        return f"{part.task} generalises to {found.test}: its N* there is {_need_text(part)}."
    usual, named = share_text(found.usual.accuracy_at(budget)), share_text(part.accuracy_at(budget))
    outcome = {
        "not learned": "is not learned",
        "does not generalise": f"is learned, but does not generalise to {found.test}",
        "undecided": f"may or may not generalise to {found.test}, since its runs ended too soon to tell",
    }[found.outcome]
    return (
        f"{part.task} {outcome}. With {format_count(budget)} samples, the most tried, it scores {usual} on "
        f"the usual test set and {named} on {found.test}."
    )


def _samples_text(requirement: Requirement) -> str:
    return value_text(requirement.estimate, format_count) if requirement.runs else "no runs"


def _need_text(part: Requirement) -> str:
    text = f"{_samples_text(part)}{_interval_aside(part)} {within_text([part.max_steps])}"
    if part.total and part.other_samples:
        text += f", or {value_text(part.total, format_count)} with the other samples that it trains on"
    return text


def _interval_aside(part: Requirement) -> str:
    return f" (95% interval {range_text(part.estimate, format_count)})" if part.samples is not None else ""


def _verdict_sentence(verdict: Verdict, constant: float) -> str:
    """One verdict with its numbers, to follow the name of its family and arm."""
    composed = verdict.composed
    finding = f"needs {claim(verdict.hypothesis, constant)}"
    odds = f"{verdict.hypothesis}, probability {probability_text(verdict.probabilities[verdict.hypothesis])}"
    reading = (
        f"It {finding} ({odds})."
        if verdict.conclusive
        else f"Not conclusive, but it most likely {finding} ({odds})."
        if _leans(verdict)
        else "These runs cannot tell the hypotheses apart."
    )
    return f"N* of {composed.task} is {_need_text(composed)}. {reading}"


def warnings_by_place(analysis: Analysis) -> list[tuple[str, str]]:
    """Each warning once, as (place, text), under the shortest name of what it is about.

    The place is empty for the table as a whole. Arms with the same warning share a line.
    """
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


# Numbers


def steps_text(limits: Iterable[int | None]) -> str:
    """Step budgets for a table's cell."""
    distinct = list(dict.fromkeys(limits))
    if len(distinct) > 2:
        known = [limit for limit in distinct if limit]
        return f"{min(known):,} to {max(known):,}" + ", as trained" * (None in distinct)
    return " / ".join(f"{limit:,}" if limit else "as trained" for limit in distinct)


def within_text(limits: Collection[int | None]) -> str:
    """Step budgets as a phrase."""
    known = sorted(limit for limit in limits if limit)
    phrases = [f"within {steps_text(known).replace('/', 'or')} steps"] if known else []
    return " or ".join(phrases + ["as trained"] * (None in limits))


def share_text(share: float) -> str:
    """Three decimals that never round to all or none."""
    return f"{min(max(share, 0.001), 0.999) if 0 < share < 1 else share:.3f}"


def number_text(number: float) -> str:
    """A ratio or a slope: two significant digits, and whole numbers from ten."""
    if abs(number) < 1e-12:  # a flat slope's rounding error
        return "0"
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
    if estimate.value is None or estimate.low is None:
        return ""
    if estimate.high is None:
        return f"over {spell(estimate.low)}"
    return f"{spell(estimate.low)} to {spell(estimate.high)}"


def estimate_text(estimate: Estimate, spell: Callable[[float], str] = number_text) -> str:
    value, interval = value_text(estimate, spell), range_text(estimate, spell)
    return f"{value} ({interval})" if interval else value


def probability_text(probability: float) -> str:
    """Two decimals that never round to certainty, nor up to the mark of a conclusive verdict."""
    if probability < 0.005:
        return "<0.01"
    if probability >= 0.995:
        return ">0.99"
    return f"{min(probability, CONCLUSIVE_FROM - 0.01) if probability < CONCLUSIVE_FROM else probability:.2f}"


# Names


def axes_text(axes: Axes) -> str:
    return ", ".join(f"{name}={value}" for name, value in axes.items())


def place_text(*parts: str) -> str:
    return ", ".join(part for part in parts if part)


def run_text(arm: str, budget: int, seed: int) -> str:
    return f"{arm}, budget {budget}, seed {seed}"


def task_text(family: str, task: str, axes: Axes) -> str:
    return place_text(family if family != task else "", task, axes_text(axes))


def shorten(text: str, limit: int) -> str:
    """The text, cut in the middle, since related names tend to differ at their ends."""
    return text if len(text) <= limit else f"{text[: limit // 2]}\u2026{text[-((limit - 1) // 2) :]}"
