"""`tvm-ext compare`."""

import argparse

HELP = "show several tuning runs side by side, as a table and a plot"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folders", nargs="+", metavar="DIR", help="a database of tune's or of MetaSchedule's"
    )
    parser.add_argument("-o", "--output", default="compare.png", help="(default: %(default)s)")
    parser.add_argument("--csv", metavar="FILE", help="also write the table")
    parser.add_argument("--recorded", action="store_true", help="do not time the winners again")


def run(args: argparse.Namespace) -> int:
    from ..tuning import compare

    comparison = compare(args.folders, timed=not args.recorded)
    print(comparison)
    if args.csv:
        comparison.save_csv(args.csv)
    comparison.save_plot(args.output)
    print(f"\nWrote {args.output}")
    return 0
