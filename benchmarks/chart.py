"""Draws the README's chart."""

from pathlib import Path

PATH = Path(__file__).parent.parent / "docs" / "whole-job.svg"


def draw(seconds: dict[str, float]) -> None:
    """`seconds` has the CPU time for a row of each tool."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    names = sorted(seconds, key=seconds.__getitem__)
    micros = [seconds[name] * 1e6 for name in names]
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "", "font.family": "sans-serif"}):
        figure = Figure(figsize=(7, 2), layout="constrained")
        axes = figure.subplots()
        colours = ["#1f6feb" if name == "Wellhead" else "#adb5bd" for name in names]
        bars = axes.barh(names, micros, color=colours)
        axes.bar_label(bars, [f"{value:.2g} µs" for value in micros], padding=4)
        axes.set_title("CPU time for a row of JSON lines, summed by key in windows", loc="left")
        axes.set_xlim(0, max(micros) * 1.12)
        axes.xaxis.set_visible(False)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
        figure.savefig(PATH, metadata={"Date": None, "Creator": None})
