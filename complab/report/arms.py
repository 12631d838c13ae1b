"""The comparison that a report opens with: each arm against the reference arm, and how the two differ."""

from collections.abc import Iterator
from typing import Any

from complab.columns import COMPOSED
from complab.inputs.fields import format_count
from complab.report.wording import axes_text, estimate_text, shorten, steps_text, task_text, within_text
from complab.stats.estimates import Analysis, Comparison, Requirement

_SAME_SIZE = 1.05
"""Parameter counts within this factor count as equal, since the vocabulary alone moves them."""


def main_comparisons(analysis: Analysis) -> list[Comparison]:
    """The comparisons of composed tasks against their family's reference arm."""
    return [pair for pair in analysis.comparisons if pair.is_main and pair.parts[0].role == COMPOSED]


def comparison_headline(analysis: Analysis) -> str:
    """The main comparisons in one sentence. Empty without any."""
    pairs = main_comparisons(analysis)
    if len(pairs) <= 1:
        return "".join(f"On {task_text(p.family, p.task, p.axes)}, {_ratio_sentence(p)}" for p in pairs)
    fewer = sum(pair.ratio.high is not None and pair.ratio.high < 1 for pair in pairs)
    more = sum(pair.ratio.low is not None and pair.ratio.low > 1 for pair in pairs)
    counts = {"needs fewer samples": fewer, "needs more samples": more}
    counts["cannot be told from it"] = len(pairs) - fewer - more
    baselines = shorten(" or ".join(dict.fromkeys(pair.baseline for pair in pairs)), 80)
    found = ", ".join(f"{outcome} in {count}" for outcome, count in counts.items() if count)
    return f"Of {len(pairs)} comparisons with {baselines}, the other arm {found}."


def comparison_sentences(analysis: Analysis) -> list[tuple[str, str]]:
    """A (place, sentences) for each main comparison."""
    return [
        (task_text(pair.family, pair.task, pair.axes), f"{_ratio_sentence(pair)} {differences(pair)}".strip())
        for pair in main_comparisons(analysis)
    ]


def _ratio_sentence(pair: Comparison) -> str:
    within, ratio = within_text({part.max_steps for part in pair.parts}), pair.ratio
    if ratio.is_open:
        return (
            f"{pair.arm} cannot be compared with {pair.baseline} {within}: the runs give only bounds on N*."
        )
    tokens = f" and {estimate_text(pair.token_ratio)} times the supervised tokens" if pair.token_ratio else ""
    samples = f"{estimate_text(ratio)} times the samples"
    sentence = f"{pair.arm} needs {samples}{tokens} of {pair.baseline}, {within}."
    if pair.total_ratio and not pair.total_ratio.is_open:
        sentence += f" With those of other tasks, it needs {estimate_text(pair.total_ratio)} times as many."
    return sentence


def differences(pair: Comparison) -> str:
    """A sentence on the settings in which the two arms are known to differ. Empty for none."""
    found = [f"{name} ({mine} against {theirs})" for name, mine, theirs in _differing(*pair.parts)]
    return f"They differ in {', '.join(found)}." if found else ""


def _differing(arm: Requirement, baseline: Requirement) -> Iterator[tuple[str, str, str]]:
    mine, theirs = arm.setup, baseline.setup
    for name, title in (("model", "model"), ("optimizer", "optimiser"), ("batch_size", "batch size")):
        if name in mine and name in theirs and mine[name] != theirs[name]:
            yield title, shorten(mine[name], 80), shorten(theirs[name], 80)
    sizes = [part.parameters for part in (arm, baseline) if part.parameters]
    if sizes and max(sizes) > _SAME_SIZE * min(sizes):
        yield "parameters", format_count(sizes[0]), format_count(sizes[1])
    others = [format_count(part.other_samples) for part in (arm, baseline) if part.other_samples is not None]
    if len(set(others)) > 1:
        yield "samples of other tasks", others[0], others[1]
    if arm.max_steps != baseline.max_steps:
        yield "T", steps_text([arm.max_steps]), steps_text([baseline.max_steps])
    if arm.tuning_trials != baseline.tuning_trials:
        yield "tuning trials", str(arm.tuning_trials), str(baseline.tuning_trials)
    if arm.tuned != baseline.tuned:
        yield "tuned settings", _tuned_text(arm.tuned), _tuned_text(baseline.tuned)


def _tuned_text(tuned: dict[str, Any]) -> str:
    return shorten(axes_text(tuned), 160) or "none"
