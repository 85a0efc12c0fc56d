"""Draw the picture in docs/lsh.md. It needs Matplotlib.

python tools/s_curves.py
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from nearkin.families import And, MinHash, Or

CURVES = {
    "One hash": MinHash(),
    "AND of 8": And(MinHash(), 8),
    "OR of 16 ANDs of 8": Or(And(MinHash(), 8), 16),
    "OR of 129 ANDs of 15": Or(And(MinHash(), 15), 129),
}

if __name__ == "__main__":
    similarities = np.linspace(0, 1, 201)
    figure, axes = plt.subplots(figsize=(6.4, 3.8), layout="constrained")
    for label, family in CURVES.items():
        axes.plot(similarities, family.probability(similarities), label=label)
    axes.axvline(0.8, color="grey", linestyle=":", label="A threshold of 0.8")
    axes.set(xlabel="Jaccard similarity", ylabel="Chance of a collision", xlim=(0, 1), ylim=(0, 1.01))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(Path(__file__).parents[1] / "docs/s-curves.png", dpi=120, metadata={"Software": None})
