"""Runs in Matplotlib's environment, and draws the groups of bars in its first argument into its second."""

import json
import sys

import matplotlib
from matplotlib.figure import Figure

# Middle tones on no background, which can be read on both white and black.
TEXT, OURS, PEERS = "#767d86", "#2f81f7", "#9aa2ab"
GAP = 0.5

groups, picture = json.loads(sys.argv[1]), sys.argv[2]
matplotlib.rcParams.update({"text.color": TEXT, "font.size": 10, "svg.hashsalt": "headrace"})
lines = sum(1 + len(group["bars"]) + GAP for group in groups)
longest = max(bar["seconds"] for group in groups for bar in group["bars"])
figure = Figure(figsize=(7.5, 0.25 * (lines + 1)))
axes = figure.add_axes((0, 0, 1, 1), xlim=(-0.4 * longest, 1.13 * longest), ylim=(lines + 0.7, -0.7))
axes.set_axis_off()
margin, line = 0.015 * longest, 0.0
for group in groups:
    axes.text(-0.39 * longest, line, group["title"], va="center", weight="bold")
    for bar in group["bars"]:
        line += 1
        style = {"va": "center", "color": OURS if bar["is_ours"] else TEXT}
        axes.barh(line, bar["seconds"], height=0.7, color=OURS if bar["is_ours"] else PEERS)
        axes.text(-margin, line, bar["label"], ha="right", **style)
        axes.text(bar["seconds"] + margin, line, f"{bar['seconds']:.1f} s", **style)
    line += 1 + GAP
axes.text(0, line, "Median time of the whole process. Shorter is better.", va="center", size=9)
figure.savefig(picture, transparent=True, dpi=130, metadata={"Date": None})
