"""Pairs each composed curve of a family with its sub-task curves, and judges it."""

from collections.abc import Iterable, Iterator, Sequence

from complab.inputs.counts import format_count
from complab.stats.cautions import advice_on_steps
from complab.stats.curves import CurveRuns
from complab.stats.estimates import CONCLUSIVE_FROM, Regions, Requirement, Verdict
from complab.stats.hypotheses import left_open, most_probable, probabilities
from complab.stats.ratios import ratio
from complab.stats.requirements import FittedCurve
from complab.stats.runs import GAVE_UP, STOPPED_EARLY, Ending
from complab.tables.columns import BASELINE_ARM, COMPOSED
from complab.tasks.registry import FAMILIES, builtin_roles

USUAL_TARGETS = (0.90, 0.95, 0.99)
SETTLED_FROM = 0.95
"""Stricter than a conclusive verdict: a search looks after every run, so it gets many chances to be lucky."""
FEWEST_TO_SETTLE = 6


def judge_family(
    curves: list[CurveRuns], fits: dict[CurveRuns, FittedCurve], target: float, constant: float
) -> tuple[list[Verdict], list[str]]:
    """The verdicts of one family, and the reason for each one that cannot be given."""
    family = curves[0].family
    wholes = [curve for curve in curves if curve.role == COMPOSED]
    subtasks = [curve for curve in curves if curve.role != COMPOSED]
    if not subtasks and _stands_alone(wholes[0]):
        return [], []
    if not wholes or not subtasks:
        return [], [f"Family {family} has no verdict: it has no {'sub-task' if wholes else 'composed'} rows."]
    verdicts, warnings = [], []
    for whole in wholes:
        parts = _parts_for(whole, subtasks)
        if obstacle := _obstacle(whole, parts):
            of_family = "" if family == whole.task else f" of family {family}"
            warnings.append(f"No verdict for {whole.label}{of_family}: {obstacle}.")
            continue
        left_out = _left_out(family, [whole.task, *parts], (curve.task for curve in subtasks))
        part_fits = [fits[part] for part in parts.values() if part]
        verdicts.append(_judge(fits[whole], part_fits, left_out, target, constant))
    return verdicts, warnings


def is_settled(
    whole: CurveRuns, parts: Sequence[CurveRuns], subtasks: Iterable[str], target: float, constant: float
) -> bool:
    """Whether a search may stop for its verdict. If so, the analysis of these runs is conclusive.

    `subtasks` names those that the family has in any arm.
    """
    if not parts or any(len(curve.runs) < FEWEST_TO_SETTLE for curve in (whole, *parts)):
        return False
    shares = probabilities(whole.posterior(target), [part.posterior(target) for part in parts], constant)
    hypothesis = most_probable(shares)
    left_out = _left_out(whole.family, [curve.task for curve in (whole, *parts)], subtasks)
    return shares[hypothesis] >= SETTLED_FROM and not (
        _needs_all_subtasks(hypothesis, left_out) or _undoing(whole, parts, hypothesis, target, constant)
    )


def _left_out(family: str, judged: Iterable[str], subtasks: Iterable[str]) -> list[str]:
    """The sub-tasks that a verdict lacks: those of other arms, and for a built-in family those of no arm."""
    present, named = ({task.lower() for task in tasks} for tasks in (judged, subtasks))
    builtin = {task for task, (its_family, _) in builtin_roles().items() if its_family == family}
    return sorted((builtin if present | named <= builtin else named) - present)


def _needs_all_subtasks(hypothesis: str, left_out: list[str]) -> bool:
    """Another sub-task can only raise the largest N* and the sum, which leaves H1 and H2 standing."""
    return bool(left_out) and hypothesis in ("H3", "H4")


def _stands_alone(whole: CurveRuns) -> bool:
    """Whether the family is meant to have no sub-tasks. One of a user's own shows it by its task's name."""
    if builtin := FAMILIES.get(whole.family):
        return not builtin.subtasks
    return whole.family == whole.task


def _parts_for(whole: CurveRuns, subtasks: list[CurveRuns]) -> dict[str, CurveRuns | None]:
    """By sub-task: the curve of the same arm, else the baseline's; then the one that names most axes."""
    usable = [curve for curve in subtasks if curve.arm in (whole.arm, BASELINE_ARM)]
    return {
        task: max(
            (curve for curve in usable if curve.task == task and curve.holds_for(whole.axes)),
            key=lambda curve: (curve.arm == whole.arm, len(curve.axes)),
            default=None,
        )
        for task in sorted({curve.task for curve in usable})
    }


def _obstacle(whole: CurveRuns, parts: dict[str, CurveRuns | None]) -> str | None:
    if not whole.runs:
        return "none of its runs has finished"
    if not parts:
        return f"there are no sub-task rows in its arm or in '{BASELINE_ARM}'"
    # Leaving a sub-task out would shrink the sum, and tilt the verdict towards H4.
    for task, part in parts.items():
        if part is None:
            return f"sub-task {task} has no rows for these axis values"
        if not part.runs:
            return f"no run of sub-task {part.label} has finished"
    return None


