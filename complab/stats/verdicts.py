"""Verdicts: which of H1-H4 holds for a composed task and its sub-tasks."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from complab.columns import BASELINE_ARM, COMPOSED
from complab.inputs.fields import format_count
from complab.stats.caveats import advice_on_steps
from complab.stats.curves import STOPPED_EARLY, Assumption, CurveRuns, lower_caps, posterior_after
from complab.stats.estimates import (
    CONCLUSIVE_FROM,
    HYPOTHESES,
    Floats,
    Regions,
    Requirement,
    Verdict,
)
from complab.stats.estimator import QUANTILES, Posterior, Reading
from complab.stats.ratios import ratio, sorted_quantiles, summed
from complab.stats.requirements import FittedCurve, fit_curve
from complab.tasks.registry import FAMILIES, builtin_roles

USUAL_TARGETS = (0.90, 0.95, 0.99)
SETTLED_FROM = 0.95
"""The probability at which a search stops. It exceeds CONCLUSIVE_FROM, as a search tests after each run."""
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
        verdict = _judge(fits[whole], part_fits, left_out, target, constant)
        earlier = _earlier_verdicts(whole, [fit.curve for fit in part_fits], left_out, target, constant)
        by_target = _target_warnings(fits[whole], part_fits, target, constant)
        inherited = (text for part in (verdict.composed, *verdict.subtasks) for text in part.warnings)
        all_warnings = (*verdict.warnings, *by_target, *inherited)
        verdicts.append(replace(verdict, warnings=all_warnings, earlier=tuple(earlier)))
    return verdicts, warnings


def _earlier_verdicts(
    whole: CurveRuns, parts: list[CurveRuns], left_out: list[str], target: float, constant: float
) -> Iterator[Verdict]:
    """The verdicts at the last two cycle ends before T, with the task and its parts under the same cap."""
    for cap in lower_caps([whole, *parts], whole.max_steps)[-2:] if whole.max_steps else ():
        capped = [lower for curve in (whole, *parts) if (lower := curve.within(cap))]
        if len(capped) > len(parts):
            whole_fit, *part_fits = (fit_curve(curve, target) for curve in capped)
            yield _judge(whole_fit, part_fits, left_out, target, constant)


def is_settled(
    whole: CurveRuns, parts: Sequence[CurveRuns], subtasks: Iterable[str], target: float, constant: float
) -> bool:
    """Whether a search may stop for its verdict. If so, the analysis of these runs is conclusive.

    `subtasks` names the family's sub-tasks in any arm.
    """
    if not parts or any(len(curve.runs) < FEWEST_TO_SETTLE for curve in (whole, *parts)):
        return False
    shares = probabilities(whole.posterior(target), [part.posterior(target) for part in parts], constant)
    hypothesis = _most_probable(shares)
    left_out = _left_out(whole.family, [curve.task for curve in (whole, *parts)], subtasks)
    return shares[hypothesis] >= SETTLED_FROM and not (
        _needs_all_subtasks(hypothesis, left_out) or _doubt(whole, parts, hypothesis, target, constant)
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
    """Each sub-task's curve: that of the same arm, else the baseline's; then the one that names most axes."""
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
    hypothesis = _most_probable(shares)
    warnings = list(_bound_warnings(whole, parts, constant))
    conclusive = shares[hypothesis] >= CONCLUSIVE_FROM
    doubts = []
    if conclusive and (
        reason := _doubt(whole.curve, [part.curve for part in parts], hypothesis, target, constant)
    ):
        doubts.append(f"{hypothesis} is not conclusive: {reason}")
    if _needs_all_subtasks(hypothesis, left_out):
        doubts.append(
            f"{hypothesis} is not conclusive: the sum lacks the sub-tasks {', '.join(left_out)}. Run them in "
            f"this arm or in '{BASELINE_ARM}'."
        )
    elif left_out:
        warnings.append(f"Sub-tasks without rows for this arm are left out: {', '.join(left_out)}. Run them.")
    return Verdict(
        family=whole.curve.family,
        arm=whole.curve.arm,
        axes=whole.curve.axes,
        max_steps=whole.curve.max_steps,
        hypothesis=hypothesis,
        conclusive=conclusive and not doubts,
        probabilities=shares,
        composed=whole.requirement,
        subtasks=tuple(part.requirement for part in parts),
        regions=_regions([part.requirement for part in parts], constant),
        ratio_to_sum=ratio(whole.posterior, posteriors),
        warnings=(*doubts, *warnings),
    )


def _doubt(
    whole: CurveRuns, parts: Sequence[CurveRuns], hypothesis: str, target: float, constant: float
) -> str | None:
    """Why the verdict may come from unequal effort, from validation data or from how runs are read."""
    if reason := _unequal_effort(whole, parts, hypothesis):
        return reason
    if _leans_on_validation(whole, parts, hypothesis, target, constant):
        return (
            f"it fails if the {whole.validation_size:,} labelled problems that chose the checkpoints of "
            f"{whole.task} count as samples. Lower its `data.validation_size`."
        )

    if hypothesis == "H1" and not _holds_for_first_stages(whole, parts, target, constant):
        return "it rests on too few first stages, since the runs from one pass or miss together. Add seeds."

    def rival(*readings: tuple[Assumption, Assumption]) -> str | None:
        for of_whole, of_parts in readings:
            posteriors = [part.posterior(target, of_parts) for part in parts]
            shares = probabilities(whole.posterior(target, of_whole), posteriors, constant)
            if shares.pop(hypothesis) < CONCLUSIVE_FROM:
                return _most_probable(shares)
        return None

    if other := rival(("pessimistic", "as measured"), ("as measured", "pessimistic")):
        return (
            f"it could be {other} without the test problems that were trained on, or with the runs that are "
            "still training."
        )
    if other := rival(("pessimistic", "optimistic"), ("optimistic", "pessimistic")):
        advice = advice_on_steps([whole, *parts], target)
        doubt = f"it could be {other} if the runs that were cut short went on to reach the target."
        return f"{doubt} {advice}".strip()
    return None


def _unequal_effort(whole: CurveRuns, parts: Sequence[CurveRuns], hypothesis: str) -> str | None:
    """Steps and tuning lower N*: a sub-task with more favours H4, one with less H2, and either H3."""
    for part in parts:
        if not (whole.max_steps and part.max_steps):
            continue
        for ours, theirs, unit, key in (
            (whole.max_steps, part.max_steps, "steps", "train.max_steps"),
            (whole.tuning_trials, part.tuning_trials, "tuning trials", "tune"),
        ):
            if ours != theirs and hypothesis in ("H3", "H4" if theirs > ours else "H2"):
                return (
                    f"{whole.task} had {ours:,} {unit} and {part.task} had {theirs:,}, which may favour it. "
                    f"Give both the same `{key}`."
                )
    return None


def _leans_on_validation(
    whole: CurveRuns, parts: Sequence[CurveRuns], hypothesis: str, target: float, constant: float
) -> bool:
    """Whether H1 or H2 fails once each curve's validation problems are added to its N*."""

    def labelled(curve: CurveRuns) -> float:
        return 2 ** curve.posterior(target).point + curve.validation_size

    if hypothesis == "H1":
        return whole.validation_size > 0 and labelled(whole) > constant
    has_more = any(whole.validation_size > part.validation_size for part in parts)
    return hypothesis == "H2" and has_more and labelled(whole) > max(map(labelled, parts))


