"""Draws the pictures of the manual from the JSON that rope.py wrote."""

import argparse
import json
from pathlib import Path
from typing import Any

from matplotlib import pyplot, ticker

COLOURS = {
    "oncejit": "#0072b2",
    "oncejit in place": "#56b4e9",
    "Liger": "#d55e00",
    "transformers": "#777777",
    "torch.compile": "#009e73",
}


def plain_numbers(axis: Any) -> None:
    axis.set_major_formatter(ticker.FuncFormatter(lambda value, _: f"{value:,g}"))
    axis.set_minor_formatter(ticker.NullFormatter())


def draw_changing_shapes(results: dict[str, Any], file: Path) -> None:
    figure, axes = pyplot.subplots(figsize=(9, 2.8), layout="constrained")
    for name, steps in reversed(results["changing"].items()):
        stalls = sum(step > 10 for step in steps)
        label = f"{name}: {sum(steps) / 1e3:.2f} s in all, {stalls} stall{'s' * (stalls != 1)}"
        axes.plot(range(1, len(steps) + 1), steps, ".", markersize=4, color=COLOURS[name], label=label)
    axes.set(yscale="log", xlabel="step", ylabel="ms for the step")
    axes.set_title(
        f"RoPE with a new batch size and length at each step, from an empty cache ({results['gpu']})",
        fontsize=10,
    )
    plain_numbers(axes.yaxis)
    axes.legend(loc="upper right", frameon=False, markerscale=3)
    figure.savefig(file, dpi=110)


def draw_sizes(results: dict[str, Any], file: Path) -> None:
    panels = {
        "forward": "forward, µs",
        "backward": "backward, µs",
        "both": "both, µs",
        "both MiB": "extra memory for both, MiB",
    }
    figure, grid = pyplot.subplots(1, len(panels), figsize=(12, 3.2), layout="constrained")
    for axes, (key, title) in zip(grid, panels.items(), strict=True):
        for name, colour in COLOURS.items():
            rows = [row for row in results["sizes"] if row["name"] == name and row["hidden"] == 8192]
            axes.plot(
                [row["seq"] for row in rows],
                [row[key] for row in rows],
                "o-",
                markersize=3,
                color=colour,
                label=name,
            )
        axes.set(
            title=title,
            xlabel="sequence length",
            yscale="linear" if "MiB" in key else "log",
        )
        axes.set_xscale("log", base=2)
        plain_numbers(axes.xaxis)
        plain_numbers(axes.yaxis)
    grid[-1].legend(frameon=False)
    figure.savefig(file, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--input", type=Path, default=Path("build/rope.json"))
    parser.add_argument("--folder", type=Path, default=Path("docs/images"))
    options = parser.parse_args()
    results = json.loads(options.input.read_text())
    pyplot.rcParams.update({"axes.spines.top": False, "axes.spines.right": False})
    draw_changing_shapes(results, options.folder / "changing_shapes.png")
    draw_sizes(results, options.folder / "rope.png")


if __name__ == "__main__":
    main()
