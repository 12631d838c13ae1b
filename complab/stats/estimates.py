"""The results of an analysis, and their JSON. Sample counts are budgets here, not their logarithms."""

from dataclasses import dataclass, field, fields
from statistics import median
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from complab.columns import FORMAT_VERSION

HYPOTHESES = ("H1", "H2", "H3", "H4")
CONCLUSIVE_FROM = 0.9

Floats = NDArray[np.float64]
Axes = dict[str, str | int | float | bool]
"""Swept settings by name, without the `axis.` prefix. Empty where nothing is swept."""
Censored = Literal["above", "below"] | None


class _Result:
    """A result whose repr and JSON follow its fields. Both leave out the fields with `repr=False`."""

    def _shown(self: Any) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self) if each.repr}

    def __repr__(self) -> str:
        shown = (f"{name}={_short(value)}" for name, value in self._shown().items())
        return f"{type(self).__name__}({', '.join(shown)})"

    def to_json(self) -> dict[str, Any]:
        return {name: _json(value) for name, value in self._shown().items()}


@dataclass(frozen=True, repr=False)
class Estimate(_Result):
    """A median with its 95% interval, or else only the ends that the runs support.

    With `value` None, `low` alone reads "more than low", `high` alone reads "at most high", and
    neither means that the runs say nothing, as for the ratio of two lower bounds.
    """

    value: float | None
    low: float | None
    high: float | None

    @property
    def is_open(self) -> bool:
        """Whether a ratio is only a bound that allows 1, such as "over 0.2", or is unknown."""
        return self.value is None and (self.low or 0) <= 1 <= (self.high or 1)

    def at_most(self, limit: float) -> "Estimate":
        return Estimate(*(end and min(end, limit) for end in (self.value, self.low, self.high)))

    def times(self, factor: float) -> "Estimate":
        return Estimate(*(None if end is None else end * factor for end in (self.value, self.low, self.high)))

    def to_json(self) -> dict[str, Any]:
        return {name: None if end is None else _json(float(end)) for name, end in self._shown().items()}


@dataclass(frozen=True, eq=False)
class Line:
    """A fitted line with a band around it, as arrays of one length, ready to draw."""

    x: Floats
    y: Floats
    low: Floats
    high: Floats


@dataclass(frozen=True, repr=False)
class Requirement(_Result):
    """N* of one curve: the budget at which half of all runs reach the target within `max_steps`."""

    family: str
    task: str
    role: str
    arm: str
    axes: Axes
    max_steps: int | None
    """The step budget T. None where the table gives none, so that N* is for the runs as trained."""
    samples: float | None
    """The point estimate. None where `censored` is set, or where `runs` is 0."""
    low: float | None
    high: float | None
    """The central 95%. Censored "above" has only `low` (N* is more); "below" only `high` (at most).
    `high` is also None where accuracy may level off under the target."""
    censored: Censored
    runs: int
    """Distinct runs that have an accuracy. With none, all the numbers above are None."""
    missing: int
    """Runs that crashed or have not finished."""
    budgets: tuple[int, ...] = field(repr=False)
    accuracies: tuple[float, ...] = field(repr=False)
    """One entry per run, by budget: the points to draw."""
    curve: Line | None = field(repr=False)
    """Accuracy of the median run against budget, over the budgets tested; the band is the spread of
    runs. None with fewer than two budgets."""
    tokens_per_sample: float | None
    """Supervised tokens. None where the table does not tell."""
    warnings: tuple[str, ...] = ()
    overlap: float = 0.0
    """The largest share of the test problems that any one run was trained on."""
    other_samples: int | None = field(default=None, repr=False)
    """The samples of mixed-in tasks and of a first stage, at N*. None where the table does not tell."""
    total: Estimate | None = field(default=None, repr=False)
    """N* plus the samples of other tasks that such a run trains on. None where the table does not tell."""
    by_steps: dict[int, Estimate] = field(default_factory=dict, repr=False)
    """N* had training been capped at so many steps. Empty unless runs chose their own length."""
    falling: bool | None = None
    """Whether N* fell from the last of the lower caps to `max_steps`. None where the runs cannot show it."""
    tuned: dict[str, Any] = field(default_factory=dict)
    """The values that tuning chose, by path."""
    tuning_trials: int = 0
    """How many trials chose them."""
    setup: dict[str, str] = field(default_factory=dict, repr=False)
    """The `model`, `optimizer` and `batch_size`, as far as the table gives them."""
    parameters: float | None = field(default=None, repr=False)
    """The median over the runs. A vocabulary can grow with the budget."""

    def accuracy_at(self, budget: int) -> float:
        """The median accuracy of the runs with this budget."""
        return median(
            score for own, score in zip(self.budgets, self.accuracies, strict=True) if own == budget
        )

    @property
    def total_samples(self) -> float | None:
        return self.total.value if self.total else None

    @property
    def estimate(self) -> Estimate:
        return Estimate(self.samples, self.low, self.high)

    @property
    def tokens(self) -> Estimate | None:
        """N* in supervised tokens: an interval or a bound, as it is in samples."""
        rate = self.tokens_per_sample
        return self.estimate.times(rate) if rate else None

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {
            "samples": _whole(self.samples),
            "low": _whole(self.low),
            "high": _whole(self.high),
            "total_samples": _whole(self.total_samples),
            "total_low": _whole(self.total.low if self.total else None),
            "total_high": _whole(self.total.high if self.total else None),
            "by_steps": [{"steps": steps, **need.to_json()} for steps, need in self.by_steps.items()],
            "tokens": _json(self.tokens),
        }