def _holds_for_first_stages(
    whole: CurveRuns, parts: Sequence[CurveRuns], target: float, constant: float
) -> bool:
    """Whether H1 holds on one run of each first stage: that with the largest budget up to `constant`."""
    largest = {run.first_stage: run for run in whole.runs if run.first_stage and run.budget <= constant}
    if not largest:
        return True
    posterior = posterior_after(sorted(largest.values()), target)
    shares = probabilities(posterior, [part.posterior(target) for part in parts], constant)
    return shares["H1"] >= CONCLUSIVE_FROM


def _regions(parts: list[Requirement], constant: float) -> Regions:
    needs = [part.samples or part.low or part.high or 0 for part in parts]
    from_bounds = any(part.censored for part in parts)
    return Regions(constant, max(constant, *needs), max(constant, sum(needs)), from_bounds)


def _bound_warnings(whole: FittedCurve, parts: list[FittedCurve], constant: float) -> Iterator[str]:
    for part in parts:
        if part.posterior.beyond == "above":
            yield (
                f"Sub-task {part.curve.label} was not learned at any budget up to "
                f"{format_count(part.posterior.largest)}. The hypotheses assume that each sub-task can be. "
                "Give it more samples or steps."
            )
    if span := _open_range(whole.posterior, [part.posterior for part in parts], constant):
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


