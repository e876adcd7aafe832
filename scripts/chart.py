"""Draw the README's chart from what `tvm-ext bench --json` wrote.

python scripts/chart.py results.json... -o docs/speed.svg
"""

import argparse
import json
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True)
    args = parser.parse_args()
    runs = [json.loads(file.read_text()) for file in args.files]
    names, ratios, peers = [], [], []
    for row in (row for run in runs for row in run["results"]):
        others = {name: x for name, x in row["seconds"].items() if not name.startswith("tvm_ext")}
        if others:
            is_rounded = "tvm_ext, float32" in row["seconds"]
            names.append(row["workload"] + " in bfloat16" * is_rounded)
            peers.append(min(others, key=others.get))
            ratios.append(others[peers[-1]] / row["seconds"]["tvm_ext"])

    figure = Figure((7, 0.9 + 0.21 * len(names)), layout="constrained")
    axes = figure.subplots()
    axes.barh(names, ratios, color="#3572a5")
    for row, (ratio, peer) in enumerate(zip(ratios, peers, strict=True)):
        axes.text(max(ratio, 1), row, f" {ratio:.2f}x {peer}", va="center", fontsize=8)
    axes.axvline(1, color="#444444", linewidth=1)
    axes.set(xlim=(0, max(ratios) * 1.3), xlabel="our speed over the fastest peer's")
    axes.set_title(runs[0]["machine"], fontsize=9)
    axes.invert_yaxis()
    axes.margins(y=0.01)
    axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(args.output)


if __name__ == "__main__":
    main()
