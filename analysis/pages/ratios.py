"""The table of what one arm gains over another on several tasks."""

import math
from dataclasses import astuple
from statistics import geometric_mean

import pandas as pd

from pages.numbers import need
from pages.results import analysis_of

Ratio = tuple[float | None, float | None, float | None]
"""A value and the ends of its 95% interval. A bound has no value."""


def mean_ratio(ratios: list[Ratio]) -> str:
    """The geometric mean of the ratios that are no bounds, with a MOVER interval (Zou and Donner 2008)."""
    known = [(value, low, high) for value, low, high in ratios if value and low and high]
    mean = geometric_mean(value for value, _, _ in known)
    below = math.hypot(*(math.log(value / low) for value, low, _ in known)) / len(known)
    above = math.hypot(*(math.log(high / value) for value, _, high in known)) / len(known)
    return f"{worded((mean, mean / math.exp(below), mean * math.exp(above)))}, of {len(known)}"


def worded(ratio: Ratio) -> str:
    value, low, high = (end and f"{end:.2f}" for end in ratio)
    ends = f"{low} to {high}" if low and high else f"over {low}" if low else high and f"at most {high}"
    return f"{value} ({ends})" if value else ends or "unknown"


def ratios_of(names: list[str], baseline: str, titles: dict[str, str]) -> pd.DataFrame:
    """For each task, the baseline's N*, and the ratio to it of each arm in `titles`."""
    pairs = [
        (name, pair) for name in names for pair in analysis_of(name).comparisons if pair.baseline == baseline
    ]
    columns = {titles[baseline]: {f"`{pair.task}`": need(name, pair.task, baseline) for name, pair in pairs}}
    for arm in [arm for arm in titles if arm != baseline]:
        if ratios := {f"`{pair.task}`": astuple(pair.ratio) for _, pair in pairs if pair.arm == arm}:
            cells = {task: worded(ratio) for task, ratio in ratios.items()}
            columns[titles[arm]] = cells | {"Geometric mean": mean_ratio(list(ratios.values()))}
    return pd.DataFrame(columns).reset_index(names="Task")
