"""From a curve's runs to its Requirement."""

from dataclasses import dataclass

from complab.stats.accuracy_fit import fit_accuracy
from complab.stats.cautions import curve_warnings
from complab.stats.curves import CurveRuns
from complab.stats.doublings import needs_by_steps
from complab.stats.estimates import Estimate, Requirement
from complab.stats.estimator import Posterior
from complab.stats.tokens import tokens_per_sample
from complab.stats.totals import with_other_samples


@dataclass(frozen=True, eq=False)
class FittedCurve:
    """A curve that has runs, with what is known of its N*."""

    curve: CurveRuns
    posterior: Posterior
    requirement: Requirement


def fit_curves(
    curves: list[CurveRuns], target: float
) -> tuple[list[Requirement], dict[CurveRuns, FittedCurve]]:
    """A requirement for every curve, and a fit for those that have a finished run."""
    requirements, fits = [], {}
    for curve in curves:
        posterior = curve.posterior(target) if curve.runs else None
        requirements.append(_requirement(curve, posterior, target))
        if posterior:
            fits[curve] = FittedCurve(curve, posterior, requirements[-1])
    return requirements, fits


def _requirement(curve: CurveRuns, posterior: Posterior | None, target: float) -> Requirement:
    estimate = posterior.estimate() if posterior else Estimate(None, None, None)
    return Requirement(
        family=curve.family,
        task=curve.task,
        role=curve.role,
        arm=curve.arm,
        axes=curve.axes,
        samples=estimate.value,
        low=estimate.low,
        high=estimate.high,
        censored=posterior.censored if posterior else None,
        runs=len(curve.runs),
        missing=len(curve.missing),
        budgets=tuple(run.budget for run in curve.runs),
        accuracies=tuple(run.accuracy for run in curve.runs),
        curve=fit_accuracy(curve.runs, posterior, target) if posterior else None,
        tokens_per_sample=tokens_per_sample(curve),
        warnings=curve_warnings(curve, posterior, target),
        overlap=max((run.overlap for run in curve.runs), default=0),
        total=with_other_samples(curve, estimate),
        by_steps=needs_by_steps(curve, target),
    )
