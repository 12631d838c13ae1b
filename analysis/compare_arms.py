"""Print each arm's N* over that of every other, in samples and tokens, and its accuracy gain, as CSV.

python analysis/compare_arms.py sweeps/hss

A ratio without a `value` is a bound: the ratio is over `low`, or at most `high`.
"""

import argparse
import csv
import sys

import complab


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Print the ratios of the arms' N* as CSV.")
    parser.add_argument("sources", nargs="+", help="sweep folders or tables")
    try:
        analysis = complab.analyze(parser.parse_args(arguments).sources)
    except complab.InputError as error:
        parser.error(str(error))
    if not analysis.comparisons:
        parser.error("no task has finished runs in two arms.")
    rows = csv.writer(sys.stdout, lineterminator="\n")
    rows.writerow(["family", "task", "setting", "arm", "baseline", "unit", "value", "low", "high"])
    for pair in analysis.comparisons:
        setting = " ".join(f"{name}={value}" for name, value in pair.axes.items())
        units = {"samples": pair.ratio, "tokens": pair.token_ratio, "accuracy_gain": pair.accuracy_gain}
        for unit, found in units.items():
            if found:
                ends = ["" if end is None else f"{end:.3g}" for end in (found.value, found.low, found.high)]
                rows.writerow([pair.family, pair.task, setting, pair.arm, pair.baseline, unit, *ends])


if __name__ == "__main__":
    main()