@dataclass(frozen=True)
class Regions:
    """Where to shade: H1 up to `constant`, H2 up to `largest`, H3 up to `total`, H4 beyond."""

    constant: float
    largest: float
    total: float
    """Equal to `largest` with one sub-task. Never below it, as `largest` is never below `constant`."""
    from_bounds: bool
    """True where a sub-task is only a bound, which then stands in for its N* in these edges."""


@dataclass(frozen=True, repr=False)
class Verdict(_Result):
    """Which hypothesis holds for one arm of one family."""

    family: str
    arm: str
    axes: Axes
    max_steps: int | None
    """The composed task's step budget T."""
    hypothesis: str
    """The most probable of HYPOTHESES."""
    conclusive: bool
    """The hypothesis reaches CONCLUSIVE_FROM, and no leak, absent sub-task or censored run could undo it."""
    probabilities: dict[str, float]
    composed: Requirement = field(repr=False)
    subtasks: tuple[Requirement, ...]
    regions: Regions = field(repr=False)
    ratio_to_sum: Estimate
    """The composed N* over the sum of the sub-tasks' N*."""
    warnings: tuple[str, ...] = ()
    """The verdict's own warnings, then those of `composed` and `subtasks`."""
    earlier: tuple["Verdict", ...] = ()
    """The verdicts under the two step caps before T, usually T/4 and T/2, where the table tells them."""

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {
            "probabilities": {name: round(share, 4) for name, share in self.probabilities.items()},
            "task": self.composed.task,
            "total_samples": _whole(self.composed.total_samples),
            "subtasks": [{"task": part.task, "arm": part.arm} for part in self.subtasks],
        }


@dataclass(frozen=True, repr=False)
class Gain(_Result):
    """The accuracy gain of one arm over another at one budget."""

    budget: int
    pairs: int
    accuracy_gain: Estimate


@dataclass(frozen=True, repr=False)
class Comparison(_Result):
    """Two arms on one task. Each pair appears once, with the reference arm as the baseline if it is one."""

    family: str
    task: str
    axes: Axes
    arm: str
    baseline: str
    ratio: Estimate
    """N* of `arm` over N* of `baseline`: below 1, `arm` needs fewer samples."""
    probability_fewer: float | None
    """The probability that `arm` needs fewer samples. None where `ratio` has no end, or the arms
    have the same runs."""
    token_ratio: Estimate | None
    """`ratio` in supervised tokens. None unless both arms have counts of them."""
    total_ratio: Estimate | None
    """`ratio` with each arm's samples of other tasks added to its N*. None where neither has any."""
    accuracy_gain: Estimate | None
    """The mean accuracy of `arm` less that of `baseline`, over runs with the same budget and seed. None
    without such a pair. It has no interval unless two pairs are independent."""
    gains: tuple[Gain, ...]
    """The accuracy gain at each budget."""
    parts: tuple[Requirement, Requirement] = field(repr=False)
    """The requirements of `arm` and of `baseline`."""
    is_main: bool = field(repr=False)
    """Whether `baseline` is the family's reference arm."""

    @property
    def pairs(self) -> int:
        return sum(gain.pairs for gain in self.gains)

    def to_json(self) -> dict[str, Any]:
        limits = {"max_steps": self.parts[0].max_steps, "baseline_max_steps": self.parts[1].max_steps}
        return super().to_json() | {"pairs": self.pairs, **limits}