def _target_warnings(
    whole: FittedCurve, parts: list[FittedCurve], target: float, constant: float
) -> Iterator[str]:
    curves = [part.curve for part in parts]
    found = {}
    for level in sorted({*USUAL_TARGETS, target}):
        shares = probabilities(
            whole.curve.posterior(level), [curve.posterior(level) for curve in curves], constant
        )
        found[level] = _most_probable(shares), max(shares.values())

    if len({best for best, _ in found.values()}) == 1:
        return
    readings, is_decided = {}, False
    for level, (best, share) in found.items():
        doubtful = share < CONCLUSIVE_FROM or _doubt(whole.curve, curves, best, level, constant)
        reasons = {run.cut_short(level) for curve in (whole.curve, *curves) for run in curve.runs}
        # Runs that stopped by another target would make any verdict seem to depend on the target.
        if not (doubtful and STOPPED_EARLY in reasons):
            readings[f"{best}{' (inconclusive)' if doubtful else ''} at {level:g}"] = best
        is_decided |= not doubtful
    if is_decided and len(set(readings.values())) > 1:
        yield f"The verdict changes with the target accuracy: {', '.join(readings)}. State the target."


# The hypotheses' probabilities

EXTREME_WEIGHT = 0.15
"""The weight of each extreme reading of the bounds. It exceeds the doubt that a conclusive verdict may
keep, so no verdict is conclusive that would flip if N* lay elsewhere on the open side of a bound."""

DISCOUNT_RUNS = 5
FEWEST_RUNS = 8
"""Odds are raised to the power n / (n + DISCOUNT_RUNS), with n the runs on the thinnest curve, or this many
if that is more. A few runs cannot show that a curve is shallow or bimodal, and on such curves the plain
posterior is overconfident: with one seed, a tenth of the verdicts that it puts above 0.9 are wrong."""


def probabilities(composed: Posterior, parts: Sequence[Posterior], constant: float) -> dict[str, float]:
    """The probability of each hypothesis, tempered where there are few runs."""
    runs = max(FEWEST_RUNS, min(posterior.runs for posterior in (composed, *parts)))
    weights = region_shares(composed, parts, constant) ** (runs / (runs + DISCOUNT_RUNS))
    return dict(zip(HYPOTHESES, (weights / weights.sum()).tolist(), strict=True))


def region_shares(composed: Posterior, parts: Sequence[Posterior], constant: float) -> Floats:
    """The share of the joint posterior in each hypothesis's region."""
    shares = _shares(composed, "likely", parts, "likely", constant)
    if any(posterior.beyond for posterior in (composed, *parts)):
        lowest, highest = _extremes(composed, parts, constant)
        shares = (1 - 2 * EXTREME_WEIGHT) * shares + EXTREME_WEIGHT * (lowest + highest)
    return shares


def _most_probable(shares: dict[str, float]) -> str:
    return max(shares, key=shares.__getitem__)


def _open_range(composed: Posterior, parts: Sequence[Posterior], constant: float) -> tuple[str, str] | None:
    """The lowest and highest hypothesis that the bounds allow, or None if they agree on one."""
    if not any(posterior.beyond for posterior in (composed, *parts)):
        return None
    lowest, highest = (HYPOTHESES[int(shares.argmax())] for shares in _extremes(composed, parts, constant))
    return None if lowest == highest else (lowest, highest)


def _extremes(composed: Posterior, parts: Sequence[Posterior], constant: float) -> tuple[Floats, Floats]:
    return (
        _shares(composed, "least", parts, "most", constant),
        _shares(composed, "most", parts, "least", constant),
    )


def _shares(
    composed: Posterior, reading: Reading, parts: Sequence[Posterior], parts_reading: Reading, constant: float
) -> Floats:
    needs = composed.quantiles(reading)

    def chance_above(quantiles: Floats) -> Floats:
        return 1 - np.searchsorted(quantiles, needs, side="right") / QUANTILES

    in_h2 = 1 - np.prod([1 - chance_above(part) for part in sorted_quantiles(parts, parts_reading)], axis=0)
    up_to_h3 = np.maximum(in_h2, chance_above(summed(parts, parts_reading))) if parts[1:] else in_h2
    in_h1 = needs <= constant
    return np.diff([0, *(np.maximum(in_h1, edge).mean() for edge in (0, in_h2, up_to_h3, 1))])