def _judge(
    whole: FittedCurve, parts: list[FittedCurve], left_out: list[str], target: float, constant: float
) -> Verdict:
    posteriors = [part.posterior for part in parts]
    shares = probabilities(whole.posterior, posteriors, constant)
    hypothesis = most_probable(shares)
    warnings = [*_bound_warnings(whole, parts, constant), *_target_warnings(whole, parts, target, constant)]
    conclusive = shares[hypothesis] >= CONCLUSIVE_FROM
    doubts = []
    if conclusive and (
        reason := _undoing(whole.curve, [part.curve for part in parts], hypothesis, target, constant)
    ):
        doubts.append(f"{hypothesis} is not conclusive: {reason}")
    if _needs_all_subtasks(hypothesis, left_out):
        doubts.append(
            f"{hypothesis} is not conclusive: the sum lacks the sub-tasks {', '.join(left_out)}. Run them in "
            f"this arm or in '{BASELINE_ARM}'."
        )
    elif left_out:
        warnings.append(f"Sub-tasks without rows for this arm are left out: {', '.join(left_out)}.")
    return Verdict(
        family=whole.curve.family,
        arm=whole.curve.arm,
        axes=whole.curve.axes,
        hypothesis=hypothesis,
        conclusive=conclusive and not doubts,
        probabilities=shares,
        composed=whole.requirement,
        subtasks=tuple(part.requirement for part in parts),
        regions=_regions([part.requirement for part in parts], constant),
        ratio_to_sum=ratio(whole.posterior, posteriors),
        warnings=(
            *doubts,
            *warnings,
            *(text for fit in (whole, *parts) for text in fit.requirement.warnings),
        ),
    )


def _undoing(
    whole: CurveRuns, parts: Sequence[CurveRuns], hypothesis: str, target: float, constant: float
) -> str | None:
    """Why the verdict fails if doubtful runs end well on one side of it and badly on the other."""

    def rival(*readings: tuple[Ending, Ending]) -> str | None:
        for of_whole, of_parts in readings:
            posteriors = [part.posterior(target, of_parts) for part in parts]
            shares = probabilities(whole.posterior(target, of_whole), posteriors, constant)
            if shares.pop(hypothesis) < CONCLUSIVE_FROM:
                return most_probable(shares)
        return None

    if other := rival(("badly", "as measured"), ("as measured", "badly")):
        return (
            f"it could be {other} without the test problems that were trained on, or with the runs that are "
            "still training."
        )
    if other := rival(("badly", "well"), ("well", "badly")):
        advice = advice_on_steps([whole, *parts], target)
        doubt = f"it could be {other} if the runs that were cut short went on to reach the target."
        return f"{doubt} {advice}".strip()
    return None


def _regions(parts: list[Requirement], constant: float) -> Regions:
    needs = [part.samples or part.low or part.high or 0 for part in parts]
    from_bounds = any(part.censored for part in parts)
    return Regions(constant, max(constant, *needs), max(constant, sum(needs)), from_bounds)


def _bound_warnings(whole: FittedCurve, parts: list[FittedCurve], constant: float) -> Iterator[str]:
    for part in parts:
        if part.posterior.beyond == "above":
            yield (
                f"Sub-task {part.curve.label} was not learned at any budget up to "
                f"{format_count(part.posterior.largest)}. The hypotheses assume that each sub-task can be."
            )
    if span := left_open(whole.posterior, [part.posterior for part in parts], constant):
        advice = ", ".join(
            f"{fit.curve.task} above {format_count(fit.posterior.largest)}"
            if fit.posterior.beyond == "above"
            else f"{fit.curve.task} below {format_count(fit.posterior.smallest)}"
            for fit in (whole, *parts)
            if fit.posterior.beyond == "above" or (fit.posterior.beyond and fit.posterior.smallest > 1)
        )
        yield (
            f"The bounds allow anything from {span[0]} to {span[1]}, so these probabilities lean on the "
            f"prior.{f' Test {advice}.' if advice else ''}"
        )
    elif bounded := [part.curve.task for part in parts if part.requirement.censored == "below"]:
        yield (
            f"N* is only an upper bound for {', '.join(bounded)}, so the sum over sub-tasks may be smaller "
            "than shown."
        )


def _target_warnings(
    whole: FittedCurve, parts: list[FittedCurve], target: float, constant: float
) -> Iterator[str]:
    curves = [part.curve for part in parts]
    found = {}
    for level in sorted({*USUAL_TARGETS, target}):
        shares = probabilities(
            whole.curve.posterior(level), [curve.posterior(level) for curve in curves], constant
        )
        found[level] = most_probable(shares), max(shares.values())

    if len({best for best, _ in found.values()}) == 1:
        return
    readings = {}
    for level, (best, share) in found.items():
        doubtful = share < CONCLUSIVE_FROM or _undoing(whole.curve, curves, best, level, constant)
        reasons = {run.cut_short(level) for curve in (whole.curve, *curves) for run in curve.runs}
        # Runs that stopped by another target would make any verdict seem to depend on the target.
        if not (doubtful and reasons & {STOPPED_EARLY, GAVE_UP}):
            readings[f"{best}{' (inconclusive)' if doubtful else ''} at {level:g}"] = best
    if len(set(readings.values())) > 1:
        yield f"The verdict changes with the target accuracy: {', '.join(readings)}."
