"""Draw the README's table of headline figures as its chart. It needs Matplotlib.

python tools/headline.py
"""

import re
from pathlib import Path

import matplotlib.pyplot as plt

ROOT = Path(__file__).parents[1]
TABLE_ROW_PATTERN = re.compile(r"^\| (.+) \| ([\d.,]+) s \| (.+) \| ([\d.,]+) s \|$", re.MULTILINE)

if __name__ == "__main__":
    rows = TABLE_ROW_PATTERN.findall((ROOT / "README.md").read_text())[::-1]
    ratios = [
        float(peer_seconds.replace(",", "")) / float(nearkin_seconds) for _, nearkin_seconds, _, peer_seconds in rows
    ]
    figure, axes = plt.subplots(figsize=(8, 0.42 * len(rows) + 0.7), layout="constrained")
    bars = axes.barh([job for job, *_ in rows], ratios, color="#3b7dd8")
    axes.bar_label(bars, [f"{ratio:.0f}x {row[2]}" for ratio, row in zip(ratios, rows, strict=True)], padding=4)
    axes.set(xlabel="Times as fast as the peer", xlim=(0, 1.7 * max(ratios)))
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(ROOT / "docs/headline.png", dpi=120, metadata={"Software": None})
