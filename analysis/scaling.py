"""Print N* at each value of a numeric axis, and the two laws fitted to it.

python analysis/scaling.py sweeps/hops
"""

import argparse

import complab


def spell(value: float | None, low: float | None, high: float | None, form: str) -> str:
    if value is not None:
        interval = f"over {low:{form}}" if high is None else f"{low:{form}} to {high:{form}}"
        return f"{value:{form}} (95% interval {interval})"
    if low is not None:
        return f"over {low:{form}}"
    return "unknown" if high is None else f"at most {high:{form}}"


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Print how N* grows along each numeric axis.")
    parser.add_argument("sources", nargs="+", help="sweep folders or tables")
    try:
        analysis = complab.analyze(parser.parse_args(arguments).sources)
    except complab.InputError as error:
        parser.error(str(error))
    if not analysis.scalings:
        parser.error("no task has runs of its own at two values of a numeric axis.")
    for fit in analysis.scalings:
        print(
            fit.family, fit.task, fit.arm, *(f"{name}={value}" for name, value in fit.axes.items()), sep=", "
        )
        for point in fit.points:
            samples = spell(point.samples, point.low, point.high, ",.0f")
            print(f"  {fit.axis}={point.axes[fit.axis]}: N* {samples}")
        for law, growth in ((f"{fit.axis}^k", fit.power), (f"exp(k {fit.axis})", fit.exponential)):
            if growth:
                slope = spell(growth.slope.value, growth.slope.low, growth.slope.high, ".2g")
                print(f"  N* ~ {law}: k {slope}, probability {growth.probability:.3f}")
        for warning in fit.warnings:
            print(f"  Warning: {warning}")


if __name__ == "__main__":
    main()