@dataclass(frozen=True, repr=False)
class Growth(_Result):
    """One law for N* against an axis value v."""

    slope: Estimate
    """The exponent k of N* ~ v^k, or the rate r of N* ~ exp(r v)."""
    probability: float
    """The posterior probability of this law against the other, from even prior odds."""
    line: Line | None = field(repr=False)
    """N* against v, with a 95% band. None where the slope is only a bound."""


@dataclass(frozen=True, repr=False)
class Scaling(_Result):
    """How N* of one task and arm grows along a numeric axis."""

    family: str
    task: str
    arm: str
    axis: str
    axes: Axes
    """The other axes, held fixed."""
    points: tuple[Requirement, ...] = field(repr=False)
    """In order of `point.axes[axis]`."""
    power: Growth | None
    """None where an axis value is zero or negative."""
    exponential: Growth
    warnings: tuple[str, ...] = ()

    @property
    def laws(self) -> dict[str, Growth]:
        return ({"power": self.power} if self.power else {}) | {"exponential": self.exponential}

    def to_json(self) -> dict[str, Any]:
        found = super().to_json() | {"values": [point.axes[self.axis] for point in self.points]}
        found["max_steps"] = [point.max_steps for point in self.points]
        for name, law in self.laws.items():
            slope = "exponent" if name == "power" else "rate"
            found[name] = {slope: law.slope.to_json(), "probability": round(law.probability, 4)}
        return found


Transfer = Literal["generalises", "does not generalise", "not learned", "undecided"]


@dataclass(frozen=True)
class BySize:
    """A named test set's scores along one size, at the curve's largest budget."""

    size: str
    trained: str
    """The size's range in training, such as `4-5`. Empty where the table does not say."""
    accuracies: dict[str, list[float]]
    """Every run's accuracy, by the size's value."""


@dataclass(frozen=True, repr=False)
class Generalisation(_Result):
    """Whether one curve's learning carries over to a named test set, within the budgets that were tried."""

    test: str
    outcome: Transfer
    usual: Requirement = field(repr=False)
    named: Requirement
    """The same curve on the usual test set, and on this one."""
    held_out: str = field(repr=False)
    sizes: tuple[BySize, ...] = field(repr=False)

    def to_json(self) -> dict[str, Any]:
        place = {name: getattr(self.named, name) for name in ("family", "task", "arm", "axes", "max_steps")}
        return place | {"test": self.test, "outcome": self.outcome, "held_out": self.held_out}


@dataclass(frozen=True, repr=False)
class Analysis(_Result):
    """Everything that a results table says, sorted by family, arm, axes and task."""

    table: pd.DataFrame = field(compare=False, repr=False)
    """The results table, with a row for each run."""
    target: float
    constant: float
    """H1 holds where the composed N* is at most this."""
    requirements: tuple[Requirement, ...]
    """The sample requirement N* of each curve."""
    verdicts: tuple[Verdict, ...]
    """The verdict on H1-H4 for each curve of a composed task."""
    comparisons: tuple[Comparison, ...]
    """The comparisons between pairs of arms."""
    scalings: tuple[Scaling, ...]
    """The scaling laws of N*, fitted along each numeric axis."""
    warnings: tuple[str, ...] = ()
    """Warnings about the table as a whole, such as a family that has no verdict and why."""
    test: str | None = None
    """The named test set that all of this is about. None for the usual one."""
    tests: dict[str, "Analysis"] = field(default_factory=dict, repr=False)
    """The same analysis on each named test set."""
    generalisations: tuple[Generalisation, ...] = ()
    """The outcome of each curve on each named test set."""

    def to_json(self) -> dict[str, Any]:
        """The content of `verdicts.json`."""
        return {
            "format_version": FORMAT_VERSION,
            **super().to_json(),
            "target": self.target,  # Settings are not rounded.
            "constant": self.constant,
            "tests": {name: analysis.to_json() for name, analysis in self.tests.items()},
        }


def _short(value: object) -> str:
    """A field's repr, with numbers rounded and tuples only counted."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {_short(each)}" for key, each in value.items()) + "}"
    if isinstance(value, tuple):
        return f"<{len(value):,}>"
    return f"{value:g}" if isinstance(value, float) else repr(value)


def _whole(samples: float | None) -> int | None:
    return None if samples is None else max(1, round(samples))


def _json(value: object) -> Any:
    """A field as JSON, with numbers rounded to four significant digits."""
    if isinstance(value, _Result):
        return value.to_json()
    if isinstance(value, tuple):
        return [_json(each) for each in value]
    return float(f"{value:.4g}") if isinstance(value, float) else value
