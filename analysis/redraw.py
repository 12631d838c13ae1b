"""Redraw a figure of the report at another width.

python analysis/redraw.py sweeps/hss --out hss.pdf --inches 5.5
"""

import argparse

import complab


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Redraw a figure of the report.")
    parser.add_argument("sources", nargs="+", help="sweep folders or tables")
    parser.add_argument("--out", required=True, help="a .pdf, .svg or .png file")
    parser.add_argument("--figure", default="sample-efficiency", help="or any other in the report's figures/")
    parser.add_argument("--family", action="append", help="draw only this family; repeat it for more")
    parser.add_argument("--inches", type=float, help="the width")
    options = parser.parse_args(arguments)
    try:
        figure = complab.figure(complab.analyze(options.sources), options.figure, options.family)
        # Any other change goes here, as in `figure.axes[0].set_xlabel("Distinct strings")`.
        if options.inches:
            figure.set_figwidth(options.inches)
        figure.savefig(options.out)
    except (complab.InputError, OSError, ValueError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
